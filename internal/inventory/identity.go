package inventory

import (
	"cmp"
	"slices"

	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/discovery"
)

// sighting is a device in a scan, with the record that it belongs to, if any.
type sighting struct {
	found discovery.Device
	known *Device
	twin  bool
	// replaced marks a held predecessor of another sighting.
	replaced bool
}

// seniority decides who stays when a limit is passed: holders first, then those already offered.
func (s sighting) seniority() int {
	switch {
	case s.known != nil && len(s.known.holds) > 0:
		return 0
	case s.known != nil && s.known.Present:
		return 1
	}
	return 2
}

func (s sighting) unchanged() bool {
	d := s.known
	return d != nil && d.Present && d.Verified && (d.twin || !s.twin) && d.Config.replaced.Has(d) == s.replaced &&
		sameDevice(&d.Found, &s.found)
}

func byID(a, b sighting) int { return cmp.Compare(a.found.ID, b.found.ID) }

// recognise pairs each found device with its record: by serial, or by port when the serial is
// missing or has ever been seen twice.
func (c *Config) recognise(devices []discovery.Device, afterEdit bool) []sighting {
	serials := map[string]int{}
	for _, found := range devices {
		serials[found.Identity.Serial]++
	}
	records := c.devices
	byIdentity := make(map[api.Identity]*Device, len(records))
	bySerial := map[string]*Device{}
	for _, d := range records {
		serial := d.Found.Identity.Serial
		byIdentity[d.Found.Identity] = d
		if d.twin || bySerial[serial] != nil {
			serials[serial] += 2
		}
		bySerial[serial] = d
	}

	sightings := make([]sighting, len(devices))
	for i, found := range devices {
		serial := found.Identity.Serial
		s := sighting{found: found, known: byIdentity[found.Identity], twin: serial != "" && serials[serial] > 1}
		if serial != "" && !s.twin {
			s.known = bySerial[serial]
		}
		sightings[i] = s
	}
	if afterEdit {
		slices.SortStableFunc(sightings, byID) // The outcome must not depend on the handler's order.
		pairAcrossEdit(sightings, records)
	}
	return sightings
}

// pairAcrossEdit keeps a device one device when new details give it an identity of another shape,
// as grouping does. Otherwise its holders would be stranded, and it would be granted again.
func pairAcrossEdit(sightings []sighting, records []*Device) {
	taken := map[*Device]bool{}
	for _, s := range sightings {
		taken[s.known] = true
	}
	byFile := map[string]*Device{}
	for _, d := range records {
		for _, file := range d.Found.Nodes {
			// An unverified record may be from before a reboot, when the device files had other numbers.
			free := d.Present && d.Verified && d.sharing == nil && !taken[d]
			if other := byFile[file.Path]; free && !file.Common && (other == nil || len(other.holds) == 0) {
				byFile[file.Path] = d
			}
		}
	}
	for i := range sightings {
		s := &sightings[i]
		if s.known != nil && s.known.Present || s.found.Shared {
			continue
		}
		var best *Device
		for _, file := range s.found.Nodes {
			if d := byFile[file.Path]; d != nil && !taken[d] && (best == nil || len(d.holds) > len(best.holds)) {
				best = d
			}
		}
		if best != nil && (s.known == nil || len(s.known.holds) == 0 && len(best.holds) > 0) {
			if s.known != nil {
				s.known.Found.Identity = api.Identity{} // Two records must not answer to one identity.
			}
			s.known, taken[best] = best, true
		}
	}
}

// newDigest names a newcomer with Akri's digest, or with a longer one if that is taken.
func (inv *Inventory) newDigest(c *Config, found discovery.Device, size int) string {
	for ; ; size++ {
		id := found.ID
		if size > api.DigestBytes {
			// Many sticks can pass through one port under one ID.
			id += "\x00" + found.Identity.Serial + "\x00" + found.Identity.Port
		}
		digest := api.Digest(id, inv.place(c, found), size)
		key := api.Key{Namespace: c.Key.Namespace, Name: api.InstanceName(c.Key.Name, digest)}
		if inv.instances[key] == nil && !slices.ContainsFunc(inv.backends, func(b Backend) bool { return b.NameIsTaken(c, digest) }) {
			return digest
		}
	}
}

// place is what a device's digest covers beside its ID.
func (inv *Inventory) place(c *Config, found discovery.Device) string {
	if found.Shared {
		return inv.labels[c.Spec.SharingScope]
	}
	return inv.options.Node
}

// Rename gives a longer digest to the device whose Instance name belongs to another device. It fails
// for a held device, whose holders know it by its name.
func (inv *Inventory) Rename(instance api.Key) bool {
	const maxDigestLength = 16
	old := inv.instances[instance]
	if old == nil || !old.Present || len(old.holds) > 0 || len(old.Digest) >= maxDigestLength {
		return false
	}
	inv.moveTo(old, inv.newDigest(old.Config, old.Found, len(old.Digest)/2+1))
	return true
}

// moveTo replaces an unheld device's record with one under another digest.
func (inv *Inventory) moveTo(old *Device, digest string) *Device {
	present, verified := old.Present, old.Verified
	inv.forget(old)
	d := inv.remember(old.Config, digest)
	d.Found, d.twin, d.left, d.Verified = old.Found, old.twin, old.left, verified
	d.Listings, d.ListedBy = old.Listings, old.ListedBy
	inv.share(d, d.Found)
	if d.sharing != nil {
		d.sharing.failedClaim, d.sharing.fencedClaim = old.sharing.failedClaim, old.sharing.fencedClaim
	}
	if present {
		inv.arrive(d, d.Found)
	}
	return d
}
