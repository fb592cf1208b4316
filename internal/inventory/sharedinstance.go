package inventory

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/petiole/petiole/internal/contract"
	"github.com/petiole/petiole/pkg/api"
)

// NewSharedInstance returns the Instance to create if a shared device has none, or nil if this node must be
// in none. owner is the Configuration that an existing one names. When known is false, whatever
// exists must be left alone.
func (inv *Inventory) NewSharedInstance(key api.Key, owner string) (instance *api.Instance, known bool) {
	d := inv.shared[key]
	wanted, known := inv.wantsInstance(d, api.Key{Namespace: key.Namespace, Name: owner})
	if !wanted || d.unidentified() {
		return nil, known && !wanted
	}
	// It starts without holders, so that it yields if it turns out to be a duplicate.
	instance = inv.describe(d)
	instance.Spec.Shared, instance.Spec.DeviceUsage, instance.Status.Holders = true, nil, nil
	instance.Labels[api.IdentityLabel] = key.Name
	if len(d.holds) > 0 {
		instance.Labels[api.SeenByLabel(inv.options.Node)] = holdersToCome
	}
	return instance, true
}

// holdersToCome is the value of a node's label in an Instance that it has created, until it has entered its holders.
const holdersToCome = "entering"

// HasEntered reports whether a shared Instance has all of a node's holders.
func HasEntered(instance *api.Instance, node string) bool {
	value := instance.Labels[api.SeenByLabel(node)]
	return value != "" && value != holdersToCome
}

// WithoutThisNode returns current without this node, or nil if nobody else is left in it.
func (inv *Inventory) WithoutThisNode(current *api.Instance) *api.Instance {
	next := inv.without(current)
	delete(next.Labels, api.SeenByLabel(inv.options.Node))
	setPresence(next)
	if len(next.Spec.Nodes) == 0 && len(inv.othersUsage(next)) == 0 && len(next.Status.Holders) == 0 && !contract.SeenByAnyone(next.Labels) {
		return nil
	}
	return next
}

func (inv *Inventory) without(current *api.Instance) *api.Instance {
	node := inv.options.Node
	next := *current
	next.ObjectMeta = *current.DeepCopy()
	next.Spec.Nodes = slices.DeleteFunc(slices.Clone(current.Spec.Nodes), func(n string) bool { return n == node })
	next.Status.Holders = slices.DeleteFunc(slices.Clone(current.Status.Holders), func(h api.Holder) bool { return h.Node == node })
	next.Spec.DeviceUsage = inv.othersUsage(current)
	return &next
}

func setPresence(instance *api.Instance) {
	instance.Status.Presence = api.Absent
	if len(instance.Spec.Nodes) > 0 {
		instance.Status.Presence = api.Present
	}
}

// WithThisNode returns current with this node's entries made true, and all others untouched. With
// claiming, the slots that have just been granted are entered too, if they fit the capacity.
func (inv *Inventory) WithThisNode(key api.Key, current *api.Instance, claiming bool) (*api.Instance, error) {
	d := inv.shared[key]
	if d == nil || d.Config.Spec == nil {
		return nil, fmt.Errorf("%s is gone from node %s", current.Name, inv.options.Node)
	}
	next, node := inv.without(current), inv.options.Node
	if d.Present && d.Config.Serving() {
		next.Spec.Nodes = append(next.Spec.Nodes, node)
	}
	slices.Sort(next.Spec.Nodes)
	setPresence(next)
	inv.enterFacts(d, next)

	entered := inv.enterHolds(d, current, next, claiming)
	if holders, capacity := len(next.Spec.DeviceUsage), d.Config.Spec.Slots(); claiming && (holders > capacity || entered && holders+d.sharing.awaited > capacity) {
		return nil, fmt.Errorf("%s has no free slot: its capacity is %d, and other nodes hold %d", current.Name, capacity, len(inv.othersUsage(current))+d.sharing.awaited)
	} else if holders > capacity && entered {
		inv.Notify(d.Config, true, "SlotGivenAway", fmt.Sprintf(
			"%s now has %d holders, above its capacity of %d: a slot was given away while node %s still used it for %s",
			current.Name, holders, capacity, node, d.HolderNames()))
	}

	// A write that changes nothing keeps the resourceVersion, and so would not stop an earlier one
	// that is still on its way. The label's value makes it change.
	label := api.SeenByLabel(node)
	if next.Labels == nil {
		next.Labels = map[string]string{}
	}
	if next.Status.Identity.Port == "" { // Akri made it.
		next.Status.Identity, next.Labels[api.IdentityLabel] = d.Found.Identity, key.Name
	}
	if claiming || d.sharing.claimMayLand() {
		next.Labels[label] = api.Digest(current.ResourceVersion, next.Labels[label], fenceBytes)
	}
	if !HasEntered(next, node) {
		next.Labels[label] = "true"
	}
	return next, nil
}

