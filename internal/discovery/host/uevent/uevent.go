// Package uevent listens to the kernel's announcements of devices.
package uevent

import (
	"bytes"
	"path"
	"strings"
)

// Event says that something happened to a device. It is a hint: sysfs has the facts.
type Event struct {
	Action  string
	Devpath string
	// OldDevpath is set when a device was renamed.
	OldDevpath string
}

// Parse reads a kernel message. It refuses all that is not about a clean path below /devices.
func Parse(message []byte) (Event, bool) {
	header, fields, _ := bytes.Cut(message, []byte{0})
	action, devpath, _ := strings.Cut(string(header), "@")
	if action == "" || !isDevpath(devpath) {
		return Event{}, false
	}
	event := Event{Action: action, Devpath: devpath}
	for field := range bytes.SplitSeq(fields, []byte{0}) {
		if old, ok := bytes.CutPrefix(field, []byte("DEVPATH_OLD=")); ok && isDevpath(string(old)) {
			event.OldDevpath = string(old)
		}
	}
	return event, true
}

func isDevpath(s string) bool { return strings.HasPrefix(s, "/devices/") && path.Clean(s) == s }
