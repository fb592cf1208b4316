package api

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// Instance is one device that a Configuration found. Its status is no subresource, so that a claim
// and its holder go in one write.
//
// +kubebuilder:object:root=true
// +kubebuilder:validation:XValidation:rule="self.spec.shared == oldSelf.spec.shared",message="spec.shared cannot change: agents would take the Instance for another device's"
// +kubebuilder:validation:XValidation:rule="!oldSelf.spec.shared || self.spec.configurationName == oldSelf.spec.configurationName && (!has(oldSelf.spec.cdiName) || self.spec.cdiName == oldSelf.spec.cdiName)",message="a shared Instance's spec.configurationName and spec.cdiName cannot change: agents would take it for another device's"
// +kubebuilder:validation:XValidation:rule="!oldSelf.spec.shared || !has(oldSelf.status) || !has(oldSelf.status.identity) || !has(self.status) || has(self.status.identity) && self.status.identity == oldSelf.status.identity",message="a shared Instance's status.identity cannot change: agents would take it for another device's"
// +kubebuilder:metadata:labels="akri.sh/keep=true"
// +kubebuilder:resource:shortName=akrii,categories=all
// +kubebuilder:printcolumn:name=Config,type=string,JSONPath=`.spec.configurationName`
// +kubebuilder:printcolumn:name=Shared,type=boolean,JSONPath=`.spec.shared`
// +kubebuilder:printcolumn:name=Nodes,type=string,JSONPath=`.spec.nodes`
// +kubebuilder:printcolumn:name=Presence,type=string,JSONPath=`.status.presence`
// +kubebuilder:printcolumn:name=Age,type=date,JSONPath=`.metadata.creationTimestamp`
type Instance struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec InstanceSpec `json:"spec"`
	// +optional
	Status InstanceStatus `json:"status,omitzero"`
}

// Key returns the Instance's namespace and name.
func (i *Instance) Key() Key { return Key{Namespace: i.Namespace, Name: i.Name} }

// InstanceSpec has the fields of Akri's Instance.
type InstanceSpec struct {
	ConfigurationName string `json:"configurationName"`

	// CDIName is akri.sh/<configuration>=<digest>. It is kept for Akri's clients, and names no CDI device.
	CDIName string `json:"cdiName"`

	// +kubebuilder:validation:Minimum=0
	Capacity int `json:"capacity"`

	// Shared is true for a device that several nodes can see.
	// +kubebuilder:default=false
	// +optional
	Shared bool `json:"shared"`

	// Nodes are the nodes that see the device.
	// +kubebuilder:default={}
	// +listType=set
	// +optional
	Nodes []string `json:"nodes,omitempty"`

	// DeviceUsage maps each taken slot to "<node>" (through the device's own resource) or to
	// "C:<id>:<node>" (through the pooled one).
	// +kubebuilder:default={}
	// +mapType=granular
	// +optional
	DeviceUsage map[string]string `json:"deviceUsage,omitempty"`

	// BrokerProperties are the handler's properties, overridden by the Configuration's.
	// +kubebuilder:default={}
	// +optional
	BrokerProperties map[string]string `json:"brokerProperties,omitempty"`
}

// Presence says whether a device is plugged in.
type Presence string

const (
	// Present devices can be granted.
	Present Presence = "Present"
	// Absent devices are away, but a pod still holds them.
	Absent Presence = "Absent"
)

// InstanceStatus adds to Akri's fields what a user, or an agent that lost its state file, needs to know.
type InstanceStatus struct {
	// +optional
	Presence Presence `json:"presence,omitempty"`

	// ResourceName is the device's own resource, if it has one.
	// +optional
	ResourceName string `json:"resourceName,omitempty"`

	// +optional
	Identity Identity `json:"identity,omitzero"`

	// Mode is that of the main device file on the host, in octal. Its group is the property DEVICE_GID. They
	// decide who may open the device in a container that did not get it through CDI.
	// +optional
	Mode string `json:"mode,omitempty"`

	// RenamedFile is the device file that containers get at spec.containerPath, if the Configuration has one.
	// In a container, a property with this value has that path instead.
	// +optional
	RenamedFile string `json:"renamedFile,omitempty"`

	// Attributes are what a ResourceClaim can select the device by. They are set only with spec.allocation: DRA.
	// +optional
	Attributes map[string]string `json:"attributes,omitempty"`

	// Replaced is true if another Instance now stands for this device's unit. This one goes with its last holder.
	// +optional
	Replaced bool `json:"replaced,omitempty"`

	// Holders has one entry for each taken slot.
	// +optional
	Holders []Holder `json:"holders,omitempty"`
}

// Identity recognises a device when it comes back under another number or address.
type Identity struct {
	// Serial follows the unit wherever it is plugged in. It may be empty.
	// +optional
	Serial string `json:"serial,omitempty"`
	// Port is where the unit is attached. It decides when Serial is empty or has been seen twice.
	// +optional
	Port string `json:"port,omitempty"`
}

// Holder says who has a slot.
type Holder struct {
	// Slot is the key in deviceUsage.
	Slot string `json:"slot"`
	Node string `json:"node"`
	// Resource and ID are what the kubelet allocated. With DRA they are the DeviceClass and the name in the ResourceSlice.
	Resource string `json:"resource"`
	ID       string `json:"id"`
	// ResourceClaim is set if the pod got the slot through DRA.
	// +optional
	ResourceClaim ResourceClaimReference `json:"resourceClaim,omitzero"`
	// Pod is <namespace>/<name>, once the kubelet has recorded the grant.
	// +optional
	Pod string `json:"pod,omitempty"`
	// Outdated is true if the device's files or address have changed since the container got them: at its
	// last start with CDI, and at the pod's admission without. It stays false while the container follows each re-plug.
	// +optional
	Outdated bool `json:"outdated,omitempty"`
	// CDI is true once the runtime has started the container through CDI. Any of its users can then open
	// the device, and each restart gets the device as it is then.
	// +optional
	CDI bool `json:"cdi,omitempty"`
	// Replug is set once a local device has been unplugged under this holder.
	// +optional
	Replug Replug `json:"replug,omitzero"`
}

// ReplugResult says whether a holder's running containers have a device as it is since its last return.
type ReplugResult string

const (
	// ReplugPending lasts for a few seconds at most.
	ReplugPending ReplugResult = "Pending"
	// ReplugFollowed means that they can open the device again, at the same paths.
	ReplugFollowed ReplugResult = "Followed"
	// ReplugFailed means that they must restart to reach it.
	ReplugFailed ReplugResult = "Failed"
)

// Replug says how a holder has fared since its device was first unplugged.
type Replug struct {
	// Count is how often the device has come back.
	// +optional
	Count int32 `json:"count,omitempty"`
	// Result is empty while the device is away, and if no running container is older than its return.
	// +optional
	Result ReplugResult `json:"result,omitempty"`
	// Message is the cause of a failure.
	// +optional
	Message string `json:"message,omitempty"`
	// Exposed is true if a running container can still open a number that now belongs to another device.
	// +optional
	Exposed bool `json:"exposed,omitempty"`
}
