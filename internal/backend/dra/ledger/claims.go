package ledger

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/types"

	"github.com/petiole/petiole/internal/contract/pool"
	"github.com/petiole/petiole/internal/inventory"
	"github.com/petiole/petiole/internal/inventory/stored"
	"github.com/petiole/petiole/pkg/api"
)

// ErrForbidden marks a refusal that waiting cannot end.
var ErrForbidden = errors.New("not allowed")

// claim is a ResourceClaim that the kubelet has asked for. One that is known only from an Instance has holds and no requests.
type claim struct {
	stored.ResourceClaim
	holds map[stored.Slot]*inventory.Hold
	// awaitsStart is set from this process's grant until a container has shown whether its runtime applies CDI.
	awaitsStart bool
	// applied has the version with which a container last started, by the spec's name.
	applied map[string]string
}

func (c *claim) reference() api.ResourceClaimReference {
	return api.ResourceClaimReference(c.Reference)
}

func slotsOf(record stored.ResourceClaim) (slots []stored.Slot) {
	for _, request := range record.Requests {
		slots = append(slots, request.Slots...)
	}
	return slots
}

// isPrepared is true once each of its slots is held for good.
func (c *claim) isPrepared() bool {
	return len(c.Requests) > 0 && !slices.ContainsFunc(slotsOf(c.ResourceClaim), func(slot stored.Slot) bool {
		return c.holds[slot] == nil || c.holds[slot].Tentative
	})
}

func (l *Ledger) claimFor(reference stored.Reference) *claim {
	c := l.claims[reference.UID]
	if c == nil {
		c = &claim{ResourceClaim: stored.ResourceClaim{Reference: reference}, holds: map[stored.Slot]*inventory.Hold{}, applied: map[string]string{}}
		l.claims[reference.UID] = c
		l.pending.holds, l.pending.save = true, true
	}
	return c
}

// Asked notes that the kubelet wants a ResourceClaim prepared, after which it needs the driver until it has unprepared it.
// It returns the record of one that is prepared and cannot have changed, and has its specs written again.
func (l *Ledger) Asked(reference stored.Reference) (record stored.ResourceClaim, prepared bool) {
	c := l.claimFor(reference)
	l.touchSpecs(c)
	return c.ResourceClaim, c.OwnedByPod && c.isPrepared()
}

// Prepare takes all of a ResourceClaim's slots, or none. It keeps those that are held already. Each shared device that
// it returns needs a write to its Instance, and then Confirm or Revoke.
func (l *Ledger) Prepare(record stored.ResourceClaim, pod api.Key) (shared []api.Key, err error) {
	c := l.claimFor(record.Reference)
	slots := slotsOf(record)
	for slot, h := range c.holds {
		if !slices.Contains(slots, slot) {
			l.free(c, slot, h)
		}
	}
	taken, err := l.takeAll(c, slots)
	if err != nil {
		return nil, err
	}
	l.touchSpecs(c)
	c.ResourceClaim, c.awaitsStart = record, c.awaitsStart || len(taken) > 0
	l.touchSpecs(c)
	l.pending.save = true
	for _, h := range taken {
		l.inventory.Granted(h.Device, []inventory.HoldKey{h.HoldKey})
		h.Pod = pod
		if key, isShared := h.Device.SharedKey(); isShared && !slices.Contains(shared, key) {
			shared = append(shared, key)
		}
	}
	for _, h := range c.holds {
		l.inventory.SetPod(h, pod)
	}
	return shared, nil
}

// takeAll takes the slots one by one, since two of them may compete for one device's room.
func (l *Ledger) takeAll(c *claim, slots []stored.Slot) (taken []*inventory.Hold, err error) {
	for _, slot := range slots {
		if c.holds[slot] != nil {
			continue
		}
		d, err := l.grantable(slot, c.Namespace)
		if err != nil {
			for _, h := range taken {
				l.free(c, l.slotOf(h), h)
			}
			return nil, err
		}
		h := l.take(c, d, slot.Name)
		_, h.Tentative = d.SharedKey()
		taken = append(taken, h)
	}
	return taken, nil
}

