// Package api holds the akri.sh/v0 resource types, their names and their limits. It does no I/O.
//
// +groupName=akri.sh
// +versionName=v0
package api

import "cmp"

const (
	// Group is the API group, and the default domain of resource names.
	Group = "akri.sh"
	// Version is the only served version.
	Version = "v0"
	// APIVersion is the apiVersion field of every type in this package.
	APIVersion = Group + "/" + Version

	// KindConfiguration is the kind of a Configuration.
	KindConfiguration = "Configuration"
	// KindInstance is the kind of an Instance.
	KindInstance = "Instance"
	// KindAgentStatus is the kind of an AgentStatus.
	KindAgentStatus = "AgentStatus"
)

// Key names a namespaced object.
type Key struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
}

func (k Key) String() string { return k.Namespace + "/" + k.Name }

// Compare orders keys by namespace, then by name.
func (k Key) Compare(other Key) int {
	return cmp.Or(cmp.Compare(k.Namespace, other.Namespace), cmp.Compare(k.Name, other.Name))
}
