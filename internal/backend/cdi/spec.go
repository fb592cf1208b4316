// Package cdi keeps the specs of the Container Device Interface true. A runtime reads them at each start of a container.
package cdi

// Kind is the vendor and class of all of Petiole's CDI devices.
const Kind = "akri.sh/device"

// State says what must become of a spec's file.
type State int

const (
	// Unused specs leave nothing behind.
	Unused State = iota
	// Withdrawn specs have no file, so that the container waits for its device.
	Withdrawn
	// Undecided specs stay as an earlier process left them.
	Undecided
	// Present specs are written.
	Present
)

// Spec is one CDI device: all that one container gets from one Allocate, or from one request of a ResourceClaim.
type Spec struct {
	Name  string
	State State
	// Version is reported by Applied once a container has started with this spec.
	Version string
	// Env has the form NAME=value.
	Env    []string
	Files  []File
	Mounts []Mount
	// Attachments are host paths that must exist for the container to start. They keep a spec that the
	// agent can no longer update from naming another USB unit's numbers.
	Attachments []string
}

// File is a device file of the host, or a directory of them.
type File struct {
	HostPath, ContainerPath, Permissions string
	// Linked device files are also in the answer to Allocate, through a link. That alone should give the right to
	// open them, since it can follow a by-id link while the agent is down, and a spec cannot.
	Linked bool
	// LinkIsOnlyGuard is set if nothing else would keep stale numbers from opening another device.
	LinkIsOnlyGuard bool
}

// Mount is a host path that a container sees.
type Mount struct {
	HostPath, ContainerPath string
	ReadOnly                bool
}
