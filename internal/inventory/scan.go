package inventory

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/petiole/petiole/internal/base/set"
	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/discovery"
)

// MaxRemembered bounds the absent, unheld devices whose names one Configuration keeps.
const MaxRemembered = 256

// scan is the outcome of a Configuration's discovery.
type scan struct {
	// done is set once the handler has given a list for the present details.
	done bool
	// afterEdit is set from an edit of the details to their first list.
	afterEdit bool
	// partial and silent mark a handler that has answered, but not for all of its devices.
	partial, silent bool
	failure         string
	// refusal is about devices that were found and are not offered.
	refusal  Fault
	misses   []string
	warnings []string
	// latest is kept only if its meaning can change: a limit leaves some of it out, a sharing scope may apply,
	// or the Instance of a predecessor may turn up.
	latest *discovery.Result
}

func (inv *Inventory) rescan(c *Config, fresh scan) {
	c.scan = fresh
	inv.pending.rescans.Add(c.Key)
}

// AskAgain has c's handler give a fresh list. The last one counts until then.
func (inv *Inventory) AskAgain(c *Config) {
	inv.pending.rescans.Add(c.Key)
	inv.pending.configs.Add(c.Key)
}

// SetPropertyFault says why a Configuration's discoveryProperties cannot be read, or with nil that they can.
func (inv *Inventory) SetPropertyFault(key api.Key, err error) {
	message := ""
	if err != nil {
		message = err.Error()
	}
	if c := inv.configs[key]; c != nil && c.propertyFault != message {
		c.propertyFault = message
		inv.pending.configs.Add(key)
	}
}

// Silent says that a handler is connected and has sent no list, which is how some say that there
// are no devices. It removes nothing.
func (inv *Inventory) Silent(key api.Key, explanation string) {
	if c := inv.configs[key]; c != nil && c.tracking() {
		c.scan.failure, c.scan.silent, c.scan.misses = "", true, []string{explanation}
		inv.pending.configs.Add(key)
	}
}

// Observe takes in a scan. A failed one removes nothing.
func (inv *Inventory) Observe(key api.Key, result discovery.Result) {
	c := inv.configs[key]
	if c == nil || !c.tracking() {
		return
	}
	inv.pending.configs.Add(key)
	if result.Err != nil {
		c.scan.failure = result.Err.Error()
		return
	}
	afterEdit := c.scan.afterEdit
	c.scan = scan{done: true, partial: result.Partial, misses: result.Misses, warnings: result.Warnings}
	sightings := c.recognise(inv.usable(c, result.Devices), afterEdit)
	for i, s := range sightings {
		if s.known == nil {
			sightings[i].known = inv.identify(c, s.found)
		}
	}
	sightings = inv.succeed(c, sightings)
	if slices.ContainsFunc(result.Devices, func(found discovery.Device) bool { return found.Shared || hasPredecessors(found) }) {
		c.scan.latest = &result
	}
	if limit := c.deviceLimit(); len(sightings) > limit {
		c.scan.latest = &result
		c.scan.refusal = Fault{api.ReasonLimitExceeded, fmt.Sprintf(
			"%d devices match and only %d are offered: a node takes %d devices and %d slots for one Configuration",
			len(sightings), limit, api.MaxDevices, api.MaxSlots)}
		slices.SortStableFunc(sightings, func(a, b sighting) int { return cmp.Or(cmp.Compare(a.seniority(), b.seniority()), byID(a, b)) })
		sightings = sightings[:limit]
	}

	seen := make(set.Of[*Device], len(sightings))
	for _, s := range sightings {
		seen.Add(s.known)
		if s.known != nil {
			s.known.listed()
		}
	}
	gone := goneFrom(result)
	for _, d := range c.Devices() {
		if !seen.Has(d) && (gone(d) || c.scan.refusal.Reason == api.ReasonLimitExceeded) {
			inv.depart(d)
		}
	}
	present := len(sightings)
	sightings = slices.DeleteFunc(sightings, sighting.unchanged)
	// Of two newcomers whose digests collide, the same one keeps Akri's name whatever the handler's order.
	slices.SortStableFunc(sightings, byID)
	for _, s := range sightings {
		d := s.known
		if d == nil {
			d = inv.remember(c, inv.newDigest(c, s.found, api.DigestBytes))
			d.listed()
		}
		if s.twin && !d.twin {
			d.twin, inv.pending.save = true, true
			inv.pending.links.Add(d.Key())
		}
		inv.arrive(d, s.found)
		inv.setReplaced(d, s.replaced)
	}
	inv.forgetOldest(c, present)
}

