//go:build e2e

package lab

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	plugin "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"
)

// OtherPlugin is a device plugin that shares no code with the agent. A container finds its ID in the variable ID.
type OtherPlugin struct {
	Resource string
	IDs      []string
	// Files has the host's device file for some IDs.
	Files map[string]string
	// Delay is how long an Allocate takes.
	Delay time.Duration
	// OnDropped, if set, is called when the plugin has lost its socket or its stream. It then registers again.
	OnDropped func()
}

// OtherSocket is the name of the socket of the scenario's OtherPlugin.
func (s *Scenario) OtherSocket() string { return s.Namespace + ".sock" }

// Serve runs the plugin on the scenario's node, until stop is called or the test ends. It does not wait for the kubelet.
func (s *Scenario) Serve(p OtherPlugin) (stop func()) {
	s.t.Helper()
	directory, err := os.Open(s.Path(s.Node, PluginDir))
	s.Must(err)
	// The directory's own path may be too long for a socket's address.
	socket := fmt.Sprintf("/proc/self/fd/%d/%s", directory.Fd(), s.OtherSocket())
	ctx, cancel := context.WithCancel(s.Context())
	var serving sync.WaitGroup
	serving.Go(func() {
		for ; ctx.Err() == nil; time.Sleep(pollInterval) {
			if p.serveOnce(ctx, socket) == nil && ctx.Err() == nil && p.OnDropped != nil {
				p.OnDropped()
			}
		}
	})
	return s.Undo(func() error {
		cancel()
		serving.Wait()
		return directory.Close()
	})
}

// serveOnce registers, and serves for as long as that lasts.
func (p OtherPlugin) serveOnce(ctx context.Context, socket string) error {
	listener, err := new(net.ListenConfig).Listen(ctx, "unix", socket)
	if err != nil {
		return err
	}
	defer listener.Close()
	ctx, hangUp := context.WithCancel(ctx)
	defer hangUp()
	server := grpc.NewServer()
	plugin.RegisterDevicePluginServer(server, &otherService{OtherPlugin: p, hangUp: hangUp})
	go func() { _ = server.Serve(listener) }() // It ends only by Stop.
	defer server.Stop()

	kubelet, err := grpc.NewClient("unix://"+filepath.Join(filepath.Dir(socket), "kubelet.sock"), grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		return err
	}
	defer kubelet.Close()
	request := &plugin.RegisterRequest{Version: plugin.Version, Endpoint: filepath.Base(socket), ResourceName: p.Resource}
	if _, err := plugin.NewRegistrationClient(kubelet).Register(ctx, request); err != nil {
		return err
	}
	for ctx.Err() == nil {
		if _, err := os.Stat(socket); errors.Is(err, os.ErrNotExist) {
			hangUp()
		}
		time.Sleep(pollInterval)
	}
	return nil
}

type otherService struct {
	plugin.UnimplementedDevicePluginServer
	OtherPlugin

	hangUp func()
}

func (p *otherService) GetDevicePluginOptions(context.Context, *plugin.Empty) (*plugin.DevicePluginOptions, error) {
	return &plugin.DevicePluginOptions{}, nil
}

func (p *otherService) ListAndWatch(_ *plugin.Empty, stream plugin.DevicePlugin_ListAndWatchServer) error {
	defer p.hangUp()
	var list plugin.ListAndWatchResponse
	for _, id := range p.IDs {
		list.Devices = append(list.Devices, &plugin.Device{ID: id, Health: plugin.Healthy})
	}
	err := stream.Send(&list)
	<-stream.Context().Done()
	return err
}

func (p *otherService) Allocate(_ context.Context, request *plugin.AllocateRequest) (*plugin.AllocateResponse, error) {
	time.Sleep(p.Delay)
	id := request.GetContainerRequests()[0].GetDevicesIds()[0]
	answer := &plugin.ContainerAllocateResponse{Envs: map[string]string{"ID": id}}
	if file := p.Files[id]; file != "" {
		answer.Devices = []*plugin.DeviceSpec{{HostPath: file, ContainerPath: file, Permissions: "rw"}}
	}
	return &plugin.AllocateResponse{ContainerResponses: []*plugin.ContainerAllocateResponse{answer}}, nil
}
