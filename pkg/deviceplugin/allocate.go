package deviceplugin

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	plugin "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"
)

func (v service) Allocate(ctx context.Context, request *plugin.AllocateRequest) (*plugin.AllocateResponse, error) {
	s, resource := v.server, resourceOf(ctx)
	containers, err := callAllocator(ctx, s, resource, func(ctx context.Context) (containers []*plugin.ContainerAllocateResponse, _ error) {
		for _, container := range request.GetContainerRequests() {
			grant, err := s.options.Allocator.Allocate(ctx, resource, container.GetDevicesIds())
			if err != nil {
				return nil, err
			}
			containers = append(containers, responseOf(grant))
		}
		return containers, nil
	})
	if err != nil {
		return nil, err
	}
	return &plugin.AllocateResponse{ContainerResponses: containers}, nil
}

// GetPreferredAllocation never fails, since the kubelet would reject the pod.
func (v service) GetPreferredAllocation(ctx context.Context, request *plugin.PreferredAllocationRequest) (*plugin.PreferredAllocationResponse, error) {
	s, resource := v.server, resourceOf(ctx)
	reply := &plugin.PreferredAllocationResponse{}
	for _, container := range request.GetContainerRequests() {
		ids, err := callAllocator(ctx, s, resource, func(ctx context.Context) ([]string, error) {
			return s.options.Allocator.Prefer(ctx, resource,
				container.GetAvailableDeviceIDs(), container.GetMustIncludeDeviceIDs(), int(container.GetAllocationSize()))
		})
		if err != nil {
			s.log.Warn("Leaving the choice of devices to the kubelet", "resource", resource, "error", err)
			ids = nil
		}
		reply.ContainerResponses = append(reply.ContainerResponses, &plugin.ContainerPreferredAllocationResponse{DeviceIDs: ids})
	}
	return reply, nil
}

// callAllocator returns by our deadline even if the Allocator does not: the kubelet sets none, and admits no other pod meanwhile.
func callAllocator[T any](request context.Context, s *Server, resource string, call func(context.Context) (T, error)) (none T, _ error) {
	if !s.calls.begin() {
		return none, errors.New("the device plugin is shutting down")
	}
	defer s.calls.end()

	ctx, cancel := context.WithTimeout(request, s.timing.call)
	defer cancel()
	var answer T
	done := make(chan error, 1)
	go func() {
		done <- s.protect(resource, func() (err error) { answer, err = call(ctx); return err })
	}()
	select {
	case err := <-done:
		return answer, err
	case <-ctx.Done():
		return none, fmt.Errorf("no decision on %s within %v: %w", resource, s.timing.call, ctx.Err())
	}
}

func responseOf(grant Grant) *plugin.ContainerAllocateResponse {
	response := &plugin.ContainerAllocateResponse{Envs: grant.Env, Annotations: grant.Annotations}
	for _, name := range grant.CDIDevices {
		response.CdiDevices = append(response.CdiDevices, &plugin.CDIDevice{Name: name})
	}
	for _, device := range grant.Devices {
		response.Devices = append(response.Devices,
			&plugin.DeviceSpec{HostPath: device.HostPath, ContainerPath: device.ContainerPath, Permissions: device.Permissions})
	}
	for _, mount := range grant.Mounts {
		response.Mounts = append(response.Mounts,
			&plugin.Mount{HostPath: mount.HostPath, ContainerPath: mount.ContainerPath, ReadOnly: mount.ReadOnly})
	}
	return response
}

// callCounter knows whether the kubelet is in the middle of an admission.
type callCounter struct {
	mu       sync.Mutex
	inFlight int
	lastEnd  time.Time
	closed   bool
}

func (c *callCounter) begin() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.closed {
		c.inFlight++
	}
	return !c.closed
}

func (c *callCounter) end() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.inFlight--
	c.lastEnd = time.Now()
}

// drain waits until no call has run for the quiet time, since one admission is several calls and the last reply
// has yet to arrive. It refuses calls from then on, or after limit if they keep coming.
func (c *callCounter) drain(quiet, limit time.Duration) {
	start := time.Now()
	for !c.closeIfQuiet(quiet, time.Since(start) > limit) {
		time.Sleep(quiet / 4)
	}
}

func (c *callCounter) closeIfQuiet(quiet time.Duration, overdue bool) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	isQuiet := c.inFlight == 0 && time.Since(c.lastEnd) >= quiet
	c.closed = isQuiet || overdue
	return isQuiet
}
