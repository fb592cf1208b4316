package udev

import (
	"cmp"
	"math"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/petiole/petiole/internal/discovery/host/sysfs"
	"github.com/petiole/petiole/pkg/discovery"
)

const (
	maxDeviceFiles    = 256
	usbFilesDir       = "/dev/bus/usb/"
	interfaceVariable = "UDEV_INTERFACE"
	// lowestPrecedence is that of a part without a device file.
	lowestPrecedence = math.MaxInt
)

// offer is a device as reported, with what it was made from.
type offer struct {
	group
	device      discovery.Device
	main        *sysfs.Entry
	version     uint64
	absentFiles []string
}

func (q *query) newOffer(reader *sysfs.Reader, g group) *offer {
	place := reader.Place(g.top)
	o := &offer{group: g, version: g.version(), device: discovery.Device{
		ID:         g.top.Path,
		Identity:   place.Identity(),
		Properties: map[string]string{"UDEV_DEVPATH": g.top.Path},
	}}
	place.Describe(o.device.Properties)
	if q.describe {
		o.device.Attributes = reader.Attributes(g.top)
	}

	roles := make(map[*sysfs.Entry]string, len(g.files))
	for _, e := range g.files {
		roles[e] = reader.Role(g.top, e)
	}
	for _, part := range g.parts { // The holder of a part follows a link that is named after its role there.
		for _, e := range part.files {
			roles[e] = reader.Role(part.top, e)
		}
	}
	ordered := slices.SortedStableFunc(slices.Values(g.files), func(a, b *sysfs.Entry) int {
		return cmp.Or(cmp.Compare(precedence(a), precedence(b)), sysfs.Compare(roles[a], roles[b]))
	})
	for i, e := range ordered {
		group, mode, absent := reader.Access(e)
		if absent {
			o.absentFiles = append(o.absentFiles, e.DeviceFile)
		}
		if i == 0 {
			o.main, o.device.Attachment = e, reader.Attachment(e)
			o.set("DEVICE_GID", group)
		}
		o.setForFile("UDEV_DEVNODE", i, e.DeviceFile, i == 0)
		file := discovery.Node{Role: roles[e], Path: e.DeviceFile, StablePath: reader.StableLink(e), Permissions: q.permissions, Mode: mode}
		if bus, number, ok := busAddress(e.DeviceFile); ok {
			if name := "USB_RESOURCE_" + q.resourceSuffix; q.resourceSuffix != "" {
				o.setForFile(name, i, bus+":"+number, o.device.Properties[name] == "")
			}
			if q.busDir {
				file.Path, file.StablePath, file.Mode, file.Common = path.Dir(e.DeviceFile), "", "", true
			}
		}
		o.add(file)
	}
	q.addPCI(reader, g.top, o)
	for i, e := range g.interfaces {
		if i == 0 {
			o.set(interfaceVariable, show(e.Name()))
		}
		if len(g.interfaces) > 1 {
			o.set(interfaceVariable+"_"+strconv.Itoa(i), show(e.Name()))
		}
	}
	o.device.Predecessors = q.predecessors(reader, o)
	return o
}

// predecessors returns the devices under whose identities o, or a part of its unit, may be on record.
func (q *query) predecessors(reader *sysfs.Reader, o *offer) (devices []discovery.Device) {
	if stored := reader.StoredIdentity(o.top); stored != o.device.Identity {
		devices = append(devices, o.device)
		devices[0].Identity = stored
	}
	for _, g := range o.parts {
		part := q.newOffer(reader, g).device
		earlier := part.Predecessors
		part.Predecessors = nil
		devices = append(append(devices, part), earlier...)
	}
	return devices
}

// precedence puts first the device file that a program most likely opens.
func precedence(e *sysfs.Entry) int {
	order := [...]string{"tty", "video4linux", "block", "renderD", "drm", "sound", "hidraw", "input"}
	if e.USB != nil {
		return len(order) + 1
	}
	for rank, kind := range order {
		if e.Subsystem == kind || e.Subsystem == "drm" && strings.HasPrefix(e.Name(), kind) {
			return rank
		}
	}
	return len(order)
}

func busAddress(file string) (bus, number string, ok bool) {
	address, isUSB := strings.CutPrefix(file, usbFilesDir)
	bus, number, ok = strings.Cut(address, "/")
	return strings.TrimLeft(bus, "0"), strings.TrimLeft(number, "0"), isUSB && ok
}

func (q *query) addPCI(reader *sysfs.Reader, top *sysfs.Entry, o *offer) {
	function := top.Nearest(func(e *sysfs.Entry) bool { return e.Subsystem == "pci" })
	if function == nil || top.Unit() != nil {
		return
	}
	if q.resourceSuffix != "" {
		o.set("PCI_RESOURCE_"+q.resourceSuffix, function.Name())
	}
	if !q.vfio {
		return
	}
	if group := reader.Link(function, "iommu_group"); group != "" {
		o.add(discovery.Node{Role: "vfio-group", Path: "/dev/vfio/" + group, Permissions: "rwm"})
		o.add(discovery.Node{Role: "vfio", Path: "/dev/vfio/vfio", Permissions: "rwm", Common: true})
	}
}

func (o *offer) set(name, value string) {
	if value != "" {
		o.device.Properties[name] = value
	}
}

// setForFile follows Akri: a recursive group numbers its variables, and a single device file does not.
func (o *offer) setForFile(name string, index int, value string, first bool) {
	if o.kind != single {
		o.set(name+"_"+strconv.Itoa(index), value)
	}
	if o.kind != recursive && first {
		o.set(name, value)
	}
}

// add keeps paths and roles unique.
func (o *offer) add(file discovery.Node) {
	if slices.ContainsFunc(o.device.Nodes, func(other discovery.Node) bool { return other.Path == file.Path }) {
		return
	}
	if slices.ContainsFunc(o.device.Nodes, func(other discovery.Node) bool { return other.Role == file.Role }) {
		file.Role += "_" + strconv.Itoa(len(o.device.Nodes))
	}
	o.device.Nodes = append(o.device.Nodes, file)
}
