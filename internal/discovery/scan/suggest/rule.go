package suggest

import (
	"fmt"
	"slices"
	"strings"

	"github.com/petiole/petiole/internal/base/text"
	"github.com/petiole/petiole/internal/discovery/host/sysfs"
	"github.com/petiole/petiole/internal/discovery/host/udevrule"
	"github.com/petiole/petiole/internal/discovery/scan/unit"
)

// builder narrows a udev rule until it matches only one entry.
type builder struct {
	*unit.Host
	entry *sysfs.Entry
	terms []string
	// others are the further entries that the terms match.
	others []*sysfs.Entry
}

func forEntry(host *unit.Host, e *sysfs.Entry) (Suggestion, error) {
	if e.USB != nil {
		if _, shifts := unit.ShifterOf(idsOf(e)); shifts {
			return forWholeUSB(host, e), nil
		}
	}
	suggestion := Suggestion{Handler: "udev", Variable: "UDEV_DEVNODE", HasFile: true}
	if e.Subsystem == "tty" && e.Unit() != nil {
		suggestion.ContainerPath = e.DeviceFile
	}
	if e.Subsystem == "sound" && e.Parent != nil && e.Parent.Subsystem == "sound" {
		e = e.Parent
		suggestion.Notes = append(suggestion.Notes, "a program needs the whole sound card, so all of its device files are included")
	}
	b := &builder{Host: host, entry: e, others: slices.DeleteFunc(slices.Clone(host.All), func(other *sysfs.Entry) bool {
		// A match below e without a device file, such as a connector of a GPU, stands for e.
		return other == e || other.DeviceFile == "" && other.Nearest(func(at *sysfs.Entry) bool { return at == e }) != nil
	})}
	if !b.add(term("SUBSYSTEM", e.Subsystem)) {
		return Suggestion{}, fmt.Errorf("no rule can match %s, which has no subsystem", e.Path)
	}
	switch {
	case e.Unit() != nil:
		b.onUSB(&suggestion)
	case unit.IsVirtual(e):
		b.virtual(&suggestion)
	default:
		b.onOtherBus(&suggestion)
	}
	if len(b.others) > 0 {
		var names []string
		for _, other := range b.others {
			names = append(names, nameOf(other))
		}
		suggestion.Notes = append(suggestion.Notes,
			"the rule also matches "+text.Some(names)+": only numbers that can change at the next boot tell them apart")
	}
	suggestion.Details = "udevRules:\n- '" + strings.ReplaceAll(strings.Join(b.terms, ", "), "'", "''") + "'\n"
	return suggestion, nil
}

func nameOf(e *sysfs.Entry) string {
	if e.DeviceFile != "" {
		return e.DeviceFile
	}
	return e.Name()
}

func (b *builder) onUSB(s *Suggestion) {
	top := b.entry.Unit()
	b.addKind()
	// Without these the rule would match all of the subsystem, which the note on others then says.
	b.addAttribute(top, "idVendor")
	b.addAttribute(top, "idProduct")
	serial := ""
	if top.USB.Serial != "" && b.addAttribute(top, "serial") {
		serial = b.Value(top, "serial")
	}
	// A disk is not its enclosure, and a wireless gamepad is not its receiver.
	if serial == "" || isFactorySerial(serial) || b.entry.Subsystem == "input" {
		if own := b.addIdentity(top); own != "" {
			serial = own
		}
	}
	b.refineParts(top)
	twinned := b.refine(glob("DEVPATH", b.socket(top)))
	// The root hub's product id is its version of USB. A controller numbers the ports of each apart.
	if hub := top.Nearest(isRootHub); hub != nil && hub != top {
		twinned = b.refine(term("ATTRS{idProduct}", hub.USB.Product)) || twinned
	}
	s.judge(serial, twinned)
}

