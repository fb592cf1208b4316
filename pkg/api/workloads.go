package api

import (
	"time"

	"k8s.io/apimachinery/pkg/runtime"
)

// BrokerSpec holds exactly one of a PodSpec and a JobSpec. In their containers' resources, the name
// {{PLACEHOLDER}} stands for the device's own resource. In their env, command and args, $(NAME) stands for
// the device's property of that name.
type BrokerSpec struct {
	// +nullable
	// +optional
	BrokerPodSpec *runtime.RawExtension `json:"brokerPodSpec,omitempty"`
	// +nullable
	// +optional
	BrokerJobSpec *runtime.RawExtension `json:"brokerJobSpec,omitempty"`

	// Labels are added to the brokers and their Services.
	// +optional
	Labels map[string]string `json:"labels,omitempty"`
	// Annotations are added to the brokers and their Services.
	// +optional
	Annotations map[string]string `json:"annotations,omitempty"`

	// MaxPerDevice gives a shared device fewer broker pods than its capacity.
	// +kubebuilder:validation:Minimum=1
	// +optional
	MaxPerDevice int `json:"maxPerDevice,omitempty"`
}

// NodeLossPolicy is Release or Hold.
//
// +kubebuilder:validation:Enum=Release;Hold
type NodeLossPolicy string

const (
	// Release frees a node's shared slots, and moves its brokers, once the grace time has passed.
	Release NodeLossPolicy = "Release"
	// Hold keeps them until the Node is deleted, since a node that is cut off may still use the device.
	Hold NodeLossPolicy = "Hold"
)

// NodeLoss is about nodes that are not ready.
type NodeLoss struct {
	// Policy is Release by default.
	// +optional
	Policy NodeLossPolicy `json:"policy,omitempty"`
	// GraceSeconds is 300 by default.
	// +kubebuilder:validation:Minimum=1
	// +optional
	GraceSeconds int32 `json:"graceSeconds,omitempty"`
}

// Grace returns the grace time, with its default.
func (n NodeLoss) Grace() time.Duration { return secondsOr(n.GraceSeconds, 5*time.Minute) }

// StrandedPods is about pods whose device was renumbered, changed its address, moved or left.
type StrandedPods struct {
	// Evict has such a pod evicted once, so that its owner starts it where the device now is.
	// +optional
	Evict bool `json:"evict,omitempty"`
	// AbsentGraceSeconds is how long a device may be away first, 60 by default.
	// +kubebuilder:validation:Minimum=1
	// +optional
	AbsentGraceSeconds int32 `json:"absentGraceSeconds,omitempty"`
	// KeepExposed spares a pod that can still open a device number which now belongs to another device. Such a
	// pod is otherwise evicted, whatever Evict says.
	// +optional
	KeepExposed bool `json:"keepExposed,omitempty"`
}

// AbsentGrace returns the grace time, with its default.
func (s StrandedPods) AbsentGrace() time.Duration {
	return secondsOr(s.AbsentGraceSeconds, time.Minute)
}

func secondsOr(seconds int32, fallback time.Duration) time.Duration {
	if seconds <= 0 {
		return fallback
	}
	return time.Duration(seconds) * time.Second
}
