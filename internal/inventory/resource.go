package inventory

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/deviceplugin"
)

// linger is how long an ID stays listed as Unhealthy before it is dropped. Dropping one while the
// kubelet allocates it crashes the kubelet, so this outlasts any Allocate.
const linger = 10 * time.Second

// ticket is an ID within a resource.
type ticket struct{ resource, id string }

// resource is what the kubelet is told under one name.
type resource struct {
	owner *config
	// pinned keeps a pooled resource registered while it has no IDs.
	pinned  bool
	entries map[string]*entry
	// owned counts the entries that are not lingering.
	owned int
	holds int
}

func (r *resource) inUse() bool { return r.pinned || r.owned > 0 }

type entry struct {
	// device is nil while the ID lingers.
	device  *device
	healthy bool
	dropAt  time.Time
}

type expiry struct {
	ticket
	at time.Time
}

// Resource is one resource's whole list.
type Resource struct {
	Name    string
	Devices []deviceplugin.Device
	Held    bool
	// Gone resources are to be unregistered.
	Gone bool
}

func (inv *Inventory) resourceFor(c *config, name string) *resource {
	r := inv.resources[name]
	if r == nil {
		r = &resource{entries: map[string]*entry{}}
		inv.resources[name] = r
		inv.budget.charge(name)
		inv.dirty.resources.add(name)
	}
	r.owner = c
	return r
}

// ownResource returns the name of d's per-device resource, or "" if it has none.
func (inv *Inventory) ownResource(d *device) string {
	if d.unnamed {
		return ""
	}
	return inv.ownName(d)
}

// ownName is ownResource, whatever the budget.
func (inv *Inventory) ownName(d *device) string {
	c := d.config
	if c.resource == "" || c.spec == nil || c.spec.PerDeviceResources != nil && !*c.spec.PerDeviceResources {
		return ""
	}
	name := api.DeviceResource(c.resource, d.digest)
	if inv.occupant(c, name) != nil {
		return ""
	}
	return name
}

// offeredIn returns the resources through which d can be granted now.
func (inv *Inventory) offeredIn(d *device) []string {
	if !d.offered() {
		return nil
	}
	if own := inv.ownResource(d); own != "" {
		return []string{d.config.resource, own}
	}
	return []string{d.config.resource}
}

// refresh derives the IDs of d, and of the devices whose room has changed with it.
func (inv *Inventory) refresh(d *device) {
	inv.deriveIDs(d)
	for len(inv.dirty.rivals) > 0 {
		rivals := sortedDevices(inv.dirty.rivals)
		inv.dirty.rivals = nil
		for _, rival := range rivals {
			inv.deriveIDs(rival)
		}
	}
}

// deriveIDs keeps held IDs healthy. Beside them, each resource has as many healthy IDs as the device has free slots.
func (inv *Inventory) deriveIDs(d *device) {
	inv.fundOwn(d)
	offeredIn := inv.offeredIn(d)
	inv.adoptStrays(d, offeredIn)
	want := make(map[ticket]bool, len(d.listed))
	for held := range d.holds {
		want[held] = true
	}
	count := inv.idsFor(d, len(offeredIn))
	for _, name := range offeredIn {
		free := inv.freeSlots(d)
		for i := range count {
			if t := (ticket{name, api.SlotID(d.instance, i)}); d.holds[t] == nil {
				want[t] = free > 0
				free--
			}
		}
	}
	for _, t := range d.listed {
		if _, kept := want[t]; !kept {
			inv.retire(t)
		}
	}
	inv.budget.ids += len(want) - len(d.listed)
	inv.budget.stirred = inv.budget.stirred || len(want) < len(d.listed)
	d.listed = slices.AppendSeq(d.listed[:0], maps.Keys(want))
	for t, healthy := range want {
		inv.list(d, t, healthy)
	}
	inv.touchInstance(d)
	inv.touchSpecs(d)
	inv.dirty.configs.add(d.config.key)
	inv.dirty.save = true
}

func (inv *Inventory) list(d *device, t ticket, healthy bool) {
	r := inv.resourceFor(d.config, t.resource)
	old := r.entries[t.id]
	if old != nil && old.device == d && old.healthy == healthy {
		return
	}
	if old == nil || old.device == nil {
		r.owned++
	}
	if old == nil || old.healthy != healthy {
		inv.dirty.resources.add(t.resource)
	}
	r.entries[t.id] = &entry{device: d, healthy: healthy}
}

// retire turns an ID Unhealthy now, and has it dropped later.
func (inv *Inventory) retire(t ticket) {
	r := inv.resources[t.resource]
	r.owned--
	inv.dirty.resources.add(t.resource)
	if len(r.entries)-r.owned > api.MaxSlots {
		delete(r.entries, t.id) // A list past the kubelet's size limit would end the stream.
		return
	}
	dropAt := inv.options.Now().Add(linger)
	r.entries[t.id] = &entry{dropAt: dropAt}
	inv.lingering = append(inv.lingering, expiry{t, dropAt})
}

// NextExpiry returns when Expire next has work.
func (inv *Inventory) NextExpiry() (time.Time, bool) {
	if len(inv.lingering) == 0 {
		return time.Time{}, false
	}
	return inv.lingering[0].at, true
}

// Expire drops the IDs that have lingered long enough.
func (inv *Inventory) Expire() {
	now := inv.options.Now()
	for len(inv.lingering) > 0 && !inv.lingering[0].at.After(now) {
		t := inv.lingering[0].ticket
		inv.lingering = inv.lingering[1:]
		if e := inv.entry(t); e != nil && e.device == nil && !e.dropAt.After(now) {
			delete(inv.resources[t.resource].entries, t.id)
			inv.dirty.resources.add(t.resource)
		}
	}
	if len(inv.lingering) == 0 {
		inv.lingering = nil
	}
}

func (inv *Inventory) entry(t ticket) *entry {
	if r := inv.resources[t.resource]; r != nil {
		return r.entries[t.id]
	}
	return nil
}

// deviceOf returns the device that an ID stands for, or nil.
func (inv *Inventory) deviceOf(t ticket) *device {
	if e := inv.entry(t); e != nil {
		return e.device
	}
	return nil
}

// Uses reports whether a device, a holder or a Configuration has a resource name, or may turn out to.
func (inv *Inventory) Uses(name string) bool {
	return !inv.synced || inv.resources[name] != nil || slices.ContainsFunc(slices.Collect(maps.Keys(inv.contenders[name])),
		func(c *config) bool { return c.wanted[0] == name && (c.selected || c.spec == nil) })
}

func (inv *Inventory) publish(name string) Resource {
	r := inv.resources[name]
	if r == nil || !r.pinned && len(r.entries) == 0 {
		if r != nil {
			inv.budget.bury(name, inv.options.Now())
		}
		delete(inv.resources, name)
		return Resource{Name: name, Gone: true}
	}
	devices := make([]deviceplugin.Device, 0, len(r.entries))
	for id, e := range r.entries {
		devices = append(devices, deviceplugin.Device{ID: id, Healthy: e.healthy})
	}
	slices.SortFunc(devices, func(a, b deviceplugin.Device) int { return cmp.Compare(a.ID, b.ID) })
	return Resource{Name: name, Devices: devices, Held: r.holds > 0}
}
