package api

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// The types of a Configuration's conditions.
const (
	// ConditionReady sums up the others.
	ConditionReady = "Ready"
	// ConditionDiscovered is True when every node's discovery works, whether or not it finds a device.
	ConditionDiscovered = "Discovered"
	// ConditionBrokersReady is there only if the Configuration has brokers.
	ConditionBrokersReady = "BrokersReady"
	// ConditionRestricted is there only if the Configuration has spec.allowedNamespaces. It is True
	// when the list is in force, and no pod of another namespace is left that requests the resources.
	ConditionRestricted = "Restricted"
	// ConditionPublished is there only with spec.allocation: DRA. It is True when the DeviceClass, the
	// ResourceClaimTemplate and the shared devices' ResourceSlices are in place.
	ConditionPublished = "Published"
)

// ConfigurationStatus is what Petiole made of a Configuration.
type ConfigurationStatus struct {
	// ResourceName is the pooled resource that pods request. The agents write it.
	// +kubebuilder:validation:MaxLength=308
	// +optional
	ResourceName string `json:"resourceName,omitempty"`

	Summary `json:",inline"`
}

// Summary is the controller's part of the status. Its size does not depend on the number of nodes.
type Summary struct {
	// +optional
	ObservedGeneration int64 `json:"observedGeneration,omitempty"`

	// +listType=map
	// +listMapKey=type
	// +optional
	Conditions []metav1.Condition `json:"conditions,omitempty"`

	// DeviceClassName is the DeviceClass that selects the devices, with spec.allocation: DRA.
	// +optional
	DeviceClassName string `json:"deviceClassName,omitempty"`

	// Devices counts those that some node sees.
	// +optional
	Devices int `json:"devices"`
	// Nodes counts those that see a device.
	// +optional
	Nodes int `json:"nodes"`
	// +optional
	SlotsUsed int `json:"slotsUsed"`
	// SlotsFree counts only devices that some node sees.
	// +optional
	SlotsFree int `json:"slotsFree"`
}
