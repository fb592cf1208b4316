// Package nodeaccess says who can open a device node that has the host's owner and mode, as it has without CDI.
package nodeaccess

import "strconv"

// Access is who may read and write a node that root owns.
type Access int

// From the widest on.
const (
	Anyone Access = iota
	Group
	Root
)

// Of takes a mode in octal. One that is not known keeps nobody out. A node that nobody may write is judged by reading.
func Of(mode string) Access {
	bits, err := strconv.ParseUint(mode, 8, 32)
	needed := bits >> 6 & 0o6
	switch {
	case err != nil || bits&needed == needed:
		return Anyone
	case bits>>3&needed == needed:
		return Group
	}
	return Root
}

// Advice says what a pod needs to open a node of this numeric group.
func (a Access) Advice(group string) string {
	if a == Group {
		return "add securityContext: {supplementalGroups: [" + group + "]}"
	}
	return "set securityContext: {runAsUser: 0}, or open the node's mode with a udev rule on the host"
}
