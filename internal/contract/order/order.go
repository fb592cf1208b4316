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
		case !isCleanPath(file.Path):
			return fmt.Errorf("%q is no path in a container", file.Path)
		case file.Number.Kind != "c" && file.Number.Kind != "b" && (present || file.Number.Known()):
			return fmt.Errorf("%s has the kind %q", file.Path, file.Number.Kind)
		case present && (!isCleanPath(file.HostPath) || !strings.HasPrefix(file.HostPath, "/dev/")):
			return fmt.Errorf("%q is not below /dev", file.HostPath)
		case strings.Trim(file.Permissions, "rwm") != "":
			return fmt.Errorf("%s has the permissions %q", file.Path, file.Permissions)
		}
	}
	return nil
}

func isCleanPath(name string) bool {
	return path.IsAbs(name) && path.Clean(name) == name && name != "/"
}

// Result says how far one container has been brought.
type Result struct {
	PodUID    string `json:"podUID"`
	Container string `json:"container"`
	Started   Uptime `json:"started"`
	// Versions has Changed of each Order that was carried out, by the Order's name.
	Versions map[string]Uptime `json:"versions"`
	// Touched is set from the first change to the container. From then on it depends on petiole-replug.
	Touched bool `json:"touched,omitempty"`
	// RulesSet is true if its cgroup allows the present numbers, and no former one.
	RulesSet bool `json:"rulesSet,omitempty"`
	// Fault says why the rules or the device files are not as ordered.
	Fault string `json:"fault,omitempty"`

	// The rest is what petiole-replug must still know after its own restart.

	// Numbers are all that the container's devices have had in its life.
	Numbers []Number `json:"numbers,omitempty"`
	// Places are where the runtime put device files, and Added the paths that came later.
	Places []Place  `json:"places,omitempty"`
	Added  []string `json:"added,omitempty"`
}

// Check refuses what petiole-replug would never write.
func (r Result) Check() error {
	if slices.ContainsFunc(r.Places, func(place Place) bool { return !isCleanPath(place.Path) }) ||
		slices.ContainsFunc(r.Added, func(added string) bool { return !isCleanPath(added) }) {
		return errors.New("it has a path that is none in a container")
	}
	return nil
}

// Place is a path that leads to one part of a device for as long as its container runs.
type Place struct {
	Device string `json:"device"`
	Part   string `json:"part"`
	Path   string `json:"path"`
	Owner  Owner  `json:"owner"`
}

// IsFor reports whether the place is for that part of that device.
func (p Place) IsFor(file File) bool { return p.Device == file.Device && p.Part == file.Part }

// Owner is who may open a device file.
type Owner struct {
	UID  uint32 `json:"uid"`
	GID  uint32 `json:"gid"`
	Mode uint32 `json:"mode"`
}
