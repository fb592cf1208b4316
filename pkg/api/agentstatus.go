package api

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// AgentStatus is one agent's report. It is named after its node, and written only on change.
//
// +kubebuilder:object:root=true
// +kubebuilder:metadata:labels="akri.sh/keep=true"
// +kubebuilder:resource:scope=Cluster,path=agentstatuses,shortName=akria
// +kubebuilder:printcolumn:name=Version,type=string,JSONPath=`.status.version`
// +kubebuilder:printcolumn:name=Kubelet,type=string,JSONPath=`.status.conditions[?(@.type=="KubeletConnected")].status`
// +kubebuilder:printcolumn:name=Served,type=string,JSONPath=`.status.conditions[?(@.type=="ConfigurationsServed")].status`
// +kubebuilder:printcolumn:name=Injection,type=string,JSONPath=`.status.runtime.injection`
// +kubebuilder:printcolumn:name=Last outage,type=date,JSONPath=`.status.lastOutage.start`
// +kubebuilder:printcolumn:name=Age,type=date,JSONPath=`.metadata.creationTimestamp`
type AgentStatus struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// +optional
	Spec AgentSpec `json:"spec,omitzero"`
	// +optional
	Status AgentReport `json:"status,omitzero"`
}

// AgentSpec is what a user asks of one agent.
type AgentSpec struct {
	// Scan is set by kubectl petiole scan, suggest and try, for the few seconds until they have their answer.
	// +optional
	Scan *ScanRequest `json:"scan,omitempty"`
}

// MaxQuestionBytes is the longest question of a ScanRequest.
const MaxQuestionBytes = 64 << 10

// ScanRequest asks an agent what its node has.
type ScanRequest struct {
	// Key is a public key that the asker made for this request alone, in base64.
	// +kubebuilder:validation:MaxLength=128
	Key string `json:"key"`
	// Question is JSON.
	// +kubebuilder:validation:MaxLength=65536
	Question string `json:"question"`
}

// ScanReply answers a ScanRequest, and goes when that does.
type ScanReply struct {
	// Key is the request's.
	Key string `json:"key"`
	// Answer is encrypted for that key, so the right to read AgentStatuses does not reveal it. It is empty if the key is unusable.
	// +optional
	Answer []byte `json:"answer,omitempty"`
}

// The types of an agent's conditions. True is the good state of each.
const (
	ConditionAPIAvailable         = "APIAvailable"
	ConditionAPISynced            = "APISynced"
	ConditionKubeletConnected     = "KubeletConnected"
	ConditionHandlersRegistered   = "HandlersRegistered"
	ConditionHoldersTracked       = "HoldersTracked"
	ConditionStateSaved           = "StateSaved"
	ConditionConfigurationsServed = "ConfigurationsServed"
)

// AgentReport is the content of an AgentStatus.
type AgentReport struct {
	// +optional
	Version string `json:"version,omitempty"`

	// +listType=map
	// +listMapKey=type
	// +optional
	Conditions []metav1.Condition `json:"conditions,omitempty"`

	// Runtime says how this node's containers get their devices.
	// +optional
	Runtime Runtime `json:"runtime,omitzero"`

	// LastOutage is the latest time that the agent could not use the API server.
	// +optional
	LastOutage *Outage `json:"lastOutage,omitempty"`

	// Configurations has an entry for each Configuration that selects this node.
	// +optional
	Configurations []ConfigurationReport `json:"configurations,omitempty"`

	// Scan answers spec.scan.
	// +optional
	Scan *ScanReply `json:"scan,omitempty"`
}

// Injection is the way in which a container runtime puts devices into containers.
type Injection string

const (
	// InjectionCDI lets any user open the device, and gives each container start the device as it is then.
	InjectionCDI Injection = "CDI"
	// InjectionDeviceNodes copies the host's owner and mode, and keeps paths and variables as they were at admission.
	InjectionDeviceNodes Injection = "DeviceNodes"
)

// Runtime is what an agent knows of its node's container runtime.
type Runtime struct {
	// Version is the Node's containerRuntimeVersion, such as containerd://2.2.10.
	// +optional
	Version string `json:"version,omitempty"`
	// Injection goes by the runtime's default until a container has shown otherwise.
	// +optional
	Injection Injection `json:"injection,omitempty"`
	// Message says how that is known.
	// +optional
	Message string `json:"message,omitempty"`
}

// Outage is a span of time without the API server.
type Outage struct {
	Start metav1.Time `json:"start"`
	// Duration is missing while the outage lasts.
	// +optional
	Duration metav1.Duration `json:"duration,omitzero"`
	// Cause is the first failure's message.
	Cause string `json:"cause"`
}

// Reason says in one word how a Configuration fares on a node. Events use the same words.
type Reason string

// The states of a Configuration on a node.
const (
	ReasonDiscovering        Reason = "Discovering"
	ReasonDevicesFound       Reason = "DevicesFound"
	ReasonNothingMatched     Reason = "NothingMatched"
	ReasonInvalid            Reason = "InvalidConfiguration"
	ReasonNoHandler          Reason = "NoHandler"
	ReasonDiscoveryFailed    Reason = "DiscoveryFailed"
	ReasonNameTaken          Reason = "ResourceNameTaken"
	ReasonLimitExceeded      Reason = "LimitExceeded"
	ReasonInstanceNotWritten Reason = "InstanceNotWritten"
	ReasonDRAUnavailable     Reason = "DRAUnavailable"
	ReasonSliceNotWritten    Reason = "ResourceSliceNotWritten"
	ReasonNameNotStored      Reason = "ResourceNameNotStored"
)

// Failed tells a fault from a Configuration that works, with or without devices.
func (r Reason) Failed() bool {
	return r != ReasonDiscovering && r != ReasonDevicesFound && r != ReasonNothingMatched
}

// ConfigurationReport is how one Configuration fares on one node.
type ConfigurationReport struct {
	Namespace string    `json:"namespace"`
	Name      string    `json:"name"`
	UID       types.UID `json:"uid"`
	// ObservedGeneration is the latest generation seen, valid or not.
	ObservedGeneration int64 `json:"observedGeneration"`
	// +optional
	ResourceName string `json:"resourceName,omitempty"`
	// Devices counts those that are present.
	Devices int    `json:"devices"`
	Reason  Reason `json:"reason"`
	// Message is the error, or the nearest miss when nothing matched.
	// +optional
	Message string `json:"message,omitempty"`
	// +optional
	Warnings []string `json:"warnings,omitempty"`
}
