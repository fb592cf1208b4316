package sysfs

import (
	"cmp"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/petiole/petiole/pkg/api"
)

var (
	autoNumber = regexp.MustCompile(`\.\d+\.auto\b`)
	cardNumber = regexp.MustCompile(`C\d+`)
)

// Place recognises an entry whatever numbers the kernel gives it.
type Place struct {
	// Port is the physical socket, slot or bus address, and the Part within it.
	// A virtual device has its devpath, or a volume its serial.
	Port string
	// Vendor, Product and Serial are those of the unit, and may be empty.
	Vendor, Product, Serial string
	// Part tells apart the entries of the unit that has Serial. It is empty for the unit itself.
	Part string
}

// Identity returns what recognises the entry later.
func (p Place) Identity() api.Identity {
	if p.Serial == "" {
		return api.Identity{Port: p.Port}
	}
	return api.Identity{Port: p.Port, Serial: p.Vendor + ":" + p.Product + ":" + p.Serial + p.Part}
}

// Describe adds what is known of the unit to a device's properties.
func (p Place) Describe(properties map[string]string) {
	for name, value := range map[string]string{"DEVICE_VENDOR": p.Vendor, "DEVICE_PRODUCT": p.Product, "DEVICE_SERIAL": p.Serial} {
		if value != "" {
			properties[name] = value
		}
	}
}

func isBase(e *Entry) bool { return e.USB != nil || e.Subsystem == "pci" }

// Place returns where e is, and what it is part of.
func (r *Reader) Place(e *Entry) Place {
	var place Place
	base := e.Nearest(isBase)
	switch {
	case base == nil:
		place.Port = r.boardPort(e)
	case base.USB != nil:
		part := r.labels(base, e, "/")
		return Place{Port: r.socket(base) + part, Vendor: base.USB.Vendor, Product: base.USB.Product, Serial: base.USB.Serial, Part: part}
	default:
		place.Port = "pci-" + base.Name() + r.labels(base, e, "/")
		place.Vendor = tidy(strings.TrimPrefix(r.attr(base, "vendor"), "0x"))
		place.Product = tidy(strings.TrimPrefix(r.attr(base, "device"), "0x"))
	}
	if e.Nearest(isDrive) == nil {
		return place
	}
	for at := e; at != base && place.Serial == ""; at = at.Parent {
		place.Serial = tidy(cmp.Or(r.attr(at, "serial"), r.attr(at, "wwid"), r.volumeID(at)))
		if place.Serial != "" {
			place.Part = r.labels(at, e, "/")
		}
	}
	if e.Virtual() && place.Serial != "" {
		place.Port = "/devices/virtual/" + place.Serial + place.Part
	}
	return place
}

func isDrive(e *Entry) bool {
	return e.Subsystem == "block" || e.Subsystem == "nvme" || e.Type == "scsi_device"
}

// volumeID returns what tells apart the volumes of the device mapper and of software RAID.
func (r *Reader) volumeID(e *Entry) string {
	switch {
	case e.Subsystem != "block":
		return ""
	case strings.HasPrefix(e.Name(), "dm-"):
		return r.attr(e, "dm/uuid")
	case strings.HasPrefix(e.Name(), "md"):
		return r.attr(e, "md/uuid")
	}
	return ""
}

// StoredIdentity returns the identity that state files and Instances may have for e. In those, only USB and PCI
// have ports without the kernel's numbers, and outside USB only a real disk has a serial.
func (r *Reader) StoredIdentity(e *Entry) api.Identity {
	place := r.Place(e)
	if e.Nearest(isBase) == nil {
		place.Port = e.Path
	}
	isVolume := e.Nearest(func(at *Entry) bool { return r.volumeID(at) != "" }) != nil
	if e.Unit() == nil && (e.Subsystem != "block" || isVolume) {
		place.Serial = ""
	}
	return place.Identity()
}

// UnpairedIdentity is the identity of a part of a USB unit, with its socket named after the half that is in use.
func (r *Reader) UnpairedIdentity(e *Entry) api.Identity {
	place, unit := r.Place(e), e.Nearest(isBase)
	if hub := unit.Nearest(isRootHub); hub != nil && unit.USB != nil {
		_, chain, _ := strings.Cut(unit.Name(), "-")
		place.Port = r.socketOn(hub, chain) + place.Part
	}
	return place.Identity()
}

