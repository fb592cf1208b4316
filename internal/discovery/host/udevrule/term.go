package udevrule

import (
	"regexp"
	"slices"
	"strings"

	"github.com/petiole/petiole/internal/discovery/host/sysfs"
)

// source is where a term looks, the cheapest first.
type source int

const (
	subsystem source = iota
	kernel
	driver
	devpath
	property
	tag
	symlink
	attribute
	// place is the port in an identity. No rule can name it.
	place
)

// Term is one comparison.
type Term struct {
	text     string
	position int
	source   source
	// name is what stands in braces.
	name             string
	parents, negated bool
	// database is true if only udevd can know the value.
	database bool
	pattern  pattern
}

// String returns the term as it was written.
func (t *Term) String() string { return t.text }

func lookUp(key string) (from source, parents, ok bool) {
	for candidate, name := range [...]string{"SUBSYSTEM", "KERNEL", "DRIVER", "DEVPATH", "ENV", "TAG", "SYMLINK", "ATTR"} {
		from = source(candidate)
		if key == name || key == name+"S" && from != devpath && from != property && from != symlink {
			return from, key != name, true
		}
	}
	return 0, false, false
}

// akriReadsRegex follows Akri, where the key and the operator decide.
func (t *Term) akriReadsRegex() bool {
	return t.parents || t.source == driver || t.negated && t.source != subsystem && t.source != attribute && t.source != symlink
}

// compile sets the pattern. It returns the size of its regular expression, and leaves that out if it
// is over the limit.
func (t *Term) compile(value string) int {
	value = strings.TrimSpace(value)
	t.database = t.source == tag || t.source == symlink || t.source == property && !fromKernel(t.name)
	for glob := range strings.SplitSeq(value, "|") {
		glob = strings.TrimSpace(glob)
		if t.source == symlink {
			glob = strings.TrimPrefix(glob, "/dev/")
		}
		if t.source == devpath && strings.HasPrefix(glob, "/sys/") {
			glob = strings.TrimSuffix(glob[len("/sys"):], "/")
		}
		t.pattern.globs = append(t.pattern.globs, glob)
		if t.holdsID() {
			t.pattern.hexGlobs = append(t.pattern.hexGlobs, bareHex(glob))
		}
	}
	if !t.akriReadsRegex() {
		return 0
	}
	size := expressionSize(value)
	if size > 0 && size <= maxExpressionSize {
		flags := ""
		if t.holdsID() && t.name != "vendor" { // A SCSI vendor is text.
			flags = "i"
		}
		t.pattern.expression, _ = regexp.Compile("^(?" + flags + ":" + value + ")$") // If this fails, it is only a glob.
	}
	return size
}

func (t *Term) holdsID() bool {
	switch t.name {
	case "idVendor", "idProduct", "bcdDevice", "bDeviceClass", "bDeviceSubClass", "bDeviceProtocol",
		"bInterfaceClass", "bInterfaceSubClass", "bInterfaceProtocol", "id/vendor", "id/product",
		"vendor", "device", "class", "subsystem_vendor", "subsystem_device", "device/vendor", "device/device",
		"ID_VENDOR_ID", "ID_MODEL_ID", "ID_USB_VENDOR_ID", "ID_USB_MODEL_ID", "PRODUCT", "PCI_ID", "PCI_SUBSYS_ID", "PCI_CLASS":
		return true
	}
	return false
}

// fromKernel knows the properties that sysfs has without udevd.
func fromKernel(key string) bool {
	switch key {
	case "DEVPATH", "SUBSYSTEM", "DRIVER", "DEVTYPE", "DEVNAME", "DEVMODE", "DEVUID", "DEVGID", "MAJOR", "MINOR", "MODALIAS",
		"PRODUCT", "TYPE", "INTERFACE", "BUSNUM", "DEVNUM", "IFINDEX", "DISKSEQ", "PARTN", "PARTNAME", "PARTUUID",
		"NAME", "PHYS", "UNIQ", "PROP", "EV", "KEY", "REL", "ABS", "MSC", "LED", "SND", "FF", "SW":
		return true
	}
	family, _, _ := strings.Cut(key, "_")
	return slices.Contains([]string{"PCI", "HID", "OF", "MMC", "SDIO", "DVB", "POWER", "RFKILL", "NVME"}, family)
}

