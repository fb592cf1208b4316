// Package order is what the agent and petiole-replug tell each other, through files in /run. The agent writes an Order
// for each grant of local devices, and petiole-replug a Result for each container that runs with one.
package order

import (
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"time"
)

// Uptime is a time since boot. A node without a battery for its clock sets the wall time late.
type Uptime time.Duration

// Number is a device file's kind, "c" or "b", and its major and minor number.
type Number struct {
	Kind  string `json:"kind"`
	Major uint32 `json:"major"`
	Minor uint32 `json:"minor"`
}

func (n Number) String() string { return fmt.Sprintf("%s %d:%d", n.Kind, n.Major, n.Minor) }

// Known is false for the zero value.
func (n Number) Known() bool { return n.Kind != "" }

// EveryContainerHas is true of the numbers that runtimes give to all containers, such as that of /dev/null.
func (n Number) EveryContainerHas() bool {
	const memory, terminal, pseudoTerminal = 1, 5, 136
	return n.Kind == "c" && (n.Major == memory && slices.Contains([]uint32{3, 5, 7, 8, 9}, n.Minor) ||
		n.Major == terminal && n.Minor <= 2 || n.Major == pseudoTerminal)
}

// File is a device file, at one path in the containers.
type File struct {
	// Device is the Instance's key. Part tells its files apart, and outlasts their numbers.
	Device string `json:"device"`
	Part   string `json:"part"`
	// Number is unknown for a file that a container lost before its first Order. It is then whatever is at Path.
	Number      Number `json:"number,omitzero"`
	Path        string `json:"path"`
	Permissions string `json:"permissions"`
	// HostPath has no link in it. The kernel makes a new Inode at each plug, so that shows whether it is still this device.
	HostPath string `json:"hostPath,omitempty"`
	Inode    uint64 `json:"inode,omitempty"`
	// Rule is a digest of the discovery details that found the device.
	Rule string `json:"rule,omitempty"`
	// Until is when a former file was last the device's.
	Until Uptime `json:"until,omitempty"`
}

// SamePart reports whether both are the same part of the same device, at any time.
func (f File) SamePart(other File) bool { return f.Device == other.Device && f.Part == other.Part }

// SamePlug reports whether both are the same part, with no re-plug in between.
func (f File) SamePlug(other File) bool {
	return f.SamePart(other) && f.Number == other.Number && f.Inode == other.Inode
}

// Order says which device files some containers of a pod must have now, and which they must no longer have.
type Order struct {
	// Grant tells this holder from an earlier one of the same slots.
	Grant string `json:"grant"`
	// PodUID and Containers are empty until the kubelet has said who got the grant.
	PodUID     string   `json:"podUID"`
	Containers []string `json:"containers"`
	Files      []File   `json:"files"`
	Former     []File   `json:"former,omitempty"`
	// Changed is when a file last came or went, and 0 if none has since the grant. It is the Order's version.
	Changed Uptime `json:"changed,omitempty"`
	// Replugs counts each device's returns.
	Replugs map[string]int32 `json:"replugs,omitempty"`
}

// Check refuses what the agent would never write.
func (o Order) Check() error {
	for i, file := range slices.Concat(o.Files, o.Former) {
		present := i < len(o.Files)
		switch {
		case !IsCleanPath(file.Path):
			return fmt.Errorf("%q is no path in a container", file.Path)
		case file.Number.Kind != "c" && file.Number.Kind != "b" && (present || file.Number.Known()):
			return fmt.Errorf("%s has the kind %q", file.Path, file.Number.Kind)
		case present && (!IsCleanPath(file.HostPath) || !strings.HasPrefix(file.HostPath, "/dev/")):
			return fmt.Errorf("%q is not below /dev", file.HostPath)
		case strings.Trim(file.Permissions, "rwm") != "":
			return fmt.Errorf("%s has the permissions %q", file.Path, file.Permissions)
		}
	}
	return nil
}

// IsCleanPath is true of an absolute path that cannot climb.
func IsCleanPath(name string) bool {
	return path.IsAbs(name) && path.Clean(name) == name && name != "/"
}

// Result says how far one container has been brought.
type Result struct {
	PodUID    string `json:"podUID"`
	Container string `json:"container"`
	Started   Uptime `json:"started"`
	// Ended is set once the container has exited, which its pod's status may show much later.
	Ended bool `json:"ended,omitempty"`
	// Versions has Changed of each Order that the rest is about, by the Order's name.
	Versions map[string]Uptime `json:"versions"`
	// RulesSet is true if its cgroup allows the present numbers, and no former one. FilesSet is true if its device files have them.
	RulesSet bool `json:"rulesSet,omitempty"`
	FilesSet bool `json:"filesSet,omitempty"`
	// Fault says why one of those is false. It is empty while the files are being made.
	Fault string `json:"fault,omitempty"`
	// RulesChanged and FilesChanged are set once those are no longer the runtime's. The container then depends on petiole-replug.
	RulesChanged bool `json:"rulesChanged,omitempty"`
	FilesChanged bool `json:"filesChanged,omitempty"`
	// Numbers are all that the container's devices have had in its life.
	Numbers []Number `json:"numbers,omitempty"`
}

// Check refuses a Result that names no container.
func (r Result) Check() error {
	if r.PodUID == "" || r.Container == "" {
		return errors.New("it names no container")
	}
	return nil
}
