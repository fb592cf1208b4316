package dra

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"sync"
	"time"

	"google.golang.org/grpc"
	drahealth "k8s.io/kubelet/pkg/apis/dra-health/v1alpha1"
	drav1 "k8s.io/kubelet/pkg/apis/dra/v1"
	registration "k8s.io/kubelet/pkg/apis/pluginregistration/v1"

	"github.com/petiole/petiole/internal/base/async"
	"github.com/petiole/petiole/internal/base/dirwatch"
	"github.com/petiole/petiole/internal/base/loop"
	"github.com/petiole/petiole/internal/base/work"
	"github.com/petiole/petiole/internal/inventory"
	"github.com/petiole/petiole/pkg/api"
)

const (
	socketPrefix = api.Driver + "-petiole-"
	// registrationPatience is far above the second in which a running kubelet finds a new socket.
	registrationPatience = 15 * time.Second
)

// driverSocket serves registration and the driver's services on one socket, which the kubelet finds by itself.
type driverSocket struct {
	registration.UnimplementedRegistrationServer
	options  Options
	log      *slog.Logger
	standing *driverStanding
	preparer *preparer
	reporter *healthReporter
}

func (s *driverSocket) run(ctx context.Context) {
	retry := async.Backoff{Min: work.FirstRetry, Max: work.LastRetry}
	for ctx.Err() == nil {
		if err := s.serve(ctx); err != nil {
			s.standing.setKubelet(ctx, fmt.Errorf("the DRA driver cannot listen in the kubelet's plugin registry: %w", err))
			async.Sleep(ctx, retry.Next(), nil)
		}
	}
}

// serve returns when ctx ends, or the socket is removed.
func (s *driverSocket) serve(parent context.Context) error {
	// Only one agent runs on a node at a time, so these are dead.
	stale, _ := filepath.Glob(filepath.Join(s.options.RegistryDir, socketPrefix+"*"))
	for _, path := range stale {
		_ = os.Remove(path) // The kubelet only logs one that stays.
	}
	// With a new name the kubelet cannot take the old socket's removal for this one's.
	path := filepath.Join(s.options.RegistryDir, fmt.Sprintf("%s%x.sock", socketPrefix, time.Now().UnixMicro()))
	listener, err := new(net.ListenConfig).Listen(parent, "unix", path)
	if err != nil {
		return err
	}
	s.standing.awaitKubelet(parent)
	ctx, stop := context.WithCancel(parent)
	var helpers sync.WaitGroup
	defer helpers.Wait()
	defer stop()
	checkSocket := func(string, string) {
		if _, err := os.Lstat(path); err != nil {
			stop()
		}
	}
	watcher := dirwatch.New(dirwatch.Options{Log: s.log, NoInotify: s.options.NoInotify, Changed: checkSocket})
	watcher.Set(s.options.RegistryDir)
	checkSocket("", "")
	helpers.Go(func() { _ = watcher.Run(ctx) }) // Without it only a removed socket goes unnoticed.
	helpers.Go(func() {
		if async.Sleep(ctx, cmp.Or(s.options.RegistrationPatience, registrationPatience), nil) {
			s.standing.giveUpWaiting(ctx, fmt.Errorf("the kubelet has not registered the DRA driver at %s; it must be running, "+
				"be of version 1.34 or later, and have its plugins_registry there", path))
		}
	})

	server := grpc.NewServer(grpc.WaitForHandlers(true))
	registration.RegisterRegistrationServer(server, s)
	drav1.RegisterDRAPluginServer(server, s.preparer)
	drahealth.RegisterDRAResourceHealthServer(server, s.reporter)
	helpers.Go(func() {
		<-ctx.Done()
		server.Stop()
	})
	if err := server.Serve(listener); ctx.Err() == nil {
		return err
	}
	return nil
}

// GetInfo names no endpoint, so the kubelet uses this socket, wherever the agent has mounted it.
func (*driverSocket) GetInfo(context.Context, *registration.InfoRequest) (*registration.PluginInfo, error) {
	return &registration.PluginInfo{
		Type: registration.DRAPlugin, Name: api.Driver,
		SupportedVersions: []string{drav1.DRAPluginService, drahealth.DRAResourceHealthService},
	}, nil
}

func (s *driverSocket) NotifyRegistrationStatus(ctx context.Context, status *registration.RegistrationStatus,
) (*registration.RegistrationStatusResponse, error) {
	var refusal error
	if !status.GetPluginRegistered() {
		refusal = errors.New("the kubelet refuses the DRA driver, which needs Kubernetes 1.34: " + status.GetError())
	}
	s.standing.setKubelet(ctx, refusal)
	return &registration.RegistrationStatusResponse{}, nil
}

// driverStanding sums up what the cluster and the kubelet have said of the driver. Its fields belong to the main loop.
type driverStanding struct {
	state                            loop.Owned[*loopState]
	cluster, kubelet                 error
	clusterAnswered, kubeletAnswered bool
}

func (d *driverStanding) setCluster(ctx context.Context, fault error) {
	d.update(ctx, func() { d.cluster, d.clusterAnswered = fault, true })
}

// awaitKubelet forgets what was true of the last socket. The report stays as it is until this one's outcome is known.
func (d *driverStanding) awaitKubelet(ctx context.Context) {
	d.update(ctx, func() { d.kubelet, d.kubeletAnswered = nil, false })
}

func (d *driverStanding) setKubelet(ctx context.Context, fault error) {
	d.update(ctx, func() { d.kubelet, d.kubeletAnswered = fault, true })
}

func (d *driverStanding) giveUpWaiting(ctx context.Context, fault error) {
	d.update(ctx, func() {
		if !d.kubeletAnswered {
			d.kubelet = fault
		}
	})
}

func (d *driverStanding) update(ctx context.Context, change func()) {
	d.state.Tell(ctx, func(s *loopState) {
		change()
		switch fault := cmp.Or(d.cluster, d.kubelet); {
		case fault != nil:
			s.ledger.SetDriver(inventory.Fault{Reason: api.ReasonDRAUnavailable, Message: fault.Error()})
		case d.clusterAnswered && d.kubeletAnswered:
			s.ledger.SetDriver(inventory.Fault{})
		}
	})
}
