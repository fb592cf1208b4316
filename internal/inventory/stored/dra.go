package stored

import "k8s.io/apimachinery/pkg/types"

// Reference names a ResourceClaim.
type Reference struct {
	Namespace string    `json:"namespace"`
	Name      string    `json:"name"`
	UID       types.UID `json:"uid"`
}

// ResourceClaim is one that the kubelet has asked to prepare, and has not unprepared yet.
type ResourceClaim struct {
	Reference
	// PodUID and Requests are empty until it has been prepared.
	PodUID   types.UID `json:"podUID,omitempty"`
	Requests []Request `json:"requests,omitempty"`
	// OwnedByPod marks one that was made for that pod, and so is never allocated again.
	OwnedByPod bool `json:"ownedByPod,omitempty"`
}

// Request is a part of a ResourceClaim that containers get as a whole.
type Request struct {
	Name       string   `json:"name"`
	Containers []string `json:"containers,omitempty"`
	Slots      []Slot   `json:"slots"`
}

// Slot is named as in its ResourceSlice.
type Slot struct {
	Pool string `json:"pool"`
	Name string `json:"name"`
}
