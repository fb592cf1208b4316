// Package unit sorts a host's sysfs entries into physical units, as a person would count them.
package unit

import (
	"cmp"
	"slices"
	"strings"

	"github.com/petiole/petiole/internal/discovery/host/hostfs"
	"github.com/petiole/petiole/internal/discovery/host/sysfs"
	"github.com/petiole/petiole/pkg/api"
)

// The buses that are not subsystems of the kernel.
const (
	Virtual = "virtual"
	ONVIF   = "onvif"
	MDNS    = "mdns"
)

// Unit is one row of a scan. Its JSON form is a promise to scripts.
type Unit struct {
	Name string `json:"name"`
	Bus  string `json:"bus"`
	// IDs are vendor:product, or the type of an mDNS service.
	IDs string `json:"ids,omitempty"`
	// Serial may be a WWID, a camera's UUID, or a service's full name.
	Serial string `json:"serial,omitempty"`
	// Port is where it is attached, or its address.
	Port string `json:"port"`
	// Files has the main device file first.
	Files      []string `json:"files,omitempty"`
	Interfaces []string `json:"interfaces,omitempty"`
	// Configurations are those that have it, or a part of it, as a device.
	Configurations []api.Key `json:"configurations,omitempty"`
}

// Shared reports whether several nodes can see the same unit.
func (u Unit) Shared() bool { return u.Bus == ONVIF || u.Bus == MDNS }

// GoesBy reports whether word is what a row of a scan shows as the unit's ids, serial or port, or as ids:serial.
func (u Unit) GoesBy(word string) bool {
	return word != "" && (strings.EqualFold(word, u.IDs) || word == u.Serial || word == u.Port ||
		u.IDs != "" && u.Serial != "" && word == u.IDs+":"+u.Serial)
}

// Local is a Unit of this host.
type Local struct {
	Unit
	Top *sysfs.Entry
	// Entries are those of Files.
	Entries []*sysfs.Entry
	// Hidden marks what is virtual, or is only the way to other units.
	Hidden bool
}

// Host is one reading of a host's sysfs. It is not safe for concurrent use.
type Host struct {
	*sysfs.Reader
	Root hostfs.Root
	All  []*sysfs.Entry
}

// Read reads the host whose sys, dev and run/udev are in hostRoot.
func Read(hostRoot string) (*Host, error) {
	root, err := hostfs.NewRoot(hostRoot)
	if err != nil {
		return nil, err
	}
	index := sysfs.NewIndex(root)
	if _, err := index.Scan(); err != nil {
		return nil, err
	}
	all := index.All()
	slices.SortFunc(all, func(a, b *sysfs.Entry) int { return sysfs.Compare(a.Path, b.Path) })
	return &Host{Reader: index.Reader(), Root: root, All: all}, nil
}

// Value returns an attribute, or "" if there is none.
func (h *Host) Value(e *sysfs.Entry, name string) string {
	value, _ := h.Attr(e, name)
	return value
}

// Units returns every USB unit and PCI function, and whatever else has a device file or a real network interface.
func (h *Host) Units() []*Local {
	var units []*Local
	byTop := map[*sysfs.Entry]*Local{}
	for _, e := range h.All {
		isInterface := e.Subsystem == "net" && !IsVirtual(e)
		if e.DeviceFile == "" && e.Subsystem != "pci" && e.USB == nil && !isInterface {
			continue
		}
		top := h.Top(e)
		if byTop[top] == nil {
			byTop[top] = &Local{Top: top}
			units = append(units, byTop[top])
		}
		if u := byTop[top]; isInterface {
			u.Interfaces = append(u.Interfaces, e.Name())
		} else if e.DeviceFile != "" {
			u.Entries = append(u.Entries, e)
		}
	}
	for _, u := range units {
		slices.SortStableFunc(u.Entries, func(a, b *sysfs.Entry) int { return cmp.Compare(precedence(a), precedence(b)) })
		for _, e := range u.Entries {
			u.Files = append(u.Files, e.DeviceFile)
		}
		h.describe(u)
		u.Hidden = h.hidden(u)
	}
	return units
}

