package udev

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/petiole/petiole/internal/discovery/host/sysfs"
)

// isInterface is true of what a program reaches through a socket. The children of hci0, such as hci0:1, are connections.
func isInterface(e *sysfs.Entry) bool {
	return e.Subsystem == "net" || e.Subsystem == "bluetooth" && !strings.Contains(e.Name(), ":")
}

// within returns the entries at or below top that are as wanted, in order, but not those of other units.
func within(top *sysfs.Entry, wanted func(*sysfs.Entry) bool) (found []*sysfs.Entry) {
	top.Walk(func(e *sysfs.Entry) bool {
		if e != top && unitOf(e) == e {
			return false
		}
		if wanted(e) {
			found = append(found, e)
		}
		return true
	})
	slices.SortFunc(found, byPath)
	return found
}

// interfaces returns the ones at or below top: those that match, or else all.
func (s *search) interfaces(top *sysfs.Entry) []*sysfs.Entry {
	all := within(top, isInterface)
	if slices.ContainsFunc(all, s.matched) {
		return slices.DeleteFunc(all, func(e *sysfs.Entry) bool { return !s.matched(e) })
	}
	return all
}

// unusable says why a pod cannot reach what the rules name through o, or returns "".
func (s *search) unusable(reader *sysfs.Reader, o *offer) string {
	top := o.top
	onlyRaw := len(o.files) == 1 && o.files[0].USB != nil
	wantsInterface := len(o.interfaces) > 0 && (s.matched(o.interfaces[0]) || s.matches[top] || !onlyRaw)
	switch {
	case len(o.device.Nodes) > 0 && !onlyRaw:
		return ""
	case wantsInterface:
		return show(o.interfaces[0].Name()) + " is a network interface, which a pod reaches only with hostNetwork: true; its name is in " +
			interfaceVariable
	case !onlyRaw:
		return show(top.Path) + " has no device file, so a pod gets only variables" + lackOfFile(reader, top)
	case s.matched(top):
		return ""
	}
	lenders := within(top, func(e *sysfs.Entry) bool { return s.matched(e) && e.Subsystem != "usb" })
	if len(lenders) == 0 {
		return ""
	}
	return fmt.Sprintf("%s has no device file, so a pod gets only the raw file of its USB unit, %s", show(lenders[0].Name()), top.DeviceFile)
}

// lackOfFile names the likely cause for a PCI function.
func lackOfFile(reader *sysfs.Reader, e *sysfs.Entry) string {
	switch {
	case e.Subsystem != "pci":
		return ""
	case e.Driver == "":
		return "; no driver is bound to it"
	case e.Driver == "vfio-pci":
		return "; set the discovery property vfioPassthrough"
	}
	// Some drivers do not put their device files below the function.
	driver := strings.TrimSuffix(strings.TrimSuffix(e.Driver, "_pci"), "-pci")
	for _, file := range reader.DevFiles() {
		if strings.TrimRight(path.Base(file), "0123456789") == driver {
			return "; its driver may have made " + show(file) + ", so match that"
		}
	}
	return ""
}