func (b *builder) onOtherBus(s *Suggestion) {
	top := b.Top(b.entry)
	b.addKind()
	if identity := b.addIdentity(top); identity != "" {
		b.refineParts(top)
		twinned := b.refinePlace(top)
		s.judge(identity, twinned)
		return
	}
	s.Anonymous = true
	if top.Type == "scsi_device" {
		b.addAttribute(top, "type")
		b.addAttribute(top, "model")
	}
	switch function := top.Nearest(isFunction); {
	case top.Subsystem == "pci":
		b.addIDs(top)
	case isAddressed(top):
		b.add(glob(b.key(top, "KERNEL"), steadyName(top)))
		if function != nil {
			b.addIDs(function)
		}
	case function != nil:
		b.addIDs(function)
	default:
		b.add(glob("DEVPATH", steadyPath(nil, b.entry)))
	}
	if b.entry.Subsystem == "tty" && strings.Trim(b.Value(b.entry, "port"), "0x") != "" {
		b.addAttribute(b.entry, "port") // The I/O port of COM1 or COM2.
	}
	b.refineParts(top)
	twinned := b.refinePlace(top)
	if isAddressed(top) && top.Subsystem != "pci" {
		s.Notes = append(s.Notes, "it has no serial number, so the rule names its place on the board, which any node of this model has")
		return
	}
	s.judge("", twinned)
}

func (b *builder) virtual(s *Suggestion) {
	e := b.entry
	// These numbers never change, as in tty1 or hpet0.
	fixed := slices.Contains([]string{"misc", "mem", "tty", "vc", "cpuid", "msr"}, e.Subsystem)
	if fixed || family(e) == literal(e.Name()) {
		b.add(term("KERNEL", kernelName(e)))
		b.refine(term("DEVPATH", e.Path))
		return
	}
	b.addKind()
	if b.addIdentity(nil) != "" || b.addNearest(nil, "loop/backing_file", "dm/name", "name") != "" {
		b.refineParts(nil)
		return
	}
	// Whoever made it chose the number, and its likes are no substitute for it.
	b.terms = b.terms[:1]
	b.add(term("KERNEL", kernelName(e)))
	s.Notes = append(s.Notes, "it is virtual, and has nothing but its number to go by: the rule matches whatever has that number, on any node")
}

// addKind says which sort of the unit's parts is meant, even if no other is there yet.
func (b *builder) addKind() {
	e := b.entry
	if e.USB != nil || e.Subsystem == "pci" || e.DeviceFile == "" && e == b.Top(e) {
		return
	}
	b.add(glob("KERNEL", family(e)))
	if e.Subsystem != "block" {
		return
	}
	if !b.addAttribute(e, "partition") && e.Type != "" {
		b.add(term("ENV{DEVTYPE}", e.Type))
	}
}

// addIdentity adds what only this device has, and returns it. It looks from the entry up to top.
func (b *builder) addIdentity(top *sysfs.Entry) string {
	// An NVMe disk's WWID can change with the kernel's quirks, while SCSI volumes can share a serial number.
	names := []string{"cid", "serial", "wwid", "dm/uuid", "md/uuid", "uniq", "unique_id"}
	if b.entry.Nearest(func(at *sysfs.Entry) bool { return at.Type == "scsi_device" }) != nil {
		names = []string{"wwid", "serial"}
	}
	if identity := b.addNearest(top, names...); identity != "" {
		b.addNearest(top, "nsid")
		return identity
	}
	if b.entry.Subsystem != "block" || b.entry.Unit() != nil {
		return ""
	}
	for _, name := range []string{"ID_WWN", "ID_SERIAL_SHORT"} { // udev asks drives that tell sysfs nothing.
		if value, _ := b.Property(b.entry, name); value != "" && b.add(term("ENV{"+name+"}", value)) {
			return value
		}
	}
	return ""
}

// refineParts rules out the other parts of one unit.
func (b *builder) refineParts(top *sysfs.Entry) {
	e := b.entry
	for _, name := range []string{"bInterfaceNumber", "port_number", "index", "nsid", "wwid", "serial", "name", "capabilities/ev"} {
		if at := b.holder(top, name); at != nil {
			b.refineWithin(top, b.attribute(at, name))
		}
	}
	if e.Type != "" {
		b.refineWithin(top, term("ENV{DEVTYPE}", e.Type))
	}
	for _, other := range b.others {
		b.refine(`KERNEL!="` + family(other) + `"`) // As mmcblk0 from mmcblk0boot0.
	}
	if e.DeviceFile != "" {
		b.refine(glob("ENV{DEVNAME}", "?*"))
	}
	if top != nil && top != e && e.Nearest(func(at *sysfs.Entry) bool { return at == top }) != nil {
		b.refineWithin(top, glob("DEVPATH", "*"+steadyPath(top, e)))
	}
	if e.Subsystem == "tty" && b.Value(e, "line") != "" { // The firmware numbers a board's ports.
		b.refineWithin(top, b.attribute(e, "line"))
	}
}