// goneFrom returns the test of whether a device that a list lacks is known to be away.
func goneFrom(result discovery.Result) func(*Device) bool {
	if !result.Partial {
		return func(*Device) bool { return true }
	}
	var local set.Of[api.Identity]
	var shared set.Of[string]
	add := func(found discovery.Device) {
		identity := cleaned(found).Identity
		local.Add(identity)
		shared.Add(cmp.Or(identity.Serial, identity.Port))
	}
	for _, identity := range result.Gone {
		add(discovery.Device{Identity: identity})
	}
	for _, found := range result.Devices { // One that is listed has left any other sharing scope.
		add(found)
	}
	return func(d *Device) bool {
		if d.sharing == nil {
			return local.Has(d.Found.Identity)
		}
		name, _ := unscoped(d.Found.Identity)
		return shared.Has(name)
	}
}

func (c *Config) deviceLimit() int { return min(api.MaxDevices, api.MaxSlots/max(1, c.Spec.Slots())) }

// reinterpret follows a change of sharing scope, or of capacity, which moves the limit on devices.
func (inv *Inventory) reinterpret(c *Config) {
	result := c.scan.latest
	if result == nil {
		result = &discovery.Result{Partial: c.scan.partial, Misses: c.scan.misses, Warnings: c.scan.warnings}
		for _, d := range c.Devices() {
			if d.Present && !c.replaced.Has(d) {
				result.Devices = append(result.Devices, d.Found)
			}
		}
		// Shared devices without a list are restored ones, and their scan is still to come.
		if len(result.Devices) <= c.deviceLimit() || slices.ContainsFunc(result.Devices, func(d discovery.Device) bool { return d.Shared }) {
			return
		}
	}
	before := c.scan
	inv.Observe(c.Key, *result)
	c.scan.done, c.scan.afterEdit, c.scan.failure = before.done, before.afterEdit, before.failure
}

// usable leaves out the devices that cannot be offered, and notes why.
func (inv *Inventory) usable(c *Config, devices []discovery.Device) []discovery.Device {
	kept := make([]discovery.Device, 0, len(devices))
	identities := make(map[api.Identity]bool, len(devices))
	held := c.heldIdentities()
	for _, found := range devices {
		found = cleaned(found)
		err := checkDevice(found)
		if err == nil && found.Shared {
			found.Identity, err = inv.scoped(c, found, held)
		}
		if identities[found.Identity] {
			continue
		}
		if err != nil {
			if c.scan.refusal.Reason == "" {
				c.scan.refusal = Fault{api.ReasonDiscoveryFailed, fmt.Sprintf("device %q is not offered: %v", found.ID, err)}
			}
			continue
		}
		identities[found.Identity] = true
		kept = append(kept, found)
	}
	return kept
}

// cleaned makes a device's text valid UTF-8, which is all that the state file and the kubelet can carry.
func cleaned(found discovery.Device) discovery.Device {
	found.ID = clean(found.ID)
	found.Identity = api.Identity{Serial: clean(found.Identity.Serial), Port: cmp.Or(clean(found.Identity.Port), found.ID)}
	found.Properties, found.Attributes = cleanedMap(found.Properties), cleanedMap(found.Attributes)
	return found
}

func clean(s string) string { return strings.ToValidUTF8(s, "\uFFFD") }

// cleanedMap leaves the handler's map as it is.
func cleanedMap(values map[string]string) map[string]string {
	for name, value := range values {
		if !utf8.ValidString(name) || !utf8.ValidString(value) {
			values = maps.Clone(values)
			delete(values, name)
			values[clean(name)] = clean(value)
		}
	}
	return values
}

func checkDevice(found discovery.Device) error {
	if found.ID == "" {
		return errors.New("it has no ID")
	}
	if err := api.ValidateProperties(found.Properties); err != nil {
		return fmt.Errorf("its properties: %w", err)
	}
	return nil
}

func (inv *Inventory) forgetOldest(c *Config, present int) {
	if len(c.devices)-present <= MaxRemembered {
		return
	}
	idle := slices.DeleteFunc(c.Devices(), func(d *Device) bool { return d.Present || len(d.holds) > 0 })
	slices.SortStableFunc(idle, func(a, b *Device) int { return a.left.Compare(b.left) })
	for _, d := range idle[:max(0, len(idle)-MaxRemembered)] {
		inv.forget(d)
	}
}
