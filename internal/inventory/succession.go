package inventory

import (
	"slices"

	"github.com/petiole/petiole/internal/base/set"
	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/discovery"
)

func hasPredecessors(found discovery.Device) bool { return len(found.Predecessors) > 0 }

// succession finds the records of devices that others have replaced.
type succession struct {
	*Inventory
	config     *Config
	byIdentity map[api.Identity]*Device
	bySerial   map[string]*Device
	taken      set.Of[*Device]
}

// succeed lets each device take over the record of a predecessor, with its name and holders. It returns the sightings
// with one more for each other predecessor that is held, and forgets the rest.
func (inv *Inventory) succeed(c *Config, sightings []sighting) []sighting {
	if !slices.ContainsFunc(sightings, func(s sighting) bool { return hasPredecessors(s.found) }) {
		return sightings
	}
	u := succession{Inventory: inv, config: c, byIdentity: map[api.Identity]*Device{}, bySerial: map[string]*Device{}}
	for _, d := range c.devices {
		u.byIdentity[d.Found.Identity] = d
		if serial := d.Found.Identity.Serial; serial != "" && !d.twin {
			u.bySerial[serial] = d
		}
	}
	for _, s := range sightings {
		u.taken.Add(s.known)
	}
	var replaced []sighting
	for i := range sightings {
		replaced = append(replaced, u.inherit(&sightings[i])...)
	}
	for _, s := range replaced {
		if len(s.known.holds) > 0 {
			s.found = stillWhole(s, sightings)
			sightings = append(sightings, s)
		} else {
			inv.forget(s.known)
		}
	}
	return sightings
}

// stillWhole returns what the holder of a replaced device keeps. A USB unit falls apart into its serial ports when
// a program detaches the driver of its other parts, and its holder must not lose those ports.
func stillWhole(s sighting, sightings []sighting) discovery.Device {
	was := s.known.Found
	if was.Attachment == "" || was.Attachment != s.found.Attachment {
		return s.found
	}
	was.Nodes = slices.DeleteFunc(slices.Clone(was.Nodes), func(file discovery.Node) bool {
		return !hasFiles(s.found, file) && !slices.ContainsFunc(sightings, func(port sighting) bool {
			return port.found.Attachment == was.Attachment && hasFiles(port.found, file)
		})
	})
	if len(was.Nodes) <= len(s.found.Nodes) {
		return s.found
	}
	return was
}

// inherit chooses the record of s, and returns the predecessors that are left over.
func (u *succession) inherit(s *sighting) (replaced []sighting) {
	for _, found := range s.found.Predecessors {
		found = cleaned(found)
		if d := u.recordOf(found, s.twin); d != nil {
			u.taken.Add(d)
			replaced = append(replaced, sighting{found: found, known: d, replaced: true})
		}
	}
	if d := s.known; d != nil && d.Present && d.Verified {
		return replaced // It is on offer under its name already.
	}
	// A holder's name comes first, since its workload may ask for it again.
	fits := func(other sighting) bool {
		return !u.config.replaced.Has(other.known) && hasFiles(s.found, other.found.Nodes...)
	}
	heir := slices.IndexFunc(replaced, func(other sighting) bool { return fits(other) && len(other.known.holds) > 0 })
	if heir < 0 {
		heir = slices.IndexFunc(replaced, fits)
	}
	if heir >= 0 && (s.known == nil || len(s.known.holds) == 0) {
		former := s.known
		s.known = replaced[heir].known
		replaced = slices.Delete(replaced, heir, heir+1)
		if former != nil {
			replaced = append(replaced, sighting{known: former})
		}
	}
	if s.known != nil {
		s.known.keepCurrent(s.found)
	}
	return replaced
}

func (u *succession) recordOf(found discovery.Device, twin bool) *Device {
	d := u.byIdentity[found.Identity]
	if d == nil && !twin {
		d = u.bySerial[found.Identity.Serial]
	}
	if d == nil {
		d = u.identify(u.config, found)
	}
	if u.taken.Has(d) {
		return nil
	}
	return d
}

// hasFiles reports whether the links to these device files would lead to them in found too.
func hasFiles(found discovery.Device, files ...discovery.Node) bool {
	return !slices.ContainsFunc(files, func(file discovery.Node) bool {
		return !slices.ContainsFunc(found.Nodes, func(own discovery.Node) bool { return own.Role == file.Role && own.Path == file.Path })
	})
}

// keepCurrent keeps the holders of a part from counting as outdated when d becomes the whole of found.
func (d *Device) keepCurrent(found discovery.Device) {
	fingerprint := func(of discovery.Device) string { return (&Device{Found: of}).Fingerprint() }
	for _, h := range d.holds {
		hasPart := func(part discovery.Device) bool {
			return h.given == fingerprint(part) && hasFiles(found, part.Nodes...)
		}
		if slices.ContainsFunc(found.Predecessors, hasPart) {
			h.given = fingerprint(found)
		}
	}
}

// setReplaced marks a device that lasts only for its holders, or lifts the mark.
func (inv *Inventory) setReplaced(d *Device, replaced bool) {
	if d.Config.replaced.Has(d) == replaced {
		return
	}
	inv.touchRivals(d)
	if replaced {
		d.Config.replaced.Add(d)
	} else {
		delete(d.Config.replaced, d)
	}
	inv.touchRivals(d)
	inv.Refresh(d)
}

// kin returns the devices of d's own Configuration that are the same hardware, because one replaces the other.
func (d *Device) kin() (kin []*Device) {
	c := d.Config
	if len(c.replaced) == 0 {
		return nil
	}
	for _, other := range c.devices {
		if other != d && other.Present && (c.replaced.Has(d) || c.replaced.Has(other)) && overlaps(d.Found, other.Found) {
			kin = append(kin, other)
		}
	}
	return kin
}

// leavesToKin is true of a file that d's holder must not gain, since the holder of a replaced part has it alone.
func (d *Device) leavesToKin(file discovery.Node) bool {
	if d.Config.replaced.Has(d) || len(d.Config.replaced) == 0 || d.Config.Spec.Slots() > 1 || !isPhysical(file.Path) {
		return false
	}
	return slices.ContainsFunc(d.kin(), func(part *Device) bool {
		return slices.ContainsFunc(part.Found.Nodes, func(held discovery.Node) bool { return held.Path == file.Path })
	})
}

// overlaps is true of two devices with a device file in common, and of a USB unit's raw file and any part of that unit.
func overlaps(a, b discovery.Device) bool {
	// Only its path in sysfs shows the unit of a part without files, such as a CAN interface.
	if len(a.Nodes) == 0 && isBelow(a.ID, b.ID) || len(b.Nodes) == 0 && isBelow(b.ID, a.ID) {
		return true
	}
	hasRaw := func(file discovery.Node) bool { return file.Path == a.Attachment || file.Common }
	if a.Attachment != "" && a.Attachment == b.Attachment && slices.ContainsFunc(slices.Concat(a.Nodes, b.Nodes), hasRaw) {
		return true
	}
	return slices.ContainsFunc(a.Nodes, func(file discovery.Node) bool {
		return isPhysical(file.Path) && slices.ContainsFunc(b.Nodes, func(other discovery.Node) bool { return other.Path == file.Path })
	})
}
