package dra

import (
	"sync"
	"time"

	"google.golang.org/grpc"
	drahealth "k8s.io/kubelet/pkg/apis/dra-health/v1alpha1"

	"github.com/petiole/petiole/internal/base/loop"
	"github.com/petiole/petiole/internal/inventory/stored"
)

// healthRepeat is within the 30 s after which the kubelet takes a device's health for unknown.
const healthRepeat = 20 * time.Second

// healthReporter tells the kubelet whether held devices are present, for the pods' status.
// A kubelet asks only if it has the feature ResourceHealthStatus.
type healthReporter struct {
	drahealth.UnimplementedDRAResourceHealthServer
	state loop.Owned[*loopState]

	mu sync.Mutex
	// next is closed at the next change. It is nil while nobody waits for one.
	next chan struct{}
}

func (r *healthReporter) changed() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.next != nil {
		close(r.next)
		r.next = nil
	}
}

func (r *healthReporter) nextChange() <-chan struct{} {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.next == nil {
		r.next = make(chan struct{})
	}
	return r.next
}

func (r *healthReporter) NodeWatchResources(_ *drahealth.NodeWatchResourcesRequest,
	stream grpc.ServerStreamingServer[drahealth.NodeWatchResourcesResponse],
) error {
	ctx := stream.Context()
	for {
		changed := r.nextChange()
		present, err := loop.Ask(ctx, r.state, func(s *loopState) map[stored.Slot]bool { return s.ledger.Health() })
		if err != nil {
			return err
		}
		var repeat <-chan time.Time
		if len(present) > 0 {
			if err := stream.Send(healthOf(present)); err != nil {
				return err
			}
			repeat = time.After(healthRepeat)
		}
		select {
		case <-ctx.Done():
			return nil
		case <-changed:
		case <-repeat:
		}
	}
}

func healthOf(present map[stored.Slot]bool) *drahealth.NodeWatchResourcesResponse {
	response := &drahealth.NodeWatchResourcesResponse{}
	for slot, isPresent := range present {
		device := &drahealth.DeviceHealth{
			Device: &drahealth.DeviceIdentifier{PoolName: slot.Pool, DeviceName: slot.Name},
			Health: drahealth.HealthStatus_HEALTHY, LastUpdatedTime: time.Now().Unix(),
		}
		if !isPresent {
			device.Health, device.Message = drahealth.HealthStatus_UNHEALTHY, "the device is away"
		}
		response.Devices = append(response.Devices, device)
	}
	return response
}
