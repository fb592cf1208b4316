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
		c = &claim{holds: map[stored.Slot]*inventory.Hold{}, applied: map[string]string{}}
		c.Reference = reference
		l.claims[reference.UID] = c
		l.pending.holds, l.pending.save = true, true
	}
	return c
}

// Asked notes that the kubelet wants a ResourceClaim prepared, after which it needs the driver until it has unprepared it.
// It returns the record of one that is prepared and cannot have changed, and has its specs written again.
func (l *Ledger) Asked(reference stored.Reference) (record stored.ResourceClaim, prepared bool) {
	if reference.Check() != nil { // It would make the state file unusable. Prepare says what is wrong.
		return record, false
	}
	c := l.claimFor(reference)
	l.touchSpecs(c)
	return c.ResourceClaim, c.OwnedByPod && c.isPrepared()
}

// Prepare takes all of a ResourceClaim's slots, or none. It keeps those that are held already. Each shared device that
// it returns needs a write to its Instance, and then Confirm or Revoke.
func (l *Ledger) Prepare(record stored.ResourceClaim, pod api.Key) (shared []api.Key, err error) {
	if err := record.Check(); err != nil {
		return nil, fmt.Errorf("%w: %w", ErrForbidden, err)
	}
	c := l.claimFor(record.Reference)
	slots := slotsOf(record)
	// A ResourceClaim that has gone to another pod passes on its slots, but not its permission.
	newPod := c.PodUID != "" && c.PodUID != record.PodUID
	for _, slot := range slots {
		if h := c.holds[slot]; h != nil && newPod && !h.Device.Config.Allows(c.Namespace) {
			return nil, notAllowed(h.Device.Config, c.Namespace)
		}
	}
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
	c.ResourceClaim = record
	l.touchSpecs(c)
	l.pending.holds, l.pending.save = true, true
	for _, slot := range slots {
		h := c.holds[slot]
		if newPod || slices.Contains(taken, h) {
			c.awaitsStart = true
			l.inventory.Granted(h.Device, []inventory.HoldKey{h.HoldKey})
		}
		if !h.Tentative {
			l.inventory.SetPod(h, pod)
			continue
		}
		h.Pod = pod // The claim writes the Instance.
		if key, _ := h.Device.SharedKey(); !slices.Contains(shared, key) {
			shared = append(shared, key)
		}
	}
	return shared, nil
}

func notAllowed(c *inventory.Config, namespace string) error {
	return fmt.Errorf("%w: spec.allowedNamespaces of Configuration %s does not list %s", ErrForbidden, c.Key, namespace)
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
		return nil, notAllowed(c, namespace)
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
	case !l.inventory.RoomIsKnown(d):
		return nil, fmt.Errorf("%s is gone from node %s, and cannot be granted until it is back", d.Name, node)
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
	if c == nil || len(c.Requests) == 0 { // The kubelet may have asked for it again.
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
	l.pending.holds, l.pending.save = true, true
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
	return slices.SortedFunc(maps.Values(l.claims), (*claim).compare)
}

func (c *claim) compare(other *claim) int {
	return cmp.Or(cmp.Compare(c.Name, other.Name), cmp.Compare(c.UID, other.UID))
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
