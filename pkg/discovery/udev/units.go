package udev

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/petiole/petiole/internal/discovery/host/sysfs"
)

// maxUnitWarnings bounds each kind of warning about units.
const maxUnitWarnings = 3

// unitOf returns the physical unit that e is part of, or nil. Each disk on a controller is one, but all that is
// in a USB unit belongs to that.
func unitOf(e *sysfs.Entry) *sysfs.Entry {
	return e.Nearest(func(at *sysfs.Entry) bool {
		isUnit := at.Type == "scsi_device" || at.Subsystem == "mmc" || at.Subsystem == "platform" || isChip(at)
		return at.USB != nil || at.Subsystem == "pci" || isUnit && at.Unit() == nil
	})
}

// isChip is true of a device with files of its own on a board's SPI or I²C bus. One on a PCI card is part of that.
func isChip(e *sysfs.Entry) bool {
	isClient := e.Subsystem == "spi" || e.Subsystem == "i2c" && e.Parent != nil && e.Parent.Subsystem == "i2c"
	if !isClient || len(e.DeviceFiles()) == 0 {
		return false
	}
	controller := e.Nearest(func(at *sysfs.Entry) bool { return at.Subsystem == "platform" || at.Subsystem == "pci" })
	return controller != nil && controller.Subsystem == "platform"
}

// foldUnits keeps a unit from becoming several devices, of which a pod would get any. It warns where the rules insist.
func (s *search) foldUnits(groups []group) (folded []group, warnings []string) {
	byUnit := map[*sysfs.Entry][]group{}
	for _, g := range groups {
		if unit := unitOf(g.top); unit != nil {
			byUnit[unit] = append(byUnit[unit], g)
		}
	}
	folded = make([]group, 0, len(groups))
	for _, g := range groups {
		unit := unitOf(g.top)
		switch parts := byUnit[unit]; {
		case len(parts) < 2:
			folded = append(folded, g)
		case g.top == parts[0].top:
			devices, warning := s.fold(unit, parts)
			folded = append(folded, devices...)
			if warning != "" && len(warnings) < maxUnitWarnings {
				warnings = append(warnings, warning)
			}
		}
	}
	return folded, warnings
}

// fold returns the devices of a unit of which several parts match.
func (s *search) fold(unit *sysfs.Entry, parts []group) (devices []group, warning string) {
	parts = slices.SortedStableFunc(slices.Values(parts), func(a, b group) int { return cmp.Compare(a.precedence(), b.precedence()) })
	if !s.matched(unit) {
		// An interface without a device file stands for the raw one only if the rules give nothing better.
		devices = keepOnly(parts, func(g group) bool { return g.top != unit })
		return devices, splitWarning(devices)
	}
	if ports := keepOnly(parts, isSerialPort); (len(ports) > 1 || s.isLastPort(ports)) && s.isSerialAdapter(unit, parts) {
		if len(ports) > 1 && len(ports) < len(parts) {
			warning = fmt.Sprintf(`the unit of %s gives a device for each of its %d serial ports, and its other device files are left out; `+
				`add SUBSYSTEM=="tty" to say so, or set groupRecursive for one device`, ports[0].name(), len(ports))
		}
		return ports, warning
	}
	merged := group{top: unit, kind: whole, parts: parts, interfaces: s.interfaces(unit)}
	for _, part := range parts {
		// As in Akri, a USB interface that matches with its unit adds nothing.
		if part.top.Type != "usb_interface" {
			merged.files = append(merged.files, part.files...)
		}
	}
	slices.SortFunc(merged.files, byPath)
	if len(merged.files) == 0 || len(merged.files) == 1 && merged.files[0] == unit {
		merged.kind = single
	}
	return []group{merged}, ""
}

// keepOnly returns the wanted groups, with the others as their parts.
func keepOnly(groups []group, wanted func(group) bool) []group {
	kept := slices.DeleteFunc(slices.Clone(groups), func(g group) bool { return !wanted(g) })
	dropped := slices.DeleteFunc(slices.Clone(groups), wanted)
	for i := range kept {
		kept[i].parts = dropped
	}
	return kept
}

func isSerialPort(g group) bool { return g.top.Subsystem == "tty" }

// isLastPort is true of a port that is on offer by itself, while the driver of the unit's others is detached.
func (s *search) isLastPort(ports []group) bool {
	return len(ports) == 1 && s.offers[ports[0].top] != nil && len(s.offers[ports[0].top].parts) > 0
}

// isSerialAdapter tells a unit whose ports lead to different things from a modem or a debug probe, whose ports
// are ways into one.
func (s *search) isSerialAdapter(unit *sysfs.Entry, parts []group) bool {
	return len(s.interfaces(unit)) == 0 && !slices.ContainsFunc(parts, func(g group) bool {
		return g.top != unit && !isSerialPort(g) && g.top.Subsystem != "gpio" && len(g.files) > 0
	})
}

// splitWarning is empty if a unit's devices are alike, as serial ports are. A camera's video files only look so.
func splitWarning(devices []group) string {
	first := devices[0]
	other := slices.IndexFunc(devices[1:], func(g group) bool {
		return !sysfs.Alike(first.top, g.top) || g.top.Subsystem == "video4linux"
	})
	if other < 0 {
		return ""
	}
	return fmt.Sprintf("%s and %s are parts of one unit, which gives %d devices, and a pod may get any of them; "+
		"narrow the rule, or match the unit's ids alone for one device", first.name(), devices[1+other].name(), len(devices))
}

// precedence is that of the group's main device file.
func (g group) precedence() int {
	rank := lowestPrecedence
	for _, e := range g.files {
		rank = min(rank, precedence(e))
	}
	return rank
}

func (g group) name() string { return show(cmp.Or(g.top.DeviceFile, g.top.Path)) }
