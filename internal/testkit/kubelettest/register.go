package kubelettest

import (
	"context"
	"errors"
	"fmt"
	"net"
	"path/filepath"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"k8s.io/apimachinery/pkg/util/validation"
	plugin "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"

	"github.com/petiole/petiole/internal/base/async"
	"github.com/petiole/petiole/pkg/deviceplugin"
)

const dialTimeout = 10 * time.Second

// Fault is a way to mistreat one resource's registrations.
type Fault int

const (
	// NoFault is the real kubelet's way.
	NoFault Fault = iota
	// Refuse fails Register.
	Refuse
	// Hang never answers Register.
	Hang
	// NeverList accepts Register, and opens no stream.
	NeverList
)

// client is one registration's connection.
type client struct {
	plugin.DevicePluginClient
	conn          *grpc.ClientConn
	resource, key string
	prefers       bool
}

// resource is guarded by Kubelet.mu.
type resource struct {
	client  *client // nil once disconnected
	listed  bool    // client has sent a list
	devices []deviceplugin.Device
}

// SetFault applies to the resource's later registrations.
func (k *Kubelet) SetFault(resource string, fault Fault) {
	k.update(func() { k.faults[resource] = fault })
}

// Disconnect hangs up on a resource's plugin.
func (k *Kubelet) Disconnect(resource string) error {
	c, err := k.clientOf(resource)
	if err != nil {
		return err
	}
	return c.conn.Close()
}

type registrar struct {
	plugin.UnimplementedRegistrationServer
	kubelet *Kubelet
	process *process
}

func (r registrar) Register(ctx context.Context, request *plugin.RegisterRequest) (*plugin.Empty, error) {
	k, name := r.kubelet, request.GetResourceName()
	var fault Fault
	k.update(func() {
		fault = k.faults[name]
		k.registrations = append(k.registrations, Registration{At: time.Now(), Resource: name, Endpoint: request.GetEndpoint()})
	})
	switch {
	case request.GetVersion() != plugin.Version:
		return nil, fmt.Errorf("API version %q is not supported", request.GetVersion())
	case !isExtendedResource(name):
		return nil, fmt.Errorf("the resource name %q is invalid", name)
	case fault == Refuse:
		return nil, fmt.Errorf("told to refuse %s", request.GetEndpoint())
	case fault == Hang:
		<-ctx.Done()
		return nil, ctx.Err()
	}
	c, err := r.connect(ctx, name, filepath.Join(k.PluginDir(), request.GetEndpoint()))
	if err != nil {
		return nil, err
	}
	if fault != NeverList {
		k.spawn(r.process, func() { r.receive(c); r.disconnect(c) })
	}
	return &plugin.Empty{}, nil
}

func isExtendedResource(name string) bool {
	return strings.Contains(name, "/") && !strings.Contains(name, "kubernetes.io/") && !strings.HasPrefix(name, "requests.") &&
		len(validation.IsQualifiedName("requests."+name)) == 0
}

// connect dials back, as the real one does before it answers Register.
func (r registrar) connect(ctx context.Context, name, path string) (*client, error) {
	k, p := r.kubelet, r.process
	conn, err := grpc.NewClient("passthrough:///localhost",
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "unix", path)
		}))
	if err != nil {
		return nil, err
	}
	c := &client{DevicePluginClient: plugin.NewDevicePluginClient(conn), conn: conn, resource: name, key: name}
	k.update(func() {
		if k.options.SameName == BySocket {
			c.key += " " + path
			if p.clients[c.key] != nil || p.banned[c.key] {
				p.banned[c.key] = true
				err = fmt.Errorf("%s is already connected", path)
			}
		}
		p.clients[c.key] = c
	})
	var options *plugin.DevicePluginOptions
	if err == nil {
		ctx, cancel := context.WithTimeout(ctx, dialTimeout)
		defer cancel()
		options, err = c.GetDevicePluginOptions(ctx, &plugin.Empty{}, grpc.WaitForReady(true))
	}
	if err != nil {
		k.update(func() { delete(p.clients, c.key) })
		return nil, errors.Join(err, conn.Close())
	}
	k.update(func() {
		p.conns[conn] = true
		c.prefers = options.GetGetPreferredAllocationAvailable()
		if p.resources[name] == nil {
			p.resources[name] = &resource{}
		}
		p.resources[name].client, p.resources[name].listed = c, false
	})
	return c, nil
}

// receive opens one stream, and never another.
func (r registrar) receive(c *client) {
	k, p := r.kubelet, r.process
	stream, err := c.ListAndWatch(p.ctx, &plugin.Empty{})
	if err != nil {
		return
	}
	for {
		message, err := stream.Recv()
		if err != nil {
			return
		}
		list := List{At: time.Now()}
		for _, device := range message.GetDevices() {
			list.Devices = append(list.Devices, deviceplugin.Device{ID: device.GetID(), Healthy: device.GetHealth() == plugin.Healthy})
		}
		k.update(func() {
			known := p.resources[c.resource]
			known.devices, known.listed = list.Devices, known.listed || known.client == c
			k.lists[c.resource] = append(k.lists[c.resource], list)
		})
		if k.options.Checkpoint > 0 {
			k.checkpoint.Lock()
			async.Sleep(p.ctx, k.options.Checkpoint, nil)
			k.checkpoint.Unlock()
		}
		k.update(k.saveCheckpoint)
	}
}

// disconnect follows the end of a stream, and hits whichever client has its key by now.
func (r registrar) disconnect(ended *client) {
	k, p := r.kubelet, r.process
	var c *client
	k.update(func() {
		c = p.clients[ended.key]
		if c == nil {
			return
		}
		delete(p.clients, c.key)
		delete(p.conns, c.conn)
		known := p.resources[c.resource]
		if k.options.SameName == BySocket && known.client != c {
			return
		}
		unhealthy := make([]deviceplugin.Device, len(known.devices))
		for i, device := range known.devices {
			unhealthy[i].ID = device.ID
		}
		*known = resource{devices: unhealthy}
	})
	if c != nil {
		_ = c.conn.Close()
	}
}