// refinePlace rules out units that look the same, and reports whether there were any.
func (b *builder) refinePlace(top *sysfs.Entry) bool {
	before := len(b.terms)
	if function := top.Nearest(isFunction); function != nil {
		b.refine(term(b.key(function, "KERNEL"), function.Name()))
	}
	b.refine(glob("DEVPATH", steadyPath(nil, b.entry)))
	if place, _ := b.Property(b.entry, "ID_PATH"); place != "" { // Only udev knows a SATA port's own number.
		b.refine(term("ENV{ID_PATH}", place))
	}
	return len(b.terms) > before
}

// socket is a glob for the entry's path that has the unit's chain of ports, and no bus number.
func (b *builder) socket(top *sysfs.Entry) string {
	_, chain, _ := strings.Cut(top.Name(), "-")
	hub := top.Nearest(isRootHub)
	if hub == nil || hub == top || hub.Parent == nil {
		return steadyPath(nil, b.entry)
	}
	socket := steadyPath(nil, hub.Parent) + "/usb*-" + literal(chain)
	if b.entry != top {
		socket += ":*"
	}
	return socket
}

func (b *builder) addIDs(function *sysfs.Entry) {
	place := b.Place(function)
	b.add(term(b.key(function, "ATTR")+"{vendor}", place.Vendor))
	b.add(term(b.key(function, "ATTR")+"{device}", place.Product))
}

// key adds the S with which a term looks at ancestors.
func (b *builder) key(at *sysfs.Entry, key string) string {
	if at != b.entry {
		return key + "S"
	}
	return key
}

func (b *builder) attribute(at *sysfs.Entry, name string) string {
	return term(b.key(at, "ATTR")+"{"+name+"}", b.Value(at, name))
}

func (b *builder) addAttribute(at *sysfs.Entry, name string) bool {
	return b.Value(at, name) != "" && b.add(b.attribute(at, name))
}

// addNearest adds the first of the attributes that there is, and returns its value.
func (b *builder) addNearest(top *sysfs.Entry, names ...string) string {
	for _, name := range names {
		if at := b.holder(top, name); at != nil && b.addAttribute(at, name) {
			return b.Value(at, name)
		}
	}
	return ""
}

// holder returns the nearest entry up to top that has an attribute. A USB unit's own are dealt with apart.
func (b *builder) holder(top *sysfs.Entry, name string) *sysfs.Entry {
	for at := b.entry; at != nil && at.USB == nil; at = at.Parent {
		if b.Value(at, name) != "" {
			return at
		}
		if at == top {
			break
		}
	}
	return nil
}

// narrowed returns the others that a further term leaves. ok is false if it does not hold for the entry.
func (b *builder) narrowed(term string) (others []*sysfs.Entry, ok bool) {
	rule, err := udevrule.Parse(term)
	if err != nil || len(b.terms) == udevrule.MaxTerms || !rule.Matches(b.Reader, b.entry) {
		return nil, false
	}
	return slices.DeleteFunc(slices.Clone(b.others), func(other *sysfs.Entry) bool { return !rule.Matches(b.Reader, other) }), true
}

func (b *builder) add(term string) bool {
	others, ok := b.narrowed(term)
	if ok {
		b.terms, b.others = append(b.terms, term), others
	}
	return ok
}

// refine adds a term only if it rules out something.
func (b *builder) refine(term string) bool {
	others, ok := b.narrowed(term)
	return ok && len(others) < len(b.others) && b.add(term)
}

// refineWithin adds a term only if it rules out a part of the same unit. Between two units, a difference such as
// a driver's name for one says less than their places do.
func (b *builder) refineWithin(top *sysfs.Entry, term string) {
	others, ok := b.narrowed(term)
	if ok && slices.ContainsFunc(b.others, func(other *sysfs.Entry) bool {
		return (top == nil || b.Top(other) == top) && !slices.Contains(others, other)
	}) {
		b.add(term)
	}
}

func isFunction(e *sysfs.Entry) bool { return e.Subsystem == "pci" }

func isRootHub(e *sysfs.Entry) bool { return e.USB != nil && strings.HasPrefix(e.Name(), "usb") }
