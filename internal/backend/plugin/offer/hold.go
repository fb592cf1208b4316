package offer

import (
	"strconv"
	"strings"
	"time"

	"github.com/petiole/petiole/internal/inventory"
	"github.com/petiole/petiole/pkg/api"
)

// Mark is a point in the order of grants. A list begun at a Mark says nothing about later grants.
type Mark uint64

// hold is a slot that an ID has taken.
type hold struct {
	*inventory.Hold
	// token is that of the last answer, until the kubelet's record of it has been seen.
	token string
	// podUID is from that record, and empty until then.
	podUID    string
	granted   Mark
	grantedAt time.Time
	// answers are by name. There are several if a pod's containers got this ID with different others.
	answers map[string]*answer
	// reoffer is what was learnt of the holder when the kubelet last offered the ID to another.
	reoffer reoffer
}

func ticketOf(key inventory.HoldKey) ticket { return ticket{key.Resource, key.ID} }

func (t ticket) holdKey() inventory.HoldKey { return inventory.HoldKey{Resource: t.resource, ID: t.id} }

// Mark returns the present point in the order of grants.
func (o *Offers) Mark() Mark { return o.grants }

// Holding reports whether any ID is held.
func (o *Offers) Holding() bool { return len(o.holds) > 0 }

// ticketsOn returns the IDs that hold d. Another back end's holds only take up room.
func ticketsOn(d *inventory.Device) (tickets []ticket) {
	for _, h := range d.Holds() {
		if h.ResourceClaim.UID == "" {
			tickets = append(tickets, ticketOf(h.HoldKey))
		}
	}
	return tickets
}

// holdOn returns the hold of t, if that is on d.
func (o *Offers) holdOn(d *inventory.Device, t ticket) *hold {
	if h := o.holds[t]; h != nil && h.Device == d {
		return h
	}
	return nil
}

// slotIndex returns the number at the end of one of d's IDs, or 0 and false for any other ID.
func slotIndex(d *inventory.Device, id string) (int, bool) {
	suffix, found := strings.CutPrefix(id, d.Name+"-")
	index, err := strconv.Atoi(suffix)
	if !found || err != nil || index < 0 {
		return 0, false
	}
	return index, true
}

// take gives t a slot of d, if possible the one in its ID. The caller refreshes d.
func (o *Offers) take(d *inventory.Device, t ticket) *hold {
	slot, _ := slotIndex(d, t.id)
	o.grants++
	h := &hold{Hold: o.inventory.Take(d, t.holdKey(), slot), granted: o.grants}
	h.Pooled = !strings.HasSuffix(t.resource, "-"+d.Digest)
	o.holds[t] = h
	o.resourceFor(d.Config, t.resource).holds++
	o.pending.resources.Add(t.resource)
	o.pending.findHolders = true
	return h
}

func (o *Offers) free(h *hold) {
	for _, a := range h.answers {
		o.dropAnswer(a)
	}
	delete(o.holds, ticketOf(h.HoldKey))
	r := o.resources[h.Resource]
	r.holds--
	o.budget.changed = o.budget.changed || o.budget.outranked(plainNeed)
	o.pending.resources.Add(h.Resource)
	o.inventory.Free(h.Hold)
	if r.holds == 0 {
		o.award(h.Resource)
	}
}

// RestoreHold is part of inventory.Backend.
func (o *Offers) RestoreHold(d *inventory.Device, key inventory.HoldKey) *inventory.Hold {
	t := ticketOf(key)
	_, ours := slotIndex(d, t.id)
	isForeign := t.id != "" && !api.InDomains(t.resource, nil)
	if key.ResourceClaim.UID != "" || !ours && !isForeign && !isAlias(d.Config, t) {
		return nil
	}
	if o.holds[t] != nil || api.ValidateResourceName(t.resource) != nil || o.occupant(d.Config, t.resource) != nil {
		return nil
	}
	h := o.take(d, t)
	if names := o.names[d.Config.Key]; h.Pooled && names.lastResource == "" {
		names.lastResource = t.resource
		o.names[d.Config.Key] = names
	}
	return h.Hold
}
