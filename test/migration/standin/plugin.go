//go:build e2e

package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	pluginapi "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"
	podresources "k8s.io/kubelet/pkg/apis/podresources/v1"
)

const unseenFor = 3 * time.Second

// plugin serves akri.sh/<name>, where name is an Instance's or a Configuration's.
type plugin struct {
	pluginapi.UnimplementedDevicePluginServer
	agent *agent
	name  string
}

// offer is what stands behind an ID.
type offer struct {
	device      *device
	slot, usage string
	healthy     bool
}

func dial(socket string) (*grpc.ClientConn, error) {
	return grpc.NewClient("unix://"+socket, grpc.WithTransportCredentials(insecure.NewCredentials()))
}

// register does so once for each resource, as Akri does.
func (a *agent) register(ctx context.Context) error {
	kubelet, err := dial(pluginapi.KubeletSocket)
	if err != nil {
		return err
	}
	defer kubelet.Close()
	for _, d := range a.devices {
		for _, name := range []string{d.Metadata.Name, d.Spec.ConfigurationName} {
			if a.plugins[name] != nil {
				continue
			}
			socket := fmt.Sprintf("%s-%d.sock", name, time.Now().Unix())
			listener, err := net.Listen("unix", pluginapi.DevicePluginPath+socket)
			if err != nil {
				return err
			}
			a.plugins[name] = &plugin{agent: a, name: name}
			server := grpc.NewServer()
			pluginapi.RegisterDevicePluginServer(server, a.plugins[name])
			go func() { _ = server.Serve(listener) }() // Until the process ends.
			request := &pluginapi.RegisterRequest{Version: pluginapi.Version, Endpoint: socket, ResourceName: "akri.sh/" + name}
			if _, err := pluginapi.NewRegistrationClient(kubelet).Register(ctx, request); err != nil {
				return err
			}
		}
	}
	return nil
}

func (d *device) slots() (slots []string) {
	for i := range d.Spec.Capacity {
		slots = append(slots, fmt.Sprintf("%s-%d", d.Metadata.Name, i))
	}
	return slots
}

func virtualID(usage string) string {
	if parts := strings.Split(usage, ":"); len(parts) == 3 {
		return parts[1]
	}
	return ""
}

func (p *plugin) offers() map[string]offer {
	a, offers := p.agent, map[string]offer{}
	if d := a.devices[p.name]; d != nil {
		for _, slot := range d.slots() {
			offers[slot] = offer{d, slot, a.node, d.usage[slot] == "" || d.usage[slot] == a.node}
		}
		return offers
	}
	var free []offer
	for _, name := range slices.Sorted(maps.Keys(a.devices)) {
		d := a.devices[name]
		if d.Spec.ConfigurationName != p.name {
			continue
		}
		for slot, usage := range d.claims {
			if id := virtualID(usage); id != "" {
				offers[id] = offer{d, slot, usage, true}
			}
		}
		if at := slices.IndexFunc(d.slots(), func(slot string) bool { return d.usage[slot] == "" }); at >= 0 {
			free = append(free, offer{device: d, slot: d.slots()[at], healthy: true})
		}
	}
	for n := 0; len(free) > 0; n++ {
		if id := fmt.Sprintf("%s-%d", p.name, n); offers[id].device == nil {
			free[0].usage = "C:" + id + ":" + a.node
			offers[id], free = free[0], free[1:]
		}
	}
	return offers
}

func (*plugin) GetDevicePluginOptions(context.Context, *pluginapi.Empty) (*pluginapi.DevicePluginOptions, error) {
	return &pluginapi.DevicePluginOptions{}, nil
}

func (p *plugin) ListAndWatch(_ *pluginapi.Empty, stream pluginapi.DevicePlugin_ListAndWatchServer) error {
	var sent map[string]string
	for ; stream.Context().Err() == nil; time.Sleep(50 * time.Millisecond) {
		health, list := map[string]string{}, &pluginapi.ListAndWatchResponse{}
		p.agent.mu.Lock()
		for id, offer := range p.offers() {
			health[id] = pluginapi.Unhealthy
			if offer.healthy {
				health[id] = pluginapi.Healthy
			}
			list.Devices = append(list.Devices, &pluginapi.Device{ID: id, Health: health[id]})
		}
		p.agent.mu.Unlock()
		if sent == nil || !maps.Equal(health, sent) {
			if err := stream.Send(list); err != nil {
				return err
			}
			sent = health
		}
	}
	return nil
}

func (p *plugin) Allocate(_ context.Context, request *pluginapi.AllocateRequest) (*pluginapi.AllocateResponse, error) {
	p.agent.mu.Lock()
	defer p.agent.mu.Unlock()
	response := &pluginapi.AllocateResponse{}
	for _, container := range request.GetContainerRequests() {
		answer := &pluginapi.ContainerAllocateResponse{Envs: map[string]string{}}
		for _, id := range container.GetDevicesIds() {
			offer := p.offers()[id]
			if !offer.healthy {
				return nil, errors.New(id + " is taken")
			}
			if err := p.agent.setClaim(offer.device, offer.slot, offer.usage); err != nil {
				return nil, err
			}
			for name, value := range offer.device.Spec.BrokerProperties {
				answer.Envs[name], answer.Envs[name+"_"+strings.ToUpper(offer.device.digest)] = value, value
			}
			if node := offer.device.Spec.BrokerProperties["UDEV_DEVNODE"]; node != "" {
				answer.Devices = append(answer.Devices, &pluginapi.DeviceSpec{HostPath: node, ContainerPath: node, Permissions: "rwm"})
			}
		}
		response.ContainerResponses = append(response.ContainerResponses, answer)
	}
	return response, nil
}

// reclaim frees the virtual IDs that the kubelet has stopped listing.
func (a *agent) reclaim(ctx context.Context) error {
	kubelet, err := dial("/var/lib/kubelet/pod-resources/kubelet.sock")
	if err != nil {
		return err
	}
	defer kubelet.Close()
	listing, err := podresources.NewPodResourcesListerClient(kubelet).List(ctx, &podresources.ListPodResourcesRequest{})
	if err != nil {
		return err
	}
	var held []string
	for _, pod := range listing.GetPodResources() {
		for _, container := range pod.GetContainers() {
			for _, devices := range container.GetDevices() {
				held = append(held, devices.GetDeviceIds()...)
			}
		}
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, d := range a.devices {
		for slot, usage := range d.claims {
			if id := virtualID(usage); id == "" || d.seen[slot].IsZero() || slices.Contains(held, id) {
				d.seen[slot] = time.Now()
			} else if time.Since(d.seen[slot]) > unseenFor {
				err = errors.Join(err, a.setClaim(d, slot, ""))
			}
		}
	}
	return err
}
