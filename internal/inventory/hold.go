package inventory

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/petiole/petiole/pkg/api"
)

// Mark is a point in the order of grants. A list begun at a Mark says nothing about later grants.
type Mark uint64

// hold is a taken slot.
type hold struct {
	ticket
	device *device
	slot   int
	// pooled is true if the resource is a pooled one.
	pooled bool
	// token is that of the last answer, until the kubelet's record of it has been seen.
	token string
	// podUID is from that record, and pod from the API server. Both are empty until then.
	podUID  string
	pod     api.Key
	granted Mark
	// grantedAt is the time of that.
	grantedAt time.Time
	// answers are by name. There are several if a pod's containers got this ID with different others.
	answers map[string]*answer
	// given is the device's fingerprint as the container has it, or empty if that is not known.
	given string
	// cdi is set once the runtime has started the container with its CDI spec.
	cdi bool
	// tentative is set from Allocate until the claim is in the shared Instance.
	tentative bool
	// reoffer is what was learnt of the holder when the kubelet last offered the ID to another.
	reoffer reoffer
}

// Mark returns the present point in the order of grants.
func (inv *Inventory) Mark() Mark { return inv.grants }

// Holding reports whether any slot is taken.
func (inv *Inventory) Holding() bool { return len(inv.holds) > 0 }

func (d *device) sortedHolds() []*hold {
	if len(d.holds) == 0 {
		return nil // Most have none, and sorting nothing still allocates.
	}
	return slices.SortedFunc(maps.Values(d.holds), func(a, b *hold) int { return cmp.Compare(a.slot, b.slot) })
}

// slotIndex returns the number at the end of one of d's IDs.
func (d *device) slotIndex(id string) (int, bool) {
	suffix, found := strings.CutPrefix(id, d.instance+"-")
	index, err := strconv.Atoi(suffix)
	return index, found && err == nil && index >= 0
}

// take gives t a slot of d: the one in its ID if that is free, else the lowest. The caller refreshes d.
func (inv *Inventory) take(d *device, t ticket) *hold {
	used := make(map[int]bool, len(d.holds))
	for _, h := range d.holds {
		used[h.slot] = true
	}
	slot, ours := d.slotIndex(t.id)
	if !ours || used[slot] {
		for slot = 0; used[slot]; {
			slot++
		}
	}
	inv.grants++
	h := &hold{ticket: t, device: d, slot: slot, pooled: !strings.HasSuffix(t.resource, "-"+d.digest), granted: inv.grants}
	if d.holds == nil {
		d.holds = map[ticket]*hold{}
	}
	d.holds[t], inv.holds[t] = h, h
	d.config.holds++
	inv.resourceFor(d.config, t.resource).holds++
	inv.dirty.resources.add(t.resource)
	inv.dirty.links.add(d.key())
	inv.dirty.taken = true
	inv.touchRivals(d)
	return h
}

func (inv *Inventory) free(h *hold) {
	d, r := h.device, inv.resources[h.resource]
	for _, a := range h.answers {
		inv.dropAnswer(a)
	}
	inv.dirty.links.add(d.key())
	inv.touchRivals(d)
	delete(d.holds, h.ticket)
	delete(inv.holds, h.ticket)
	d.config.holds--
	r.holds--
	inv.budget.stirred = inv.budget.stirred || inv.budget.outranked(plainNeed)
	inv.dirty.resources.add(h.resource)
	inv.refresh(d)
	if d.config.holds == 0 && !d.config.serving() {
		inv.settle(d.config)
	} else if d.sharing != nil && len(d.holds) == 0 && d.config.scan.latest != nil {
		inv.reinterpret(d.config) // Its sharing scope may have changed meanwhile.
	}
	if r.holds == 0 {
		inv.award(h.resource)
	}
}
