// Package deviceplugin talks with the kubelet. A Server offers any number of resources through the device
// plugin API, and keeps them registered. ReadCheckpoint and PodResources tell which pods hold their devices.
//
// The package only speaks the protocol: which IDs exist, and who may have them, is the caller's decision.
package deviceplugin

import (
	"context"
	"log/slog"
)

// Device is one unit of a resource, as the kubelet counts them.
type Device struct {
	ID      string
	Healthy bool
}

// DeviceSpec is a device file that a container may open. Permissions holds any of r, w and m.
type DeviceSpec struct{ HostPath, ContainerPath, Permissions string }

// Mount is a host path that a container sees.
type Mount struct {
	HostPath, ContainerPath string
	ReadOnly                bool
}

// Grant is what one container gets.
type Grant struct {
	Env     map[string]string
	Devices []DeviceSpec
	Mounts  []Mount
	// CDIDevices are qualified names, such as vendor.example/class=name. A runtime without CDI ignores them.
	CDIDevices  []string
	Annotations map[string]string
}

// Allocator answers the kubelet while it admits a pod. Calls may be concurrent. Their context ends
// after 4 s; the kubelet then gets its answer whether or not the call has returned.
type Allocator interface {
	// Allocate is called once per container. An error rejects the pod for good.
	Allocate(ctx context.Context, resource string, ids []string) (Grant, error)
	// Prefer picks size IDs from available, mustInclude among them. An error leaves the choice to the kubelet.
	Prefer(ctx context.Context, resource string, available, mustInclude []string, size int) ([]string, error)
}

// Options configures a Server. Dir, Allocator and Log are required. The callbacks must return quickly,
// and may call Set and Remove.
type Options struct {
	// Dir is the kubelet's device plugin directory. It need not exist yet.
	Dir       string
	Allocator Allocator
	Log       *slog.Logger
	// NoInotify polls Dir every 100 ms, as the Server does anyway where it cannot watch it.
	NoInotify bool
	// OnPanic gets each recovered panic, on any goroutine. resource is empty if none was involved.
	OnPanic func(resource string, err error)
	// OnStatus gets the first Status and then one after each change, one at a time. Err may repeat.
	OnStatus func(Status)
	// OnListed gets each list once it has been written to the socket, on any goroutine. It must not change the slice.
	OnListed func(resource string, devices []Device)
	// OnKubeletRestart is called when a kubelet answers on a new socket, before anything registers with it.
	// It is not called for a kubelet that answered as Run began.
	OnKubeletRestart func()
}

// Status tells how far the kubelet knows the resources.
type Status struct {
	// Err is why the kubelet cannot be reached, or refuses a resource.
	Err error

	// pending counts the resources without a live stream. Tests wait on it.
	pending int
}