const fenceBytes = 6

// enterFacts writes what all nodes should agree on. Nodes that disagree must not overwrite each other for ever,
// so the first in spec.nodes always writes its view, and the others only when their own has changed.
func (inv *Inventory) enterFacts(d *Device, next *api.Instance) {
	ours := facts{d.Config.Spec.Slots(), d.resource, d.properties(), d.Found.Attributes}
	if inv.hasAkriNode(next) { // Its unforced applies would conflict for good with a changed value.
		maps.Copy(ours.properties, next.Spec.BrokerProperties)
	}
	if ours.equal(facts{next.Spec.Capacity, next.Status.ResourceName, next.Spec.BrokerProperties, next.Status.Attributes}) || d.agreed == nil {
		d.agreed = &ours
	}
	d.proposed = &ours
	first := len(next.Spec.Nodes) > 0 && next.Spec.Nodes[0] == inv.options.Node
	if d.Present && digestOf(next) == d.Digest && (first || !ours.equal(*d.agreed)) {
		next.Spec.Capacity, next.Status.ResourceName, next.Spec.BrokerProperties = ours.capacity, ours.resource, ours.properties
		next.Status.Attributes = ours.attributes
	}
}

type facts struct {
	capacity               int
	resource               string
	properties, attributes map[string]string
}

func (f facts) equal(other facts) bool {
	return f.capacity == other.capacity && f.resource == other.resource &&
		maps.Equal(f.properties, other.properties) && maps.Equal(f.attributes, other.attributes)
}

// enterHolds keeps each of this node's holds in the slot that it has, and gives the rest the lowest
// free ones. A running pod is entered even beyond the capacity, so that no node adds another.
func (inv *Inventory) enterHolds(d *Device, current, next *api.Instance, claiming bool) (entered bool) {
	node := inv.options.Node
	slots := map[HoldKey]string{}
	for _, holder := range current.Status.Holders {
		if holder.Node == node && api.UsageNode(current.Spec.DeviceUsage[holder.Slot]) == node {
			slots[keyOfHolder(holder)] = holder.Slot
		}
	}
	var unplaced []*Hold
	for _, h := range d.Holds() {
		slot := slots[h.HoldKey]
		if slot == "" {
			slot = inv.slotFromAkri(current, h)
		}
		if slot != "" && next.Spec.DeviceUsage[slot] == "" {
			inv.enter(next, h, slot)
		} else if claiming || !h.Tentative {
			unplaced = append(unplaced, h)
		}
	}
	index := 0
	for _, h := range unplaced {
		for next.Spec.DeviceUsage[api.SlotID(next.Name, index)] != "" {
			index++
		}
		inv.enter(next, h, api.SlotID(next.Name, index))
	}
	slices.SortStableFunc(next.Status.Holders, func(a, b api.Holder) int { return cmp.Compare(a.Slot, b.Slot) })
	return len(unplaced) > 0
}
