package kube

import (
	"math"

	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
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
}

// PodSpec holds a pod's containers.
type PodSpec struct {
	InitContainers []Container `json:"initContainers,omitempty"`
	Containers     []Container `json:"containers"`
}

// PodStatus holds a pod's phase.
type PodStatus struct {
	Phase string `json:"phase,omitempty"`
}

// Container is what a container asks for.
type Container struct {
	// RestartPolicy is "Always" on an init container that is a sidecar.
	RestartPolicy string             `json:"restartPolicy,omitempty"`
	Resources     ContainerResources `json:"resources"`
}

// ContainerResources holds amounts by resource name.
type ContainerResources struct {
	Limits   map[string]resource.Quantity `json:"limits,omitempty"`
	Requests map[string]resource.Quantity `json:"requests,omitempty"`
}

// Finished reports whether the pod's containers have ended for good.
func (p Pod) Finished() bool { return p.Status.Phase == "Succeeded" || p.Status.Phase == "Failed" }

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
