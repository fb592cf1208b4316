package api

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

// Configuration says which devices to find and how to offer them to pods.
//
// +kubebuilder:object:root=true
// +kubebuilder:metadata:labels="akri.sh/keep=true"
// +kubebuilder:resource:shortName=akric,categories=all
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name=Capacity,type=string,JSONPath=`.spec.capacity`
// +kubebuilder:printcolumn:name=Resource,type=string,JSONPath=`.status.resourceName`
// +kubebuilder:printcolumn:name=Ready,type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].status`
// +kubebuilder:printcolumn:name=Reason,type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].reason`
// +kubebuilder:printcolumn:name=Devices,type=integer,JSONPath=`.status.devices`
// +kubebuilder:printcolumn:name=Nodes,type=integer,JSONPath=`.status.nodes`
// +kubebuilder:printcolumn:name=Used,type=integer,JSONPath=`.status.slotsUsed`
// +kubebuilder:printcolumn:name=Free,type=integer,JSONPath=`.status.slotsFree`
// +kubebuilder:printcolumn:name=Age,type=date,JSONPath=`.metadata.creationTimestamp`
type Configuration struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec ConfigurationSpec `json:"spec"`
	// +optional
	Status ConfigurationStatus `json:"status,omitzero"`
}

// Key returns the Configuration's namespace and name.
func (c *Configuration) Key() Key { return Key{Namespace: c.Namespace, Name: c.Name} }

// ConfigurationSpec is what the user asks for.
//
// +kubebuilder:validation:XValidation:rule="!has(self.protocol)",message="spec.protocol is from an old Akri release: put the protocol's name in spec.discoveryHandler.name, and its settings, as a string, in spec.discoveryHandler.discoveryDetails"
// +kubebuilder:validation:XValidation:rule="!has(self.brokerPodSpec)",message="spec.brokerPodSpec is from an old Akri release: move it to spec.brokerSpec.brokerPodSpec"
// +kubebuilder:validation:XValidation:rule="has(self.discoveryHandler) || has(self.protocol)",message="spec.discoveryHandler is required"
// +kubebuilder:validation:XValidation:rule="has(self.resourceName) == has(oldSelf.resourceName) && (!has(self.resourceName) || self.resourceName == oldSelf.resourceName)",message="spec.resourceName cannot change: delete the Configuration and create it again"
// +kubebuilder:validation:XValidation:rule="has(self.sharingScope) == has(oldSelf.sharingScope) && (!has(self.sharingScope) || self.sharingScope == oldSelf.sharingScope)",message="spec.sharingScope cannot change, since holders would go uncounted: stop them, then delete the Configuration and create it again"
type ConfigurationSpec struct {
	// DiscoveryHandler selects the handler that finds the devices.
	// +optional
	DiscoveryHandler DiscoveryHandler `json:"discoveryHandler"`

	// Capacity is how many containers may hold each device at once.
	// +kubebuilder:default=1
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=10000
	// +optional
	Capacity *int `json:"capacity,omitempty"`

	// Allocation is the API through which pods get the devices: DevicePlugin, the default, or DRA.
	// After a change, pods that already have a device keep it, and count against the capacity.
	// +optional
	Allocation Allocation `json:"allocation,omitempty"`

	// BrokerProperties are added to each device's properties, and override the handler's.
	// +nullable
	// +optional
	BrokerProperties map[string]string `json:"brokerProperties,omitempty"`

	// ResourceName replaces akri.sh/<name> as the resource that pods request. Its domain must be
	// one that the agent allows. It cannot change.
	// +kubebuilder:validation:MaxLength=308
	// +optional
	ResourceName string `json:"resourceName,omitempty"`

	// ContainerPath is where the main device file appears in the container, such as /dev/zigbee.
	// +kubebuilder:validation:MaxLength=1024
	// +optional
	ContainerPath string `json:"containerPath,omitempty"`

	// PerDeviceResources, true by default, gives each device a resource of its own beside the pooled one.
	// +optional
	PerDeviceResources *bool `json:"perDeviceResources,omitempty"`

	// NodeSelector limits discovery to nodes that have all of these labels.
	// +optional
	NodeSelector map[string]string `json:"nodeSelector,omitempty"`

	// SharingScope is the key of a node label. Nodes share a network device only if they have the same
	// value for it, which keeps apart sites that use the same private addresses. It cannot change.
	// +kubebuilder:validation:MaxLength=317
	// +optional
	SharingScope string `json:"sharingScope,omitempty"`

	// AllowedNamespaces lists the namespaces, beside the Configuration's own, whose pods may request its
	// resources. Without it any pod may. The condition Restricted says when the list is in force.
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=256
	// +kubebuilder:validation:items:MaxLength=63
	// +kubebuilder:validation:items:Pattern=`^[a-z0-9]([-a-z0-9]*[a-z0-9])?$`
	// +optional
	AllowedNamespaces []string `json:"allowedNamespaces,omitempty"`

	// MinDevices keeps the Configuration from being Ready while fewer devices are present.
	// +kubebuilder:validation:Minimum=0
	// +optional
	MinDevices int `json:"minDevices,omitempty"`

	// NodeLoss says what becomes of a node's shared slots and brokers when it stops being ready.
	// +optional
	NodeLoss NodeLoss `json:"nodeLoss,omitzero"`

	// StrandedPods says what becomes of a pod that can no longer reach its device.
	// +optional
	StrandedPods StrandedPods `json:"strandedPods,omitzero"`

	// BrokerSpec is the workload to run for each device.
	// +nullable
	// +optional
	BrokerSpec *BrokerSpec `json:"brokerSpec,omitempty"`

	// InstanceServiceSpec is the ServiceSpec of each device's Service.
	// +nullable
	// +optional
	InstanceServiceSpec *runtime.RawExtension `json:"instanceServiceSpec,omitempty"`

	// ConfigurationServiceSpec is the ServiceSpec of the Service over all of the brokers.
	// +nullable
	// +optional
	ConfigurationServiceSpec *runtime.RawExtension `json:"configurationServiceSpec,omitempty"`

	// LegacyProtocol is refused. It is in the schema so that it is not dropped in silence.
	// +optional
	LegacyProtocol *runtime.RawExtension `json:"protocol,omitempty"`

	// LegacyBrokerPodSpec is refused. It is in the schema so that it is not dropped in silence.
	// +optional
	LegacyBrokerPodSpec *runtime.RawExtension `json:"brokerPodSpec,omitempty"`
}

