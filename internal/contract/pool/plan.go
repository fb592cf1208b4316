package pool

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/kube"
)

// MaxSlotsPerSlice is the API's limit.
const MaxSlotsPerSlice = 128

// Wanted is what a pool is to have. Without groups it has no slices.
type Wanted struct {
	Configuration api.Key
	// Node is empty for the pool of shared devices.
	Node   string
	Groups []Group
}

// Group is the devices that the same nodes can use.
type Group struct {
	Reach   Reach
	Devices []Device
}

// Writes bring a pool up to date, in this order.
type Writes struct {
	Delete, Update, Create []*Slice
}

// draft is a slice as it is to be.
type draft struct {
	// existing is nil for a new one.
	existing *Slice
	reach    Reach
	slots    []Slot
	// size also counts the slots that are yet to be appended.
	size int
	// loses is set if one of the existing slots goes, perhaps to another slice.
	loses bool
}

// Plan leaves each slot in the slice that has it, so that a change rewrites only the slices that it touches.
// All are rewritten when their number changes, since each one states it, and when two of them trade slots.
func (w Wanted) Plan(existing []*Slice) Writes {
	drafts := make([]*draft, len(existing))
	for i, slice := range slices.SortedFunc(slices.Values(existing), func(a, b *Slice) int { return cmp.Compare(a.Name, b.Name) }) {
		drafts[i] = &draft{existing: slice, reach: slice.Spec.Reach}
	}
	slots, homes := make([][]Slot, len(w.Groups)), map[string]*draft{}
	for i, group := range w.Groups {
		slots[i] = w.slotsOf(group.Devices)
		keepInPlace(drafts, group.Reach, slots[i], homes)
	}
	for _, d := range drafts {
		d.loses = d.size < len(d.existing.Spec.Devices)
	}
	for i, group := range w.Groups {
		var filling *draft
		for _, slot := range slots[i] {
			home := homes[slot.Name]
			if home == nil {
				if filling == nil || filling.size == MaxSlotsPerSlice {
					filling, drafts = withRoom(drafts, group.Reach)
				}
				home = filling
				home.size++
			}
			home.slots = append(home.slots, slot)
		}
	}
	return w.writes(drafts)
}

// keepInPlace enters in homes the slots that are already in a slice of the right reach.
func keepInPlace(drafts []*draft, reach Reach, slots []Slot, homes map[string]*draft) {
	found := make(map[string]*draft, len(slots))
	for _, d := range drafts {
		if d.reach.equal(reach) {
			for _, slot := range d.existing.Spec.Devices {
				found[slot.Name] = d
			}
		}
	}
	for _, slot := range slots {
		if home := found[slot.Name]; home != nil {
			homes[slot.Name] = home
			home.size++
		}
	}
}

// withRoom finds a draft that can take a slot, and adds one to drafts if it must.
func withRoom(drafts []*draft, reach Reach) (*draft, []*draft) {
	at := slices.IndexFunc(drafts, func(d *draft) bool { return d.size < MaxSlotsPerSlice && d.reach.equal(reach) })
	if at < 0 {
		at = slices.IndexFunc(drafts, (*draft).isEmpty)
	}
	if at < 0 {
		at, drafts = len(drafts), append(drafts, &draft{})
	}
	drafts[at].reach = reach
	return drafts[at], drafts
}

func (d *draft) isEmpty() bool { return d.size == 0 }

func (w Wanted) writes(drafts []*draft) (writes Writes) {
	names, generation := map[string]bool{}, int64(1)
	for _, d := range drafts {
		if d.existing != nil {
			names[d.existing.Name], generation = true, max(generation, d.existing.Spec.Pool.Generation)
		}
	}
	// A few empty slices stay, so that a flapping device does not change the number of slices.
	if used := slices.DeleteFunc(slices.Clone(drafts), (*draft).isEmpty); 2*len(used) < len(drafts) {
		for _, d := range drafts {
			if d.isEmpty() {
				writes.Delete = append(writes.Delete, d.existing)
			}
		}
		drafts = used
	}
	recounted := slices.ContainsFunc(drafts, func(d *draft) bool {
		return d.existing != nil && d.existing.Spec.Pool.Generation == generation && d.existing.Spec.Pool.Slices != len(drafts)
	})
	if recounted || tradeSlots(drafts) {
		generation++
	}
	membership, index := Membership{Name: Name(w.Configuration, w.Node), Generation: generation, Slices: len(drafts)}, 0
	for _, d := range drafts {
		next := &Slice{
			TypeMeta: metav1.TypeMeta{APIVersion: API.String(), Kind: "ResourceSlice"},
			Spec:     SliceSpec{Driver: api.Driver, Pool: membership, Reach: d.reach, Devices: d.slots},
		}
		switch {
		case d.existing == nil:
			for ; next.Name == "" || names[next.Name]; index++ {
				next.Name = sliceName(w.Configuration, w.Node, index)
			}
			writes.Create = append(writes.Create, next)
		case d.existing.Spec.equal(next.Spec):
		case d.loses: // It goes first, since a slot that is in two slices makes the scheduler refuse the pool.
			next.ObjectMeta = d.existing.ObjectMeta
			writes.Update = slices.Insert(writes.Update, 0, next)
		default:
			next.ObjectMeta = d.existing.ObjectMeta
			writes.Update = append(writes.Update, next)
		}
	}
	return writes
}

// tradeSlots reports whether a slot moves between two slices that both lose some. Then no order of writes is sure to
// keep it from being in both for a moment, so it takes a new generation, which the scheduler uses only once it is whole.
func tradeSlots(drafts []*draft) bool {
	losers := slices.DeleteFunc(slices.Clone(drafts), func(d *draft) bool { return !d.loses })
	from := map[string]*draft{}
	for _, d := range losers {
		for _, slot := range d.existing.Spec.Devices {
			from[slot.Name] = d
		}
	}
	return slices.ContainsFunc(losers, func(d *draft) bool {
		return slices.ContainsFunc(d.slots, func(slot Slot) bool { return from[slot.Name] != nil && from[slot.Name] != d })
	})
}

// Count is the number of requests.
func (w Writes) Count() int { return len(w.Delete) + len(w.Update) + len(w.Create) }

// Apply makes the requests, and stops at the first that fails. New slices get the owner.
func (w Writes) Apply(ctx context.Context, resource kube.Resource[Slice], owner metav1.OwnerReference) error {
	for _, slice := range w.Delete {
		err := resource.Delete(ctx, api.Key{Name: slice.Name}, metav1.Preconditions{UID: &slice.UID})
		if err != nil && !apierrors.IsNotFound(err) {
			return fmt.Errorf("deleting ResourceSlice %s: %w", slice.Name, err)
		}
	}
	for _, slice := range w.Update {
		if _, err := resource.Update(ctx, slice); err != nil {
			return fmt.Errorf("updating ResourceSlice %s: %w", slice.Name, err)
		}
	}
	for _, slice := range w.Create {
		slice.OwnerReferences = []metav1.OwnerReference{owner}
		if _, err := resource.Create(ctx, slice); err != nil {
			return fmt.Errorf("creating ResourceSlice %s: %w", slice.Name, err)
		}
	}
	return nil
}
