package kubelettest

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"google.golang.org/protobuf/proto"
	plugin "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"

	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/deviceplugin"
)

var (
	// ErrTooFew means that a pod asks for more IDs than are healthy and unheld.
	ErrTooFew = errors.New("too few devices are available")
	// ErrCrash means that an ID left the list during its Allocate, which crashes a real kubelet. Close returns it too.
	ErrCrash = errors.New("the kubelet would have crashed")
)

type slot struct{ resource, id string }

// Admission is what a container got.
type Admission struct {
	IDs []string
	deviceplugin.Grant
}

// Admit gives one container of pod count healthy, unheld IDs: those that the plugin prefers, then the lowest.
// Call it again for the pod's other containers and resources.
func (k *Kubelet) Admit(pod api.Key, resource string, count int) (Admission, error) {
	k.admission.Lock()
	defer k.admission.Unlock()
	available := k.Available(resource)
	if len(available) < count {
		return Admission{}, fmt.Errorf("%w: %s has %d, and %s asks for %d", ErrTooFew, resource, len(available), pod, count)
	}
	preferred, err := k.Prefer(resource, available, nil, count)
	if err != nil {
		return Admission{}, err
	}
	var ids []string
	for _, id := range slices.Concat(preferred, available) {
		if len(ids) < count && slices.Contains(available, id) && !slices.Contains(ids, id) {
			ids = append(ids, id)
		}
	}
	grant, err := k.Allocate(resource, ids...)
	if err != nil {
		return Admission{}, err
	}
	if err := k.checkListed(resource, ids); err != nil {
		return Admission{}, err
	}
	k.Hold(pod, resource, ids...)
	return Admission{IDs: ids, Grant: grant}, nil
}

// Hold records that pod has ids, as if some plugin had granted them.
func (k *Kubelet) Hold(pod api.Key, resource string, ids ...string) {
	k.update(func() {
		k.pods[pod] = true
		for _, id := range ids {
			k.holders[slot{resource, id}] = pod
		}
		k.record(pod, resource, ids)
	})
}

func (k *Kubelet) checkListed(resource string, ids []string) error {
	known := k.view(resource)
	if !known.listed && known.devices == nil {
		return errors.New("the kubelet restarted during the admission")
	}
	for _, id := range ids {
		if !slices.ContainsFunc(known.devices, func(device deviceplugin.Device) bool { return device.ID == id }) {
			err := fmt.Errorf("%w: %s dropped %s during its Allocate", ErrCrash, resource, id)
			k.update(func() { k.crashes = errors.Join(k.crashes, err) })
			return err
		}
	}
	return nil
}

// AddPod shows a pod without devices in pod resources.
func (k *Kubelet) AddPod(pod api.Key) { k.update(func() { k.pods[pod] = true }) }

// Release ends a pod. As with the real kubelet, no plugin is told.
func (k *Kubelet) Release(pod api.Key) {
	k.update(func() {
		delete(k.pods, pod)
		maps.DeleteFunc(k.holders, func(_ slot, holder api.Key) bool { return holder == pod })
	})
}

// Available returns a resource's healthy IDs that no pod holds, sorted.
func (k *Kubelet) Available(resource string) []string {
	healthy := k.Healthy(resource)
	k.mu.Lock()
	defer k.mu.Unlock()
	return slices.DeleteFunc(healthy, func(id string) bool {
		_, held := k.holders[slot{resource, id}]
		return held
	})
}

// Prefer calls GetPreferredAllocation for one container, if the plugin offers it.
func (k *Kubelet) Prefer(resource string, available, mustInclude []string, size int) ([]string, error) {
	c, err := k.clientOf(resource)
	if err != nil || !c.prefers {
		return nil, err
	}
	reply, err := c.GetPreferredAllocation(context.Background(), &plugin.PreferredAllocationRequest{
		ContainerRequests: []*plugin.ContainerPreferredAllocationRequest{
			{AvailableDeviceIDs: available, MustIncludeDeviceIDs: mustInclude, AllocationSize: int32(size)}, //nolint:gosec // A count of IDs.
		},
	})
	if len(reply.GetContainerResponses()) == 0 {
		return nil, err
	}
	return reply.GetContainerResponses()[0].GetDeviceIDs(), nil
}

// Allocate calls the plugin for one container, with any IDs and, like the real kubelet, no deadline. It records no holder.
func (k *Kubelet) Allocate(resource string, ids ...string) (deviceplugin.Grant, error) {
	c, err := k.clientOf(resource)
	if err != nil {
		return deviceplugin.Grant{}, err
	}
	reply, err := c.Allocate(context.Background(), &plugin.AllocateRequest{
		ContainerRequests: []*plugin.ContainerAllocateRequest{{DevicesIds: ids}},
	})
	if err != nil {
		return deviceplugin.Grant{}, err
	}
	if len(reply.GetContainerResponses()) == 0 {
		return deviceplugin.Grant{}, fmt.Errorf("%s answered for no container", resource)
	}
	response := reply.GetContainerResponses()[0]
	encoded, err := proto.Marshal(response)
	k.update(func() {
		for _, id := range ids {
			k.answers[slot{resource, id}] = encoded
		}
	})
	return deviceplugin.GrantOf(response), err
}

func (k *Kubelet) clientOf(resource string) (*client, error) {
	if c := k.view(resource).client; c != nil {
		return c, nil
	}
	return nil, fmt.Errorf("no plugin is connected for %s", resource)
}