// grantable returns a slot's device, if a new holder may have it. A local one may be away: the scheduler cannot take
// the slot back, and the container then waits for the device.
func (l *Ledger) grantable(slot stored.Slot, namespace string) (*inventory.Device, error) {
	key, node := pool.Configuration(slot.Pool), l.inventory.Node()
	c := l.configs[pool.Name(key, node)]
	if c == nil || !c.Serving() {
		return nil, fmt.Errorf("node %s does not serve Configuration %s", node, key)
	}
	if !c.Allows(namespace) {
		return nil, fmt.Errorf("%w: spec.allowedNamespaces of Configuration %s does not list %s", ErrForbidden, c.Key, namespace)
	}
	digest, _, valid := pool.ParseSlot(slot.Name)
	d := c.Device(digest)
	switch fault := l.runtimeFault(); {
	case !valid || d == nil || l.poolOf(d) != slot.Pool:
		return nil, fmt.Errorf("node %s has no device %s in pool %s", node, slot.Name, slot.Pool)
	case fault.Reason != "":
		return nil, errors.New(fault.Message)
	case l.inventory.HoldersUnknown(c):
		return nil, fmt.Errorf("%s cannot be granted until node %s has read Akri's claims from the API server", d.Name, node)
	case !l.inventory.InStep(d):
		return nil, fmt.Errorf("%s is shared, and node %s cannot claim it until it sees it and is in step with the API server", d.Name, node)
	case l.inventory.Room(d) < 1:
		return nil, l.inventory.NoRoom(d)
	}
	return d, nil
}

func (l *Ledger) poolOf(d *inventory.Device) string {
	if _, shared := d.SharedKey(); shared {
		return pool.Name(d.Config.Key, "")
	}
	return l.localPool(d.Config)
}

func (l *Ledger) slotOf(h *inventory.Hold) stored.Slot {
	return stored.Slot{Pool: l.poolOf(h.Device), Name: h.ID}
}

// take needs a valid name. The caller refreshes d.
func (l *Ledger) take(c *claim, d *inventory.Device, name string) *inventory.Hold {
	_, number, _ := pool.ParseSlot(name)
	key := inventory.HoldKey{Resource: api.DeviceClassName(d.Config.Key), ID: name, ResourceClaim: c.reference()}
	h := l.inventory.Take(d, key, number)
	h.Pooled = true
	c.holds[l.slotOf(h)] = h
	l.pending.holds = true
	return h
}

func (l *Ledger) free(c *claim, slot stored.Slot, h *inventory.Hold) {
	l.touchSpecs(c)
	delete(c.holds, slot)
	l.pending.holds = true
	l.inventory.Free(h)
}

// Confirm completes a Prepare whose claims are all written.
func (l *Ledger) Confirm(uid types.UID) error {
	c := l.claims[uid]
	if c == nil {
		return errors.New("it was unprepared while it was being claimed")
	}
	for _, h := range c.holds {
		l.inventory.ConfirmClaim(h)
	}
	l.touchSpecs(c)
	return nil
}

// Revoke undoes a Prepare whose claims failed.
func (l *Ledger) Revoke(uid types.UID) {
	c := l.claims[uid]
	if c == nil {
		return
	}
	for slot, h := range c.holds {
		if h.Tentative {
			l.inventory.FailClaim(h.Device)
			l.free(c, slot, h)
		}
	}
}

// Unprepare frees a ResourceClaim's slots, if it has any.
func (l *Ledger) Unprepare(uid types.UID) {
	c := l.claims[uid]
	if c == nil {
		return
	}
	l.touchSpecs(c)
	for slot, h := range c.holds {
		l.free(c, slot, h)
	}
	delete(l.claims, uid)
	l.pending.save = true
}

// Standing is what the owner needs to check a ResourceClaim against the cluster.
type Standing struct {
	stored.Reference
	// PodUID is empty if it has never been prepared, or if the record of that is lost.
	PodUID types.UID
	Holds  bool
}

// Claims returns all that the kubelet has asked for, in order.
func (l *Ledger) Claims() (all []Standing) {
	for _, c := range l.sortedClaims() {
		all = append(all, Standing{c.Reference, c.PodUID, len(c.holds) > 0})
	}
	return all
}

func (l *Ledger) sortedClaims() []*claim {
	return slices.SortedFunc(maps.Values(l.claims), func(a, b *claim) int { return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.UID, b.UID)) })
}

// Health says of each held slot whether its device is present.
func (l *Ledger) Health() map[stored.Slot]bool {
	present := map[stored.Slot]bool{}
	for _, c := range l.claims {
		for slot, h := range c.holds {
			present[slot] = h.Device.Present
		}
	}
	return present
}