// Slots returns the capacity, with its default.
func (s *ConfigurationSpec) Slots() int {
	if s.Capacity == nil {
		return 1
	}
	return *s.Capacity
}

// DiscoveryHandler names a handler and holds its settings.
type DiscoveryHandler struct {
	// Name is case-sensitive, such as udev or debugEcho.
	// +kubebuilder:validation:MinLength=1
	Name string `json:"name"`

	// DiscoveryDetails are the handler's own settings. Built-in handlers read them as YAML.
	// +optional
	DiscoveryDetails string `json:"discoveryDetails,omitempty"`

	// DiscoveryProperties are further values for the handler, such as credentials.
	// +nullable
	// +optional
	DiscoveryProperties []DiscoveryProperty `json:"discoveryProperties,omitempty"`
}

// DiscoveryProperty is one named value, given in place or by reference.
type DiscoveryProperty struct {
	// +kubebuilder:validation:Pattern=`^[_A-Za-z][_A-Za-z0-9]*$`
	Name string `json:"name"`
	// +nullable
	// +optional
	Value *string `json:"value,omitempty"`
	// +optional
	ValueFrom *PropertySource `json:"valueFrom,omitempty"`
}

// Bytes returns the value that is given in place, or nil if there is none.
func (p DiscoveryProperty) Bytes() []byte {
	if p.Value == nil {
		return nil
	}
	return []byte(*p.Value)
}

// PropertySource points at a key of a Secret or of a ConfigMap.
//
// +kubebuilder:validation:XValidation:rule="has(self.secretKeyRef) != has(self.configMapKeyRef)",message="needs exactly one of secretKeyRef and configMapKeyRef"
type PropertySource struct {
	// +optional
	SecretKeyRef *KeyRef `json:"secretKeyRef,omitempty"`
	// +optional
	ConfigMapKeyRef *KeyRef `json:"configMapKeyRef,omitempty"`
}

// KeyRef names one key of an object.
type KeyRef struct {
	Name string `json:"name"`
	// +optional
	Key string `json:"key,omitempty"`
	// Namespace is the Configuration's own if empty. The agent must allow any other.
	// +optional
	Namespace string `json:"namespace,omitempty"`
	// Optional leaves the property out when the object or the key is missing.
	// +optional
	Optional bool `json:"optional,omitempty"`
}