func (t *Term) readsFiles() bool { return t.source >= property }

// anyValue reports whether accept is true of one of the term's values, nearest first.
func (t *Term) anyValue(reader *sysfs.Reader, e *sysfs.Entry, accept func(string) bool) bool {
	for ; e != nil; e = e.Parent {
		var value string
		var present bool
		switch t.source {
		case subsystem:
			value = e.Subsystem
		case kernel:
			value = strings.ReplaceAll(e.Name(), "!", "/")
		case driver:
			value = e.Driver
		case devpath:
			value = e.Path
		case property:
			value, present = reader.Property(e, t.name)
		case attribute:
			value, present = reader.Attr(e, t.name)
		case place:
			value = reader.Place(e).Port
		case tag, symlink:
			if t.anyListed(reader.Record(e), accept) {
				return true
			}
		}
		if (present || value != "") && accept(value) {
			return true
		}
		if !t.parents {
			break
		}
	}
	return false
}

func (t *Term) anyListed(record *sysfs.Record, accept func(string) bool) bool {
	switch {
	case record == nil:
		return false
	case t.source == tag:
		return slices.ContainsFunc(record.Tags, accept)
	}
	return slices.ContainsFunc(record.Links, func(link string) bool { return accept(strings.TrimPrefix(link, "/dev/")) })
}

func (t *Term) holds(reader *sysfs.Reader, e *sysfs.Entry) bool {
	present := false
	equal := t.anyValue(reader, e, func(value string) bool { present = true; return t.pattern.matches(value) })
	switch {
	case present:
	case t.database && !reader.HasDatabase():
		return false // Unknown is not unset: != must not match everything.
	case t.source == property:
		equal = t.pattern.matches("")
	default:
		equal = slices.Contains(t.pattern.globs, "")
	}
	return equal != t.negated
}

// Parent returns the nearest ancestor for which the term holds, if its key has a form that looks at ancestors.
func (t *Term) Parent(reader *sysfs.Reader, e *sysfs.Entry) *sysfs.Entry {
	if t.parents || t.negated || t.ParentKey() == "" {
		return nil
	}
	return e.Parent.Nearest(func(at *sysfs.Entry) bool { return t.anyValue(reader, at, t.pattern.matches) })
}

// ParentKey returns the form of the term's key that looks at ancestors, or "".
func (t *Term) ParentKey() string {
	switch t.source {
	case subsystem:
		return "SUBSYSTEMS"
	case kernel:
		return "KERNELS"
	case driver:
		return "DRIVERS"
	case tag:
		return "TAGS"
	case attribute:
		return "ATTRS{" + t.name + "}"
	}
	return ""
}

// Actual returns the value that made the term fail. Its likeness to what the term wants is 0 if there is
// no value, and else from 1.
func (t *Term) Actual(reader *sysfs.Reader, e *sysfs.Entry) (actual string, likeness int) {
	t.anyValue(reader, e, func(value string) bool {
		if t.negated {
			actual, likeness = value, 1
			return t.pattern.matches(value)
		}
		for _, glob := range t.pattern.globs {
			if score := 1 + resemblance(glob, value); score > likeness {
				actual, likeness = value, score
			}
		}
		return t.source == attribute // Stop at the nearest attribute: further up are the ids of hubs.
	})
	return actual, likeness
}

// resemblance counts the characters that a and b start and end with, whatever their case.
func resemblance(a, b string) int {
	const most, caseBit = 16, 0x20
	shorter := min(len(a), len(b), most)
	start, end := 0, 0
	for start < shorter && a[start]|caseBit == b[start]|caseBit {
		start++
	}
	for start+end < shorter && a[len(a)-1-end]|caseBit == b[len(b)-1-end]|caseBit {
		end++
	}
	return start + end
}
