package kube

import (
	"math"
	"slices"

	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/petiole/petiole/pkg/api"
)

// Node is a Node's metadata. The rest, which is large, is not even transferred.
type Node struct {
	metav1.ObjectMeta `json:"metadata"`
}

// Pod is as much of a pod as tells whether it could hold a device.
type Pod struct {
	PodMeta `json:"metadata"`
	Spec    PodSpec   `json:"spec"`
	Status  PodStatus `json:"status"`
}

// PodMeta identifies a pod.
type PodMeta struct {
	Name      string    `json:"name"`
	Namespace string    `json:"namespace"`
	UID       types.UID `json:"uid,omitempty"`

	Annotations struct {
		// Mirror is set on the API server's copy of a static pod, to the UID that the pod has in the kubelet.
		Mirror string `json:"kubernetes.io/config.mirror,omitempty"`
	} `json:"annotations,omitzero"`
}

// Key returns the pod's namespace and name.
func (m PodMeta) Key() api.Key { return api.Key{Namespace: m.Namespace, Name: m.Name} }

// PodSpec holds a pod's containers.
type PodSpec struct {
	InitContainers []Container        `json:"initContainers,omitempty"`
	Containers     []Container        `json:"containers"`
	ResourceClaims []PodResourceClaim `json:"resourceClaims,omitempty"`
}

// PodStatus tells how far a pod has come.
type PodStatus struct {
	Phase string `json:"phase,omitempty"`
	// StartTime is set once a kubelet has admitted the pod.
	StartTime             string            `json:"startTime,omitempty"`
	InitContainerStatuses []ContainerStatus `json:"initContainerStatuses,omitempty"`
	ContainerStatuses     []ContainerStatus `json:"containerStatuses,omitempty"`
	// ResourceClaimStatuses name the ResourceClaims that were made from templates.
	ResourceClaimStatuses       []PodResourceClaim     `json:"resourceClaimStatuses,omitempty"`
	ExtendedResourceClaimStatus *ExtendedResourceClaim `json:"extendedResourceClaimStatus,omitempty"`
}

// ContainerStatus tells whether a container runs.
type ContainerStatus struct {
	Name string `json:"name"`
	// ContainerID is the runtime's, after its name and "://".
	ContainerID string         `json:"containerID,omitempty"`
	State       ContainerState `json:"state"`
}

// ContainerState has Running set while the container runs.
type ContainerState struct {
	Running *RunningState `json:"running,omitempty"`
}

// RunningState says since when a container runs, by its node's clock.
type RunningState struct {
	StartedAt metav1.Time `json:"startedAt,omitzero"`
}

// Container is what a container asks for.
type Container struct {
	Name string `json:"name,omitempty"`
	// RestartPolicy is "Always" on an init container that is a sidecar.
	RestartPolicy string             `json:"restartPolicy,omitempty"`
	Resources     ContainerResources `json:"resources"`
}

// ContainerResources holds amounts by resource name.
type ContainerResources struct {
	Limits   map[string]resource.Quantity `json:"limits,omitempty"`
	Requests map[string]resource.Quantity `json:"requests,omitempty"`
	Claims   []ContainerClaim             `json:"claims,omitempty"`
}

// Finished reports whether the pod's containers have ended for good.
func (p Pod) Finished() bool { return p.Status.Phase == "Succeeded" || p.Status.Phase == "Failed" }

// Runs reports whether a container of the pod is running.
func (p Pod) Runs(container string) bool { return p.StatusOf(container).State.Running != nil }

// StatusOf is empty for a container that the kubelet has not reported on.
func (p Pod) StatusOf(container string) ContainerStatus {
	for _, status := range slices.Concat(p.Status.InitContainerStatuses, p.Status.ContainerStatuses) {
		if status.Name == container {
			return status
		}
	}
	return ContainerStatus{}
}

// Request is how many of an extended resource the pod needs at its peak. Later containers reuse what
// an init container had, while a sidecar keeps its share.
func (p Pod) Request(resource string) int {
	var running, peak int64
	for _, container := range p.Spec.InitContainers {
		count := container.count(resource)
		peak = max(peak, running+count)
		if container.RestartPolicy == "Always" {
			running += count
		}
	}
	for _, container := range p.Spec.Containers {
		running += container.count(resource)
	}
	return int(min(max(peak, running), math.MaxInt32))
}

func (c Container) count(name string) int64 {
	var count int64
	for _, amount := range []resource.Quantity{c.Resources.Limits[name], c.Resources.Requests[name]} {
		if amount.CmpInt64(math.MaxInt32) > 0 {
			return math.MaxInt32
		}
		count = max(count, amount.Value())
	}
	return count
}