// Role names e among the device files of the device whose top entry is top. It has no slash.
func (r *Reader) Role(top, e *Entry) string {
	if base := top.Nearest(isBase); base != nil {
		return cmp.Or(strings.TrimPrefix(r.labels(base, e, "-"), "-"), base.Subsystem)
	}
	return stem(top) + r.labels(top, e, "-")
}

// labels spells the way down from above to e, with the separator before each step.
func (r *Reader) labels(above, e *Entry, separator string) string {
	way := ""
	for ; e != above && e != nil; e = e.Parent {
		if label := r.label(e); label != "" {
			way = separator + label + way
		}
	}
	return way
}

// label is an entry's name without the numbers that the kernel hands out in order of arrival.
func (r *Reader) label(e *Entry) string {
	name := e.Name()
	_, afterColon, _ := strings.Cut(name, ":")
	switch {
	case isRootHub(e):
		return "usb" + r.generation(e)
	case e.USB != nil:
		return "port" + name[strings.LastIndexAny(name, "-.")+1:]
	case e.Subsystem == "pci":
		return name
	case e.Type == "usb_interface", e.Type == "scsi_device":
		return afterColon
	case e.Type == "scsi_target":
		return ""
	case e.Subsystem == "sound" && cardNumber.MatchString(name):
		return cardNumber.ReplaceAllString(name, "")
	}
	if attribute := numberAttribute(e); attribute != "" {
		if number, err := strconv.Atoi(r.attr(e, attribute)); err == nil {
			return stem(e) + strconv.Itoa(number)
		}
	}
	return ranked(stem(e), e.rank())
}

func ranked(name string, rank int) string {
	if rank > 1 {
		return name + "." + strconv.Itoa(rank)
	}
	return name
}

// numberAttribute names the attribute in which a driver numbers the parts of one unit.
func numberAttribute(e *Entry) string {
	switch {
	case e.Subsystem == "usb-serial":
		return "port_number"
	case e.Subsystem == "video4linux":
		return "index"
	case e.Type == "partition":
		return "partition"
	case e.Type == "disk":
		return "nsid"
	}
	return ""
}

// Alike reports whether two entries are the same kind of part, such as two serial ports.
func Alike(a, b *Entry) bool { return a.Subsystem == b.Subsystem && stem(a) == stem(b) }

func stem(e *Entry) string {
	name := e.Name()
	switch {
	case e.Type == "partition":
		return "part"
	case e.Subsystem == "block":
		return "disk"
	case e.Subsystem == "usb-serial":
		return "port"
	case e.Subsystem == "net", e.Subsystem != "" && isDigit(name[0]):
		return e.Subsystem
	case strings.HasPrefix(name, "i2c"), strings.HasPrefix(name, "v4l"):
		return name[:3]
	}
	name, _, _ = strings.Cut(name, ":")
	betweenDigits := strings.FieldsFunc(name, func(r rune) bool { return '0' <= r && r <= '9' })
	return cmp.Or(strings.Trim(strings.Join(betweenDigits, ""), "-._"), "entry")
}

// rank numbers like siblings in the order of their names. An entry keeps its number, so that it never
// takes over the identity of a sibling that has just left.
func (e *Entry) rank() int {
	if e.ordinal != 0 || e.Parent == nil {
		return int(e.ordinal)
	}
	var unranked []*Entry
	taken, kind := map[int32]bool{}, stem(e)
	for _, sibling := range e.Parent.Children {
		if stem(sibling) != kind {
			continue
		}
		taken[sibling.ordinal] = true
		if sibling.ordinal == 0 {
			unranked = append(unranked, sibling)
		}
	}
	slices.SortFunc(unranked, func(a, b *Entry) int { return Compare(a.Path, b.Path) })
	next := int32(0)
	for _, sibling := range unranked {
		for taken[next] {
			next++
		}
		sibling.ordinal, taken[next] = next, true
	}
	return int(e.ordinal)
}
