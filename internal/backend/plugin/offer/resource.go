package offer

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/petiole/petiole/internal/inventory"
	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/deviceplugin"
)

// Linger is how long an ID stays listed as Unhealthy before it is dropped. Dropping one while the
// kubelet allocates it crashes the kubelet, so this outlasts any Allocate.
const Linger = 10 * time.Second

// ticket is an ID within a resource.
type ticket struct{ resource, id string }

// resource is what the kubelet is told under one name.
type resource struct {
	owner *inventory.Config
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
	device  *inventory.Device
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

func (o *Offers) resourceFor(c *inventory.Config, name string) *resource {
	r := o.resources[name]
	if r == nil {
		r = &resource{entries: map[string]*entry{}}
		o.resources[name] = r
		o.budget.charge(name)
		o.pending.resources.Add(name)
	}
	r.owner = c
	return r
}

// ownResource returns the name of d's per-device resource, or "" if it has none.
func (o *Offers) ownResource(d *inventory.Device) string {
	if o.unnamed.Has(d) {
		return ""
	}
	return o.ownName(d)
}

// ownName is ownResource, whatever the budget.
func (o *Offers) ownName(d *inventory.Device) string {
	c := d.Config
	if o.names[c.Key].resource == "" || c.Spec == nil || c.Spec.UsesDRA() || c.Spec.PerDeviceResources != nil && !*c.Spec.PerDeviceResources {
		return ""
	}
	name := api.DeviceResource(o.names[c.Key].resource, d.Digest)
	if o.occupant(c, name) != nil {
		return ""
	}
	return name
}

// offeredIn returns the resources through which d can be granted now.
func (o *Offers) offeredIn(d *inventory.Device) []string {
	if !o.offered(d) {
		return nil
	}
	if own := o.ownResource(d); own != "" {
		return []string{o.names[d.Config.Key].resource, own}
	}
	return []string{o.names[d.Config.Key].resource}
}

// offered is true while new pods may be given d, if it has room.
func (o *Offers) offered(d *inventory.Device) bool {
	names := o.names[d.Config.Key]
	return d.Offerable() && !d.Config.Spec.UsesDRA() && names.resource != "" && !names.unfunded
}

// grantable is false while something other than its capacity keeps an offered device from new pods.
func (o *Offers) grantable(d *inventory.Device) bool {
	c := d.Config
	return o.inventory.InStep(d) && !o.HoldersUnknown(c) && !o.isMisnamed(d) &&
		!c.MayGoToOtherNamespaces(o.names[c.Key].resource)
}

// DeviceChanged is part of inventory.Backend.
func (o *Offers) DeviceChanged(d *inventory.Device) (resource string) {
	o.fundOwn(d)
	offeredIn := o.offeredIn(d)
	o.adoptStrays(d, offeredIn)
	o.pending.findHolders = o.pending.findHolders || o.isMisnamed(d)
	o.relist(d, o.wantedIDs(d, offeredIn))
	o.touchSpecs(d)
	return o.ownResource(d)
}

// DeviceForgotten is part of inventory.Backend.
func (o *Offers) DeviceForgotten(d *inventory.Device) { delete(o.unnamed, d) }

// wantedIDs returns d's IDs with their health. Held ones are healthy. Beside them, each resource has as many
// healthy IDs as the device has free slots.
func (o *Offers) wantedIDs(d *inventory.Device, offeredIn []string) map[ticket]bool {
	want := make(map[ticket]bool, len(o.listed[d]))
	for _, t := range ticketsOn(d) {
		want[t] = true
	}
	count := o.idsFor(d, len(offeredIn))
	for _, name := range offeredIn {
		free := 0
		if o.grantable(d) {
			free = o.inventory.Room(d)
		}
		for i := range count {
			if t := (ticket{name, api.SlotID(d.Name, i)}); !want[t] {
				want[t] = free > 0
				free--
			}
		}
	}
	return want
}

func (o *Offers) relist(d *inventory.Device, want map[ticket]bool) {
	before := o.listed[d]
	for _, t := range before {
		if _, kept := want[t]; !kept {
			o.retire(t)
		}
	}
	o.budget.ids += len(want) - len(before)
	o.budget.changed = o.budget.changed || len(want) < len(before)
	o.listed[d] = slices.AppendSeq(before[:0], maps.Keys(want))
	if len(want) == 0 {
		delete(o.listed, d)
	}
	for t, healthy := range want {
		o.list(d, t, healthy)
	}
}

func (o *Offers) list(d *inventory.Device, t ticket, healthy bool) {
	r := o.resourceFor(d.Config, t.resource)
	old := r.entries[t.id]
	if old != nil && old.device == d && old.healthy == healthy {
		return
	}
	if old == nil || old.device == nil {
		r.owned++
	}
	if old == nil || old.healthy != healthy {
		o.pending.resources.Add(t.resource)
	}
	r.entries[t.id] = &entry{device: d, healthy: healthy}
}

// retire turns an ID Unhealthy now, and has it dropped later.
func (o *Offers) retire(t ticket) {
	r := o.resources[t.resource]
	r.owned--
	o.pending.resources.Add(t.resource)
	if len(r.entries)-r.owned > api.MaxSlots {
		delete(r.entries, t.id) // A list past the kubelet's size limit would end the stream.
		return
	}
	dropAt := o.inventory.Now().Add(Linger)
	r.entries[t.id] = &entry{dropAt: dropAt}
	o.lingering = append(o.lingering, expiry{t, dropAt})
}

// NextExpiry returns when Expire next has work.
func (o *Offers) NextExpiry() (time.Time, bool) {
	if len(o.lingering) == 0 {
		return time.Time{}, false
	}
	return o.lingering[0].at, true
}

// Expire drops the IDs that have lingered long enough.
func (o *Offers) Expire() {
	now := o.inventory.Now()
	for len(o.lingering) > 0 && !o.lingering[0].at.After(now) {
		t := o.lingering[0].ticket
		o.lingering = o.lingering[1:]
		if e := o.entry(t); e != nil && e.device == nil && !e.dropAt.After(now) {
			delete(o.resources[t.resource].entries, t.id)
			o.pending.resources.Add(t.resource)
		}
	}
	if len(o.lingering) == 0 {
		o.lingering = nil
	}
}

func (o *Offers) entry(t ticket) *entry {
	if r := o.resources[t.resource]; r != nil {
		return r.entries[t.id]
	}
	return nil
}

// deviceOf returns the device that an ID stands for, or nil.
func (o *Offers) deviceOf(t ticket) *inventory.Device {
	if e := o.entry(t); e != nil {
		return e.device
	}
	return nil
}

// Uses reports whether a device, a holder or a Configuration has a resource name, or may turn out to.
func (o *Offers) Uses(name string) bool {
	return !o.inventory.IsSynced() || o.resources[name] != nil || slices.ContainsFunc(slices.Collect(maps.Keys(o.contenders[name])),
		func(c *inventory.Config) bool {
			return o.names[c.Key].wanted[0] == name && !c.Spec.UsesDRA() && (c.Selected || c.Spec == nil)
		})
}

func (o *Offers) dropIfEmpty(name string) {
	if r := o.resources[name]; r != nil && !r.pinned && len(r.entries) == 0 {
		o.budget.markDead(name, o.inventory.Now())
		delete(o.resources, name)
	}
}

func (o *Offers) publish(name string) Resource {
	o.dropIfEmpty(name)
	r := o.resources[name]
	if r == nil {
		return Resource{Name: name, Gone: true}
	}
	devices := make([]deviceplugin.Device, 0, len(r.entries))
	for id, e := range r.entries {
		devices = append(devices, deviceplugin.Device{ID: id, Healthy: e.healthy})
	}
	slices.SortFunc(devices, func(a, b deviceplugin.Device) int { return cmp.Compare(a.ID, b.ID) })
	return Resource{Name: name, Devices: devices, Held: r.holds > 0}
}
