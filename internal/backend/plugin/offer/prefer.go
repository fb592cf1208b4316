package offer

import (
	"cmp"
	"slices"

	"github.com/petiole/petiole/internal/inventory"
	"github.com/petiole/petiole/pkg/deviceplugin"
)

// Reoffered returns the held IDs that the kubelet offers to another container. Usually their holders have ended.
func (o *Offers) Reoffered(resource string, available, mustInclude []string) (ids []string) {
	for _, id := range available {
		if o.holds[ticket{resource, id}] != nil && !slices.Contains(mustInclude, id) {
			ids = append(ids, id)
		}
	}
	return ids
}

// reoffer says whether the kubelet is right to offer a held ID. It can forget that one is taken, if
// anyone lists pod resources during its Allocate.
type reoffer int

const (
	holderEnded reoffer = iota
	// holderUnknown IDs are granted, but not preferred.
	holderUnknown
	// holderRemains IDs are neither.
	holderRemains
)

// Dispute returns those of the reoffered IDs that a pod still has, by a list made after the offer.
// listing is nil if that failed. The outcome stands until the next offer.
func (o *Offers) Dispute(resource string, reoffered []string, listing *deviceplugin.Listing) (disputed []string) {
	listed := map[ticket]bool{}
	if listing != nil {
		for _, holding := range listing.Holdings {
			listed[ticket{holding.Resource, holding.ID}] = true
		}
	}
	for _, id := range reoffered {
		switch h := o.holds[ticket{resource, id}]; {
		case h == nil:
		case listing == nil:
			h.reoffer = holderUnknown
		case listed[ticketOf(h.HoldKey)]:
			h.reoffer, disputed = holderRemains, append(disputed, id)
		default:
			h.reoffer = holderEnded
		}
	}
	return disputed
}

// choice is what one device can give to the container that is being admitted.
type choice struct {
	device *inventory.Device
	// reusable IDs are held, yet the kubelet offers them: their holders are gone, so they cost no slot.
	reusable, unheld []string
	picked           int
	room             int
	load             int
}

// Prefer picks size IDs: distinct devices first, then the least loaded. It gives fewer if no more are sure,
// and the kubelet picks the rest.
func (o *Offers) Prefer(resource string, available, mustInclude []string, size int) []string {
	var choices []*choice
	byDevice := map[*inventory.Device]*choice{}
	for _, id := range slices.Compact(slices.Sorted(slices.Values(slices.Concat(available, mustInclude)))) {
		t := ticket{resource, id}
		d := o.deviceOf(t)
		if d == nil || !o.grantable(d) || !slices.Contains(o.offeredIn(d), resource) {
			continue
		}
		ch := byDevice[d]
		if ch == nil {
			ch = &choice{device: d, load: d.Holders(), room: o.inventory.Room(d)}
			byDevice[d], choices = ch, append(choices, ch)
		}
		switch h := o.holdOn(d, t); {
		case slices.Contains(mustInclude, id):
			ch.picked++
		case h == nil:
			ch.unheld = append(ch.unheld, id)
		case h.reoffer == holderEnded:
			ch.reusable = append(ch.reusable, id)
			ch.load--
		}
	}
	picks := slices.Clone(mustInclude)
	for len(picks) < size {
		choices = slices.DeleteFunc(choices, (*choice).exhausted)
		if len(choices) == 0 {
			break
		}
		picks = append(picks, slices.MinFunc(choices, func(a, b *choice) int {
			return cmp.Or(cmp.Compare(a.picked, b.picked), cmp.Compare(a.load, b.load))
		}).pick())
	}
	return picks
}

func (ch *choice) exhausted() bool {
	return ch.room < 0 || len(ch.reusable) == 0 && (ch.room == 0 || len(ch.unheld) == 0)
}

func (ch *choice) pick() (id string) {
	ch.picked++
	if len(ch.reusable) > 0 {
		id, ch.reusable = ch.reusable[0], ch.reusable[1:]
		return id
	}
	ch.room--
	id, ch.unheld = ch.unheld[0], ch.unheld[1:]
	return id
}
