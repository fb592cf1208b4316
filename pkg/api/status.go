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

	// LostDevices were present, and no node sees them now. The latest comes first. One leaves the list
	// when it is back, or when the annotation akri.sh/dismissed names it.
	// +listType=atomic
	// +optional
	LostDevices []DeviceRecord `json:"lostDevices,omitempty"`

	// KnownDevices let the next controller notice what was lost while none ran. A long list is cut.
	// +listType=atomic
	// +optional
	KnownDevices []DeviceRecord `json:"knownDevices,omitempty"`
	// DiscoveryHash stands for the handler's settings and the node selector under which they were found.
	// +optional
	DiscoveryHash string `json:"discoveryHash,omitempty"`
}

// DeviceRecord is what is kept of a device, to outlast its Instance.
type DeviceRecord struct {
	// Name is its Instance's.
	Name string `json:"name"`
	// DisplayName is what a network device calls itself.
	// +optional
	DisplayName string `json:"displayName,omitempty"`
	// Address is a network device's.
	// +optional
	Address string `json:"address,omitempty"`
	// Identity is its serial, or else its port.
	// +optional
	Identity string `json:"identity,omitempty"`
	// Nodes are up to three of those that saw it last.
	// +optional
	Nodes []string `json:"nodes,omitempty"`
	// LastSeen is when the controller found it gone.
	// +optional
	LastSeen metav1.Time `json:"lastSeen,omitzero"`
}
