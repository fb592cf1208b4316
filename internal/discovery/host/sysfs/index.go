package sysfs

import (
	"cmp"
	"errors"
	"os"
	"path"
	"slices"
	"strings"
	"syscall"
	"unique"

	"github.com/petiole/petiole/internal/discovery/host/hostfs"
)

const (
	// DatabasePath is where udevd keeps its records.
	DatabasePath = "/run/udev/data"

	devices = "/devices"
	// The kernel gives at most a page for an attribute; udev's records have no limit.
	maxAttributeBytes = 4 << 10
	maxRecordBytes    = 32 << 10
)

// Index is the tree of a host's devices.
type Index struct {
	root    hostfs.Root
	buffer  []byte
	top     Entry // Its children are the entries without a parent.
	paths   map[string]*Entry
	records map[string]*Entry
	serials map[USB][]*Entry
	version uint64

	// These are for the update in progress.
	changes  Changes
	suspects []string
	failure  error
}

// Changes is what an update found.
type Changes struct {
	Added, Removed []*Entry
	// Touched has each entry that is present and may read differently now, once.
	Touched []*Entry
}

// NewIndex returns an empty Index. Scan fills it.
func NewIndex(root hostfs.Root) *Index {
	return &Index{
		root: root, buffer: make([]byte, maxRecordBytes),
		paths: map[string]*Entry{}, records: map[string]*Entry{}, serials: map[USB][]*Entry{},
	}
}

// All returns every entry, parents first.
func (x *Index) All() []*Entry {
	all := make([]*Entry, 0, len(x.paths))
	for _, child := range x.top.Children {
		child.Walk(func(e *Entry) bool { all = append(all, e); return true })
	}
	return all
}

// Twinned reports whether another present unit has the same ids and serial number.
func (x *Index) Twinned(unit *Entry) bool { return len(x.serials[*unit.USB]) > 1 }

func (x *Index) local(devpath string) string { return x.root.Local("/sys" + devpath) }

// fail notes an error that says nothing about the device, so that it is not taken for absence.
func (x *Index) fail(err error) { x.failure = cmp.Or(x.failure, err) }

func exhausted(err error) bool {
	return errors.Is(err, syscall.EMFILE) || errors.Is(err, syscall.ENFILE) || errors.Is(err, syscall.ENOMEM)
}

// vanished includes what sysfs answers while it takes a directory down.
func vanished(err error) bool { return hostfs.Absent(err) || errors.Is(err, syscall.ENODEV) }

// link returns the target of a link, or "" if there is no link.
func (x *Index) link(local string) string {
	target, err := os.Readlink(local)
	if err != nil && !vanished(err) && !errors.Is(err, syscall.EINVAL) {
		x.fail(err)
	}
	return target
}

func (x *Index) file(local string, limit int) (string, error) {
	content, err := hostfs.Read(local, x.buffer[:limit])
	if exhausted(err) {
		x.fail(err)
	}
	return string(content), err
}

// load reads the entry at devpath, or returns nil if no device is there. The kernel removes the uevent
// file before it announces a removal, and the directory only after.
func (x *Index) load(devpath string) *Entry {
	dir := x.local(devpath)
	uevent, err := x.file(dir+"/uevent", maxAttributeBytes)
	if vanished(err) {
		return nil
	}
	e := &Entry{Path: devpath}
	if target := x.link(dir + "/subsystem"); target != "" {
		e.Subsystem = intern(path.Base(target))
	}
	if known := x.paths[devpath]; err != nil && known != nil {
		return known // Some drivers fail this read while their device sleeps.
	}
	value := func(key string) string { v, _ := field(uevent, key); return v }
	e.Driver, e.Type, e.DeviceFile = intern(value("DRIVER")), intern(value("DEVTYPE")), devPath(value("DEVNAME"))
	switch major, ifindex := value("MAJOR"), value("IFINDEX"); {
	case major != "" && e.Subsystem == "block":
		e.record = "b" + major + ":" + value("MINOR")
	case major != "":
		e.record = "c" + major + ":" + value("MINOR")
	case ifindex != "":
		e.record = "n" + ifindex
	case e.Subsystem != "":
		e.record = "+" + e.Subsystem + ":" + e.Name()
	}
	if e.Subsystem == "usb" && e.Type == "usb_device" {
		e.USB = x.loadUSB(dir)
	}
	return e
}

