//go:build e2e

package e2e

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"sync/atomic"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	plugin "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"

	"github.com/petiole/petiole/test/lab"
)

// pausePoint is where an allocation waits: GetPreferredAllocation or Allocate short of the agent, or
// Allocate's answer short of the kubelet.
type pausePoint string

const (
	beforeThePreference pausePoint = "preference"
	beforeTheAgent      pausePoint = "request"
	beforeTheKubelet    pausePoint = "answer"

	relaySocket = "relay.sock"
	movedSocket = "real-kubelet.sock"
)

// relay stands between the real agent and the real kubelet for one resource, and changes nothing
// but the timing. An Allocate lasts a few milliseconds, which is too short to hit by luck.
type relay struct {
	plugin.UnimplementedRegistrationServer
	plugin.UnimplementedDevicePluginServer

	s        *lab.Scenario
	dir      string
	resource string
	kubelet  *grpc.ClientConn
	agent    atomic.Pointer[grpc.ClientConn]
	pause    atomic.Pointer[pause]
}

type pause struct {
	point   pausePoint
	reached atomic.Bool
	resumed chan struct{}
}

// startRelay takes the place of the kubelet's socket until the test ends.
func startRelay(s *lab.Scenario, resource string) *relay {
	directory, err := os.Open(s.Path(s.Node, lab.PluginDir))
	s.Must(err)
	s.Cleanup(directory.Close)
	// The directory's own path may be too long for a socket's address.
	r := &relay{s: s, resource: resource, dir: fmt.Sprintf("/proc/self/fd/%d", directory.Fd())}
	public, moved := filepath.Join(r.dir, "kubelet.sock"), filepath.Join(r.dir, movedSocket)
	r.kubelet, err = r.dial(movedSocket)
	s.Must(err)
	s.Must(os.Rename(public, moved))

	server := grpc.NewServer()
	plugin.RegisterRegistrationServer(server, r)
	plugin.RegisterDevicePluginServer(server, r)
	s.Cleanup(func() error {
		server.Stop()
		if agent := r.agent.Load(); agent != nil {
			_ = agent.Close()
		}
		return errors.Join(r.kubelet.Close(), os.Rename(moved, public))
	})
	for _, path := range []string{filepath.Join(r.dir, relaySocket), public} {
		listener, err := net.Listen("unix", path)
		s.Must(err)
		go func() { _ = server.Serve(listener) }() // Ends with Stop.
	}
	return r
}

func (r *relay) dial(socket string) (*grpc.ClientConn, error) {
	return grpc.NewClient("unix://"+filepath.Join(r.dir, socket), grpc.WithTransportCredentials(insecure.NewCredentials()))
}

// pauseAllocate returns once the Allocate that cause leads to is waiting at point.
func (r *relay) pauseAllocate(point pausePoint, cause func()) (resume func()) {
	p := &pause{point: point, resumed: make(chan struct{})}
	r.pause.Store(p)
	cause()
	r.s.Eventually("Allocate", func() error {
		if !p.reached.Load() {
			return errors.New("it has not come through the relay")
		}
		return nil
	})
	return func() { close(p.resumed) }
}

func (r *relay) pass(ctx context.Context, point pausePoint) {
	if p := r.pause.Load(); p != nil && p.point == point && !p.reached.Swap(true) {
		select {
		case <-p.resumed:
		case <-ctx.Done():
		}
	}
}

func (r *relay) Register(ctx context.Context, request *plugin.RegisterRequest) (*plugin.Empty, error) {
	if request.ResourceName == r.resource {
		agent, err := r.dial(request.Endpoint)
		if err != nil {
			return nil, err
		}
		if old := r.agent.Swap(agent); old != nil {
			_ = old.Close()
		}
		request.Endpoint = relaySocket
	}
	return plugin.NewRegistrationClient(r.kubelet).Register(ctx, request)
}

func (r *relay) client() plugin.DevicePluginClient {
	return plugin.NewDevicePluginClient(r.agent.Load())
}

func (r *relay) GetDevicePluginOptions(ctx context.Context, request *plugin.Empty) (*plugin.DevicePluginOptions, error) {
	return r.client().GetDevicePluginOptions(ctx, request)
}

func (r *relay) GetPreferredAllocation(ctx context.Context, request *plugin.PreferredAllocationRequest) (*plugin.PreferredAllocationResponse, error) {
	r.pass(ctx, beforeThePreference)
	return r.client().GetPreferredAllocation(ctx, request)
}

func (r *relay) Allocate(ctx context.Context, request *plugin.AllocateRequest) (*plugin.AllocateResponse, error) {
	r.pass(ctx, beforeTheAgent)
	defer r.pass(ctx, beforeTheKubelet)
	return r.client().Allocate(ctx, request)
}

func (r *relay) ListAndWatch(request *plugin.Empty, kubelet plugin.DevicePlugin_ListAndWatchServer) error {
	agent, err := r.client().ListAndWatch(kubelet.Context(), request)
	for err == nil {
		var list *plugin.ListAndWatchResponse
		list, err = agent.Recv()
		if err == nil {
			err = kubelet.Send(list)
		}
	}
	return err
}
