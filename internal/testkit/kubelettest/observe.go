package kubelettest

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/petiole/petiole/pkg/deviceplugin"
)

// List is one ListAndWatch message, and when it came.
type List struct {
	At      time.Time
	Devices []deviceplugin.Device
}

// Registration is one Register call, whether or not it succeeded, and when it came.
type Registration struct {
	At                 time.Time
	Resource, Endpoint string
}

// Lists returns all lists that a resource has sent, oldest first.
func (k *Kubelet) Lists(resource string) []List {
	k.mu.Lock()
	defer k.mu.Unlock()
	return slices.Clip(k.lists[resource])
}

// Registrations returns all Register calls, oldest first.
func (k *Kubelet) Registrations() []Registration {
	k.mu.Lock()
	defer k.mu.Unlock()
	return slices.Clip(k.registrations)
}

// ForgetHistory empties Lists and Registrations.
func (k *Kubelet) ForgetHistory() {
	k.update(func() { k.lists, k.registrations = map[string][]List{}, nil })
}

// Resources returns the names of the connected resources, sorted.
func (k *Kubelet) Resources() (names []string) {
	k.mu.Lock()
	if k.process != nil {
		for name, known := range k.process.resources {
			if known.listed {
				names = append(names, name)
			}
		}
	}
	k.mu.Unlock()
	slices.Sort(names)
	return names
}

// Connected reports whether a resource's plugin is connected and has sent a list.
func (k *Kubelet) Connected(resource string) bool { return k.view(resource).listed }

// Devices returns a resource's devices as they are now: all unhealthy after a disconnect, none after a restart.
func (k *Kubelet) Devices(resource string) []deviceplugin.Device {
	return slices.Clone(k.view(resource).devices)
}

// Healthy returns a resource's healthy IDs, held or not, sorted.
func (k *Kubelet) Healthy(resource string) (ids []string) {
	for _, device := range k.view(resource).devices {
		if device.Healthy {
			ids = append(ids, device.ID)
		}
	}
	slices.Sort(ids)
	return slices.Compact(ids)
}

func (k *Kubelet) view(name string) resource {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.process == nil || k.process.resources[name] == nil {
		return resource{}
	}
	return *k.process.resources[name]
}

// Wait returns once condition holds. It is tried at each change in the Kubelet, and every few
// milliseconds, so it may look at other things too.
func (k *Kubelet) Wait(ctx context.Context, condition func() bool) error {
	tick := time.NewTicker(5 * time.Millisecond)
	defer tick.Stop()
	for {
		k.mu.Lock()
		changed := k.changed
		k.mu.Unlock()
		if condition() {
			return nil
		}
		select {
		case <-changed:
		case <-tick.C:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// WaitHealthy waits until a resource is connected and has exactly count healthy IDs.
func (k *Kubelet) WaitHealthy(ctx context.Context, resource string, count int) error {
	return k.waitFor(ctx, resource, fmt.Sprintf("have %d healthy IDs", count), func() bool {
		return k.Connected(resource) && len(k.Healthy(resource)) == count
	})
}

// WaitDevices waits until a resource is connected and has exactly this list.
func (k *Kubelet) WaitDevices(ctx context.Context, resource string, devices []deviceplugin.Device) error {
	return k.waitFor(ctx, resource, fmt.Sprintf("list %v", devices), func() bool {
		known := k.view(resource)
		return known.listed && slices.Equal(known.devices, devices)
	})
}

// WaitGone waits until a resource is not connected.
func (k *Kubelet) WaitGone(ctx context.Context, resource string) error {
	return k.waitFor(ctx, resource, "go", func() bool { return !k.Connected(resource) })
}

func (k *Kubelet) waitFor(ctx context.Context, resource, what string, condition func() bool) error {
	if err := k.Wait(ctx, condition); err != nil {
		return fmt.Errorf("waiting for %s to %s: %w; it has %v, and connected are %v", resource, what, err, k.Devices(resource), k.Resources())
	}
	return nil
}
