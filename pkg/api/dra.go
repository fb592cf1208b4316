package api

import "k8s.io/apimachinery/pkg/types"

// Allocation is the API through which pods get a Configuration's devices.
//
// +kubebuilder:validation:Enum=DevicePlugin;DRA
type Allocation string

const (
	// AllocationDevicePlugin offers extended resources. It is the default.
	AllocationDevicePlugin Allocation = "DevicePlugin"
	// AllocationDRA uses Dynamic Resource Allocation, which needs Kubernetes 1.34 and a runtime with CDI.
	AllocationDRA Allocation = "DRA"
)

// Driver is Petiole's name as a DRA driver, and the domain of its devices' attributes.
const Driver = Group

// UsesDRA reports whether the devices are offered through Dynamic Resource Allocation. s may be nil.
func (s *ConfigurationSpec) UsesDRA() bool { return s != nil && s.Allocation == AllocationDRA }

// DeviceClassName is the name of a Configuration's DeviceClass.
func DeviceClassName(configuration Key) string {
	return ShortName(configuration.Name) + "." + configuration.Namespace + "." + Group
}

// ResourceClaimReference names the ResourceClaim through which a pod holds a slot.
type ResourceClaimReference struct {
	Namespace string    `json:"namespace"`
	Name      string    `json:"name"`
	UID       types.UID `json:"uid"`
}

// Key returns the ResourceClaim's namespace and name.
func (r ResourceClaimReference) Key() Key { return Key{Namespace: r.Namespace, Name: r.Name} }
