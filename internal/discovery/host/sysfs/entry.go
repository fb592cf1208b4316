// Package sysfs keeps a small index of the host's devices, and reads the rest on demand from sysfs
// and the udev database. Nothing in it is safe for concurrent use.
package sysfs

import (
	"iter"
	"strings"
)

// Entry is one device directory below /sys/devices.
type Entry struct {
	// Path is the devpath, without /sys.
	Path string
	// Subsystem is empty for a directory that is only a parent, such as /devices/platform.
	Subsystem string
	Driver    string
	// Type is DEVTYPE.
	Type string
	// DeviceFile is a path such as /dev/ttyUSB0, or empty.
	DeviceFile string
	Parent     *Entry
	// Children are in no order.
	Children []*Entry
	// USB is set on a physical USB unit.
	USB *USB
	// Version rises whenever anything about the entry or its ancestors may have changed.
	Version uint64

	record  string // Its file in the udev database.
	ordinal int32  // From 1, among like siblings; 0 until needed.
	gone    bool
}

// USB names a unit. Serial may be empty.
type USB struct{ Vendor, Product, Serial string }

// Name is the kernel's name for the entry.
func (e *Entry) Name() string { return e.Path[strings.LastIndexByte(e.Path, '/')+1:] }

// Gone reports whether the entry has left the index. It still knows its Parent.
func (e *Entry) Gone() bool { return e.gone }

// Lineage yields the entry and then its ancestors.
func (e *Entry) Lineage() iter.Seq[*Entry] {
	return func(yield func(*Entry) bool) {
		for at := e; at != nil && yield(at); {
			at = at.Parent
		}
	}
}

// Walk visits the entry, and those below it as long as visit returns true.
func (e *Entry) Walk(visit func(*Entry) bool) {
	if visit(e) {
		for _, child := range e.Children {
			child.Walk(visit)
		}
	}
}

// DeviceFiles returns the entries at or below e that have a device file, but not those of other USB units, such as
// the ones plugged into a hub.
func (e *Entry) DeviceFiles() []*Entry {
	var files []*Entry
	e.Walk(func(at *Entry) bool {
		if at != e && at.USB != nil {
			return false
		}
		if at.DeviceFile != "" {
			files = append(files, at)
		}
		return true
	})
	return files
}

// Nearest returns the entry or its nearest ancestor that is as wanted, or nil.
func (e *Entry) Nearest(wanted func(*Entry) bool) *Entry {
	for at := range e.Lineage() {
		if wanted(at) {
			return at
		}
	}
	return nil
}

// Unit returns the physical USB unit that e is part of, or nil.
func (e *Entry) Unit() *Entry { return e.Nearest(func(at *Entry) bool { return at.USB != nil }) }

// Compare orders names so that video2 comes before video10.
func Compare(a, b string) int {
	i := 0
	for i < len(a) && i < len(b) && a[i] == b[i] {
		i++
	}
	digitsA, digitsB := leadingDigits(a[i:]), leadingDigits(b[i:])
	inNumber := i > 0 && isDigit(a[i-1])
	if digitsA != digitsB && (inNumber || digitsA > 0 && digitsB > 0) {
		return digitsA - digitsB
	}
	return strings.Compare(a[i:], b[i:])
}

func leadingDigits(s string) int { return len(s) - len(strings.TrimLeft(s, "0123456789")) }

func isDigit(c byte) bool { return '0' <= c && c <= '9' }
