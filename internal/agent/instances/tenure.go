package instances

import (
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/petiole/petiole/internal/inventory"
	"github.com/petiole/petiole/pkg/api"
)

const (
	// newInstanceWait passes before a new Instance grants a slot. A duplicate made at the same time
	// shows itself meanwhile, and holders that this node does not know of enter themselves.
	newInstanceWait = 2 * time.Second
	// reclaimWait replaces it when other nodes held slots in the Instance's predecessor. It outlasts their backoff.
	reclaimWait = 10 * time.Second
	// An Instance of this age needs neither wait. It is long because the clocks differ.
	settledAge = 5 * time.Minute
	// awaitLimit is how long slots are kept for a node that has not come to an Instance's successor. It may be lost for good.
	awaitLimit = 5 * time.Minute
)

// tenure is this node's history with one Instance.
type tenure struct {
	uid     types.UID
	opensAt time.Time
	// open is set once a list after opensAt has shown no duplicate.
	open bool
	// contested is true if other nodes held slots when it was last seen.
	contested bool
	// others counts each other node's slots when it was last seen, those in awaited too.
	others map[string]int
	// awaited are the slots that nodes had in its predecessor, until each has joined or awaitUntil has passed.
	awaited    map[string]int
	awaitUntil time.Time
	// resumed is true until the first Instance after a restart has been joined.
	resumed bool
	// forgetAt is set once this node has left.
	forgetAt time.Time
}

// resumeTenures follows a restart, which forgets whether other nodes held slots. If the Instance has gone meanwhile,
// they may have. The caller holds the lock.
func (w *sharedWriter) resumeTenures(inv *inventory.Inventory) {
	for _, key := range inv.SharedKeys() {
		if inv.WasJoined(key) {
			w.tenures[key] = tenure{resumed: true, contested: len(w.joined[key]) == 0}
		}
	}
}

// standing returns the one Instance that this node is in for key, or nil, and what it may grant.
func (w *sharedWriter) standing(key api.Key) (instance *api.Instance, standing inventory.Standing) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(w.joined[key]) != 1 {
		return nil, standing
	}
	instance = slices.Collect(maps.Values(w.joined[key]))[0]
	t := w.tenures[key]
	if t.uid != instance.UID {
		return instance, standing
	}
	t.note(instance, w.node)
	w.tenures[key] = t
	return instance, inventory.Standing{Open: t.open, Awaited: maps.Clone(t.awaited)}
}

// note takes in the other nodes' holders.
func (t *tenure) note(instance *api.Instance, thisNode string) {
	maps.DeleteFunc(t.awaited, func(node string, _ int) bool {
		return inventory.HasEntered(instance, node) || !time.Now().Before(t.awaitUntil)
	})
	t.others = map[string]int{}
	maps.Copy(t.others, t.awaited)
	for _, holder := range instance.Status.Holders {
		if holder.Node != thisNode {
			t.others[holder.Node]++
		}
	}
	t.contested = len(t.others) > 0
}

// endTenure remembers for a while that other nodes had holders, in case the Configuration is created again.
// If only the device has departed, its Instance goes when the last holder does, and there is nothing to remember.
func (w *sharedWriter) endTenure(key api.Key, departed bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	delete(w.needsConsistentList, key)
	t := w.tenures[key]
	if t.forgetAt.IsZero() {
		t.forgetAt = time.Now().Add(settledAge)
	}
	w.tenures[key] = t
	if t.contested && !departed && time.Now().Before(t.forgetAt) {
		w.queue.AddAfter(key, time.Until(t.forgetAt))
	} else {
		delete(w.tenures, key)
	}
}

// advance moves the tenure on. listedAt is when the list that gave chosen began, if there was one.
func (w *sharedWriter) advance(key api.Key, chosen *api.Instance, listedAt time.Time, alone bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	t := w.tenures[key]
	if t.uid != chosen.UID {
		next := tenure{
			uid: chosen.UID, opensAt: time.Now().Add(newInstanceWait),
			others: t.others, awaited: maps.Clone(t.others), awaitUntil: time.Now().Add(awaitLimit),
		}
		if t.contested || !t.open && time.Until(t.opensAt) > newInstanceWait {
			next.opensAt = time.Now().Add(reclaimWait)
		} else if t.uid == "" && time.Since(chosen.CreationTimestamp.Time) > settledAge && !listedAt.IsZero() {
			next.opensAt = listedAt
		} else if t.resumed { // The last process may have been waiting for other nodes' holders.
			left := reclaimWait - max(0, time.Since(chosen.CreationTimestamp.Time))
			next.opensAt = time.Now().Add(max(left, newInstanceWait))
		}
		t = next
	}
	t.forgetAt = time.Time{}
	if !listedAt.IsZero() {
		t.open = alone && !listedAt.Before(t.opensAt)
	}
	w.tenures[key] = t
	if !t.open && alone {
		w.queue.AddAfter(key, time.Until(t.opensAt))
	} else if len(t.awaited) > 0 && time.Now().Before(t.awaitUntil) {
		w.queue.AddAfter(key, time.Until(t.awaitUntil))
	}
}