// Top returns the entry of the unit that e is part of.
func (h *Host) Top(e *sysfs.Entry) *sysfs.Entry {
	if top := cmp.Or(e.Unit(), h.controllerOf(e), e.Nearest(isOnABus)); top != nil {
		return top
	}
	if IsVirtual(e) && e.Type != "partition" && e.Parent != nil && e.Parent.DeviceFile != "" {
		return e // Such as a gamepad made through /dev/uhid.
	}
	top := e
	for top.Parent != nil && top.Parent.Subsystem != "" && top.Parent.Subsystem != "misc" {
		top = top.Parent
	}
	return top
}

// controllerOf finds the PCI function of an NVMe disk, which a kernel with multipath lists among the virtual devices.
func (h *Host) controllerOf(e *sysfs.Entry) *sysfs.Entry {
	group := e.Nearest(func(at *sysfs.Entry) bool { return at.Subsystem == "nvme-subsystem" })
	if group == nil || h.Value(group, "serial") == "" {
		return nil
	}
	for _, other := range h.All {
		if other.Subsystem == "nvme" && h.Value(other, "serial") == h.Value(group, "serial") {
			return other.Nearest(isOnABus)
		}
	}
	return nil
}

func isOnABus(e *sysfs.Entry) bool {
	switch e.Subsystem {
	case "pci", "platform", "amba", "pnp", "acpi", "serio", "mmc", "sdio", "spi", "vmbus", "xen":
		return true
	case "i2c": // An adapter, i2c-1, is a part of its controller. A chip on it is 1-0048.
		return !strings.HasPrefix(e.Name(), "i2c-") || strings.Contains(e.Name(), ":")
	}
	return e.Type == "scsi_device"
}

// IsVirtual reports whether the kernel lists e as having no hardware.
func IsVirtual(e *sysfs.Entry) bool { return strings.HasPrefix(e.Path, "/devices/virtual/") }

// precedence puts first the device file that a program most likely opens.
func precedence(e *sysfs.Entry) int {
	order := []string{"tty", "video4linux", "block", "renderD", "drm", "sound", "hidraw", "input"}
	rank := slices.IndexFunc(order, func(kind string) bool {
		return e.Subsystem == kind || e.Subsystem == "drm" && strings.HasPrefix(e.Name(), kind)
	})
	switch {
	case e.USB != nil:
		return len(order) + 1
	case rank < 0:
		return len(order)
	}
	return rank
}

func (h *Host) hidden(u *Local) bool {
	switch top := u.Top; {
	case top.USB != nil:
		return strings.HasPrefix(top.Name(), "usb") // A root hub.
	case top.Subsystem == "pci":
		return len(u.Files)+len(u.Interfaces) == 0 && h.isPlumbing(u)
	case u.Bus == Virtual, top.Subsystem == "acpi":
		return true
	}
	// The kernel makes serial ports in advance, whether or not a chip is there.
	return len(u.Entries) > 0 && !slices.ContainsFunc(u.Entries, func(e *sysfs.Entry) bool {
		return e.Subsystem != "tty" || h.Value(e, "type") != "0"
	})
}

// isPlumbing knows bridges, the controllers of other buses, and the many parts of a chipset.
func (h *Host) isPlumbing(u *Local) bool {
	class := h.class(u.Top)
	has := func(prefixes ...string) bool {
		return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(class, prefix) })
	}
	if u.Top.Driver == "vfio-pci" {
		return false
	}
	if has("06") || has("0100", "0101", "0104", "0106", "0107", "0805", "0c03") && u.Top.Driver != "" {
		return true
	}
	chipset := strings.HasPrefix(u.IDs, "8086:") || strings.HasPrefix(u.IDs, "1022:")
	return chipset && has("05", "07", "08", "0c", "10", "11", "13", "ff")
}

func (h *Host) class(function *sysfs.Entry) string {
	return strings.TrimPrefix(h.Value(function, "class"), "0x")
}
