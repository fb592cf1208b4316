package diagnose

import "strconv"

// FileAccess is who may read and write a device file that root owns. Without CDI, a container gets the host's owner and mode.
type FileAccess int

// From the widest to the narrowest.
const (
	OpenToAll FileAccess = iota
	OpenToGroup
	OpenToRoot
)

// AccessByMode takes a mode in octal. An unknown mode keeps nobody out. A file that nobody may write is judged by reading.
func AccessByMode(mode string) FileAccess {
	bits, err := strconv.ParseUint(mode, 8, 32)
	needed := bits >> 6 & 0o6
	switch {
	case err != nil || bits&needed == needed:
		return OpenToAll
	case bits>>3&needed == needed:
		return OpenToGroup
	}
	return OpenToRoot
}

// Advice says what a pod needs to open a file of this numeric group.
func (a FileAccess) Advice(group string) string {
	if a == OpenToGroup {
		return "add securityContext: {supplementalGroups: [" + group + "]}"
	}
	return "set securityContext: {runAsUser: 0}, or open the node's mode with a udev rule on the host"
}
