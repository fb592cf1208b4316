package ledger

import (
	"maps"
	"slices"

	"github.com/petiole/petiole/internal/contract/pool"
	"github.com/petiole/petiole/internal/inventory"
)

// PoolNames returns those that this node may have.
func (l *Ledger) PoolNames() []string { return slices.Sorted(maps.Keys(l.configs)) }

// Pool returns what one of this node's pools must have. When known is false, whatever exists must be left alone.
func (l *Ledger) Pool(name string) (wanted pool.Wanted, known bool) {
	c := l.configs[name]
	if c == nil {
		return pool.Wanted{}, l.inventory.IsSynced()
	}
	wanted = pool.Wanted{Configuration: c.Key, Node: l.inventory.Node()}
	switch runtime := l.runtimeFault(); {
	case !c.Serving() || !c.Spec.UsesDRA() || runtime.Reason != "" && runtime.Reason.Failed():
		return wanted, l.inventory.IsSynced()
	case runtime.Reason != "" || l.driver.Reason != "":
		return wanted, false
	// A pod of another namespace would be refused at Prepare, but it would keep its slot from the others.
	case c.MayGoToOtherNamespaces(c.StoredName):
		return wanted, true
	}
	group := pool.Group{Reach: pool.Reach{NodeName: wanted.Node}}
	for _, d := range c.Devices() {
		if _, shared := d.SharedKey(); !shared && d.Offerable() {
			group.Devices = append(group.Devices, l.offer(d))
		}
	}
	wanted.Groups = []pool.Group{group}
	return wanted, len(group.Devices) > 0 || c.Scanned()
}

// offer leaves out as many slots as are held in ways that the scheduler does not count.
func (l *Ledger) offer(d *inventory.Device) pool.Device {
	offered := pool.Device{Instance: d.Name, Digest: d.Digest, Attributes: d.Found.Attributes}
	if !l.inventory.HoldersUnknown(d.Config) {
		offered.Free = l.inventory.Room(d)
	}
	for _, h := range d.Holds() {
		if _, slot, valid := pool.ParseSlot(h.ID); valid && h.ResourceClaim.UID != "" {
			offered.Taken = append(offered.Taken, slot)
		}
	}
	return offered
}
