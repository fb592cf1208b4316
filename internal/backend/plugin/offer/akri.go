package offer

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/petiole/petiole/internal/inventory"
	"github.com/petiole/petiole/pkg/api"
)

// isAlias reports whether t is one of Akri's virtual IDs, which do not tell their device.
func isAlias(c *inventory.Config, t ticket) bool {
	number, found := strings.CutPrefix(t.id, c.Key.Name+"-")
	_, err := strconv.ParseUint(number, 10, 31)
	return found && err == nil && t.resource == api.PooledResource(c.Key.Name)
}

// akriHolds returns what Akri's agent granted on this node, by slot. Those entries have no holder.
func (o *Offers) akriHolds(instance *api.Instance) map[string]ticket {
	node, held := o.inventory.Node(), map[string]ticket{}
	for slot, usage := range instance.Spec.DeviceUsage {
		if usage == node {
			held[slot] = ticket{api.Group + "/" + instance.Name, slot}
		} else if id, pooled := strings.CutPrefix(usage, "C:"); pooled && api.UsageNode(usage) == node {
			held[slot] = ticket{api.PooledResource(instance.Spec.ConfigurationName), strings.TrimSuffix(id, ":"+node)}
		}
	}
	for _, holder := range instance.Status.Holders {
		if id := held[holder.Slot].id; holder.Node == node && (id == holder.ID || id == holder.Slot) {
			delete(held, holder.Slot)
		}
	}
	return held
}

// TakeOver is part of inventory.Backend.
func (o *Offers) TakeOver(instance *api.Instance) {
	o.pending.findHolders = true // The Instance may have brought holds to release, or a device that explains a stray.
	held := o.akriHolds(instance)
	if len(held) == 0 {
		return
	}
	d := o.inventory.DeviceFromAkri(instance)
	if d == nil {
		return
	}
	for _, slot := range slices.Sorted(maps.Keys(held)) {
		t := held[slot]
		index, ours := slotIndex(d, slot)
		taken := slices.ContainsFunc(d.Holds(), func(h *inventory.Hold) bool { return h.Slot == index })
		if other := o.holds[t]; other != nil && other.Device != d {
			o.inventory.WarnOnceKnown(d.Config, "ClaimGuessed", fmt.Sprintf(
				"Akri gave %s to both %s and %s; it is counted against the first. Replace its pod to be sure", t.id, other.Device.Name, d.Name))
		} else if h := o.RestoreHold(d, t.holdKey()); h != nil {
			if ours && !taken {
				h.Slot = index
			}
			h.Pod = o.strays[t].pod
			delete(o.strays, t)
		}
	}
	o.inventory.RefreshAll(d.Config)
}

// NeedsTakeover reports whether pods hold IDs that only Akri's Instances can explain. The owner
// then calls TakeOverAll.
func (o *Offers) NeedsTakeover() bool {
	if !o.tookOver {
		for t := range o.strays {
			if strings.HasPrefix(t.resource, api.Group+"/") {
				return true
			}
		}
	}
	return false
}

// TakeOverAll is TakeOver for every Instance of the cluster.
func (o *Offers) TakeOverAll(instances []api.Instance) {
	for i := range instances {
		o.inventory.TakeOver(&instances[i])
	}
	o.tookOver = true
	o.reconsiderStrays(o.strays, nil)
}

// HoldersUnknown is part of inventory.Backend. Only Akri's Instances tell which device is behind an alias.
func (o *Offers) HoldersUnknown(c *inventory.Config) bool {
	if !o.tookOver && o.names[c.Key].resource == api.PooledResource(c.Key.Name) {
		for t := range o.strays {
			if isAlias(c, t) {
				return true
			}
		}
	}
	return false
}

// mayBeGuessed is true if a has an alias whose device it does not name. Akri ends each variable's name with the digest.
func (o *Offers) mayBeGuessed(a *answer) bool {
	return slices.ContainsFunc(o.holdsOf(a), func(h *hold) bool {
		if !isAlias(h.Device.Config, ticketOf(h.HoldKey)) {
			return false
		}
		namesDevice := func(variable string) bool { return strings.HasSuffix(variable, "_"+strings.ToUpper(h.Device.Digest)) }
		return a.grant == nil || !slices.ContainsFunc(slices.Collect(maps.Keys(a.grant.Env)), namesDevice)
	})
}

// guessesAlias decides that d is behind an alias which no Instance explains. Left unlisted, the ID
// would cost its pod the next kubelet restart, and its slot would be granted again.
func (o *Offers) guessesAlias(d *inventory.Device, t ticket, pod api.Key) bool {
	if !o.tookOver || !isAlias(d.Config, t) || d.Holders() >= d.Config.Spec.Slots() {
		return false
	}
	o.inventory.Notify(d.Config, true, "ClaimGuessed", fmt.Sprintf(
		"pod %s holds %s from Akri, and no Instance says for which device; it is counted against %s. Replace the pod to be sure",
		pod, t.id, d.Name))
	return true
}