func (x *Index) loadUSB(dir string) *USB {
	attribute := func(name string) string { v, _ := x.file(dir+"/"+name, maxAttributeBytes); return tidy(v) }
	usb := &USB{Vendor: attribute("idVendor"), Product: attribute("idProduct")}
	// Reading a string waits for the unit's lock, which a hub holds while a broken device enumerates.
	if attribute("bDeviceClass") != hubClass {
		usb.Serial = attribute("serial")
	}
	return usb
}

func intern(s string) string { return unique.Make(s).Value() }

// put updates one entry from the disk. Its ancestors must be up to date already.
func (x *Index) put(devpath string) (e *Entry, changed bool) {
	known, loaded := x.paths[devpath], x.load(devpath)
	if x.failure != nil {
		return known, false
	}
	parent := x.ancestor(devpath)
	if known != nil && loaded != nil && known.Parent == parent && known.same(loaded) {
		changed = known.Driver != loaded.Driver
		known.Driver = loaded.Driver
		return known, changed
	}
	if known != nil {
		x.remove(known)
	}
	if loaded == nil {
		return nil, known != nil
	}
	if loaded == known {
		loaded = &Entry{Path: devpath, Subsystem: known.Subsystem}
	}
	x.insert(loaded, parent)
	return loaded, true
}

// same tells a device that has changed from another that has taken its place.
func (e *Entry) same(other *Entry) bool {
	return e.Subsystem == other.Subsystem && e.Type == other.Type && e.DeviceFile == other.DeviceFile && e.record == other.record &&
		(e.USB == nil || *e.USB == *other.USB)
}

func (x *Index) ancestor(devpath string) *Entry {
	for dir := parentOf(devpath); len(dir) > len(devices); dir = parentOf(dir) {
		if e := x.paths[dir]; e != nil {
			return e
		}
	}
	return nil
}

func parentOf(devpath string) string { return devpath[:max(strings.LastIndexByte(devpath, '/'), 0)] }

func (x *Index) insert(e, parent *Entry) {
	above := cmp.Or(parent, &x.top)
	e.Parent = parent
	above.Children = append(above.Children, e)
	x.paths[e.Path] = e
	if e.record != "" {
		if former := x.records[e.record]; former != nil {
			x.suspects = append(x.suspects, former.Path) // Another device has its number now, so it has probably left.
		}
		x.records[e.record] = e
	}
	if e.USB != nil && e.USB.Serial != "" {
		x.touchTwins(e)
		x.serials[*e.USB] = append(x.serials[*e.USB], e)
	}
	x.changes.Added = append(x.changes.Added, e)
	x.touch(e)
}

func (x *Index) remove(e *Entry) {
	for len(e.Children) > 0 {
		x.remove(e.Children[len(e.Children)-1])
	}
	above := cmp.Or(e.Parent, &x.top)
	at := slices.Index(above.Children, e)
	above.Children = slices.Delete(above.Children, at, at+1)
	e.gone = true
	delete(x.paths, e.Path)
	if x.records[e.record] == e {
		delete(x.records, e.record)
	}
	if e.USB != nil && e.USB.Serial != "" {
		x.serials[*e.USB] = slices.DeleteFunc(x.serials[*e.USB], func(twin *Entry) bool { return twin == e })
		if len(x.serials[*e.USB]) == 0 {
			delete(x.serials, *e.USB)
		}
		x.touchTwins(e)
	}
	x.changes.Removed = append(x.changes.Removed, e)
}

// touchTwins touches a unit that gains its first twin, or loses its last.
func (x *Index) touchTwins(e *Entry) {
	if others := x.serials[*e.USB]; len(others) == 1 {
		x.touch(others[0])
	}
}

func (x *Index) touch(top *Entry) {
	top.Walk(func(e *Entry) bool {
		if e.Version == x.version {
			return false
		}
		e.Version = x.version
		x.changes.Touched = append(x.changes.Touched, e)
		return true
	})
}
