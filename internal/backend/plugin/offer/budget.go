package offer

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/petiole/petiole/internal/base/set"
	"github.com/petiole/petiole/internal/inventory"
	"github.com/petiole/petiole/pkg/api"
)

const (
	// DefaultMaxResources keeps a Node under 256 KiB, and the kubelet's growth under 150 MiB.
	// Each resource costs the kubelet a connection, of about 0.2 MiB with its share of garbage.
	DefaultMaxResources = 400
	// nameBytes is the length for which a name counts once. A Node has each name four times or more.
	nameBytes = 100
	// entryBytes is what each mention of a name takes on the Node beside the name.
	entryBytes = 10
	fullSize   = nameBytes + entryBytes
	// IDsPerResource sets the budget of IDs. The kubelet saves all of a node's at each change of any list.
	IDsPerResource = 50
	// KubeletMemory is how long the kubelet keeps a resource that has gone, and puts it back on its Node.
	KubeletMemory = 5 * time.Minute
)

// need ranks the reasons to want a resource name. A held one is always served.
type need int

const (
	pooledNeed need = iota
	brokerNeed
	plainNeed
)

// budget bounds what a node's resources cost the kubelet and the Node.
type budget struct {
	// names are those that are live, or dead and not yet off the Node. A dead one has the time at which it went.
	names map[string]time.Time
	// spent is the weight of names, live that of the live ones, and size the room that all take on the Node.
	spent, live, size int
	// ids counts the IDs that devices have in lists.
	ids int

	// unfunded lack their pooled name, waiting their own, and clipped some of their IDs.
	unfunded set.Of[*inventory.Config]
	waiting  [plainNeed + 1]set.Of[*inventory.Device]
	clipped  set.Of[*inventory.Device]
	// changed is set when room may have come free for those.
	changed bool
	// restoring keeps devices from names until all Configurations have theirs.
	restoring bool
}

func weight(name string) int { return (len(name) + nameBytes - 1) / nameBytes }

// sizeOf is at least half of fullSize, which bounds the number of short names too.
func sizeOf(name string) int { return max(len(name)+entryBytes, fullSize/2) }

// limit leaves room for each higher need, since a name that is given up counts for minutes more.
func (o *Offers) limit(n need) int {
	eighths := [...]int{pooledNeed: 8, brokerNeed: 7, plainNeed: 6}
	return o.options.MaxResources * eighths[n] / 8
}

func (o *Offers) maxIDs() int { return o.options.MaxResources * IDsPerResource }

// enter counts a name as one that is on the Node.
func (b *budget) enter(name string) {
	if _, charged := b.names[name]; !charged {
		b.names[name] = time.Time{}
		b.spent += weight(name)
		b.size += sizeOf(name)
	}
}

func (b *budget) charge(name string) {
	b.enter(name)
	b.names[name] = time.Time{}
	b.live += weight(name)
}

func (b *budget) markDead(name string, now time.Time) {
	b.names[name] = now
	b.live -= weight(name)
	b.changed = true
}

// SetNamesOnNode takes in those of the Node's resource names that are ours and unused.
// It reports whether any dead name still counts, so that the Node must be looked at again.
func (o *Offers) SetNamesOnNode(unused []string) (anyDead bool) {
	b, onNode := &o.budget, set.Of[string]{}
	for _, name := range unused {
		onNode.Add(name)
		b.enter(name)
	}
	for name, died := range b.names {
		if !onNode.Has(name) && o.resources[name] == nil && o.inventory.Now().Sub(died) > KubeletMemory {
			delete(b.names, name)
			b.spent -= weight(name)
			b.size -= sizeOf(name)
			b.changed = true
		}
	}
	return b.spent > b.live
}

func (b *budget) outranked(n need) bool {
	return n > pooledNeed && len(b.unfunded) > 0 || n > brokerNeed && len(b.waiting[brokerNeed]) > 0
}

// affords reports whether a name that is not in use may be taken.
func (o *Offers) affords(name string, n need) bool {
	b := &o.budget
	live := b.live
	if o.resources[name] == nil {
		live += weight(name)
	}
	if b.outranked(n) || live > o.limit(n) {
		return false
	}
	if _, charged := b.names[name]; charged {
		return true // Taking it back adds nothing to the Node.
	}
	// A Configuration offers nothing without its pooled name, so dead names keep it waiting only if the Node is as large as it may get.
	if n == pooledNeed {
		return b.size+sizeOf(name) <= o.options.MaxResources*fullSize
	}
	return b.spent+weight(name) <= o.limit(n)
}

// fundPooled decides whether c may serve the pooled name that it has won.
func (o *Offers) fundPooled(c *inventory.Config, name string) bool {
	r := o.resources[name]
	if name == "" || !c.Serving() || c.Spec.UsesDRA() || r != nil && r.inUse() || o.affords(name, pooledNeed) {
		delete(o.budget.unfunded, c)
		return true
	}
	if !o.budget.unfunded.Has(c) {
		o.budget.unfunded.Add(c)
		o.budget.changed = true
	}
	return false
}

func needOf(d *inventory.Device) need {
	if d.Config.HasBrokers {
		return brokerNeed
	}
	return plainNeed
}

// fundOwn decides whether d has a resource of its own. Past the budget its pooled one still serves it.
func (o *Offers) fundOwn(d *inventory.Device) {
	b := &o.budget
	waited := b.waiting[needOf(d)].Has(d)
	delete(b.waiting[brokerNeed], d)
	delete(b.waiting[plainNeed], d)
	name := o.ownName(d)
	if name == "" || !o.offered(d) {
		return
	}
	if o.mayHaveOwn(d, name) {
		delete(o.unnamed, d)
		return
	}
	o.unnamed.Add(d)
	b.waiting[needOf(d)].Add(d)
	b.changed = b.changed || !waited && needOf(d) == brokerNeed
}

func (o *Offers) mayHaveOwn(d *inventory.Device, name string) bool {
	switch r := o.resources[name]; {
	case r != nil && r.holds > 0:
		return true
	case r != nil && !o.unnamed.Has(d): // It keeps what it has.
		return len(o.listed[d]) >= 2*d.Config.Spec.Slots() || o.fitsIDs(d)
	}
	return !o.budget.restoring && o.fitsIDs(d) && o.affords(name, needOf(d))
}

// fitsIDs keeps the own resources of large devices, which double their IDs, from the second half of the budget.
func (o *Offers) fitsIDs(d *inventory.Device) bool {
	wanted, limit := 2*d.Config.Spec.Slots(), o.maxIDs()
	if wanted > IDsPerResource {
		limit /= 2
	}
	return o.budget.ids-len(o.listed[d])+wanted <= limit
}

// nameOwn gives a device that waits its own resource, if that fits the limit of n.
func (o *Offers) nameOwn(d *inventory.Device, n need) {
	name := o.ownName(d)
	if o.unnamed.Has(d) && name != "" && o.offered(d) && o.fitsIDs(d) && o.affords(name, n) {
		delete(o.unnamed, d)
		o.resourceFor(d.Config, name)
		o.inventory.Refresh(d)
	}
}

// idsFor returns how many IDs d may have in each of its resources.
func (o *Offers) idsFor(d *inventory.Device, resources int) int {
	b := &o.budget
	delete(b.clipped, d)
	if resources == 0 {
		return 0
	}
	count := min(d.Config.Spec.Slots(), max(0, o.maxIDs()-b.ids+len(o.listed[d]))/resources)
	if count < d.Config.Spec.Slots() {
		b.clipped.Add(d)
	}
	return count
}

// shareBudget gives the room that has come free to those who wait, by need and then by age.
func (o *Offers) shareBudget() {
	b := &o.budget
	if !b.changed {
		return
	}
	for _, c := range slices.SortedFunc(maps.Keys(b.unfunded), byAge) {
		o.assign(c, o.names[c.Key].resource)
	}
	for _, d := range inventory.ByAge(b.clipped) {
		if b.ids < o.maxIDs() {
			o.inventory.Refresh(d)
		}
	}
	for _, n := range []need{brokerNeed, plainNeed} {
		for _, d := range inventory.ByAge(b.waiting[n]) {
			o.nameOwn(d, n)
		}
	}
	o.makeRoom()
	b.changed = false
}

func byAge(a, b *inventory.Config) int {
	return cmp.Or(a.Created.Compare(b.Created), a.Key.Compare(b.Key))
}

// makeRoom takes unheld names from lower needs, for as much as higher ones will still lack once the dead names are off the Node.
func (o *Offers) makeRoom() {
	b := &o.budget
	if !b.outranked(plainNeed) {
		return
	}
	inUse := 0
	for name, r := range o.resources {
		if r.inUse() {
			inUse += weight(name)
		}
	}
	for c := range b.unfunded {
		inUse += weight(o.names[c.Key].resource)
	}
	withBrokers := inUse
	for d := range b.waiting[brokerNeed] {
		withBrokers += weight(o.ownName(d))
	}
	excess := inUse - o.limit(pooledNeed)
	if withBrokers > inUse {
		excess -= o.takeNamesFrom(plainNeed, withBrokers-o.limit(brokerNeed))
	} else {
		excess -= o.takeNamesFrom(plainNeed, excess)
	}
	o.takeNamesFrom(brokerNeed, excess)
}

// takeNamesFrom returns the weight that it has freed.
func (o *Offers) takeNamesFrom(n need, wanted int) (freed int) {
	for _, key := range o.inventory.InstanceKeys() {
		d := o.inventory.Device(key)
		if name := o.ownResource(d); freed < wanted && needOf(d) == n && o.offered(d) && o.resources[name] != nil && o.resources[name].holds == 0 {
			o.unnamed.Add(d)
			o.inventory.Refresh(d)
			freed += weight(name)
		}
	}
	return freed
}

// shortfall says what the budget keeps from a Configuration. Devices that only lack their own names are no fault.
func (o *Offers) shortfall(c *inventory.Config) inventory.Fault {
	b := &o.budget
	if !b.unfunded.Has(c) && len(b.clipped)+len(b.waiting[brokerNeed])+len(b.waiting[plainNeed]) == 0 {
		return inventory.Fault{}
	}
	cause := fmt.Sprintf("the node's budget of %d resource names and %d IDs is used up, counting names for some minutes after they go; "+
		"raise the agent's --max-resources", o.options.MaxResources, o.maxIDs())
	unnamed, clipped := 0, 0
	for _, d := range c.Devices() {
		if b.waiting[needOf(d)].Has(d) {
			unnamed++
		}
		if b.clipped.Has(d) {
			clipped++
		}
	}
	switch {
	case b.unfunded.Has(c):
		return inventory.Fault{Reason: api.ReasonLimitExceeded, Message: o.names[c.Key].resource + " is not offered: " + cause}
	case clipped > 0:
		return inventory.Fault{Reason: api.ReasonLimitExceeded, Message: fmt.Sprintf("%d devices are offered with less than their capacity: %s", clipped, cause)}
	case unnamed > 0 && c.HasBrokers:
		return inventory.Fault{Reason: api.ReasonLimitExceeded, Message: fmt.Sprintf("%d devices have no resource of their own, which their brokers need: %s", unnamed, cause)}
	case unnamed > 0:
		return inventory.Fault{Reason: api.ReasonDevicesFound, Message: fmt.Sprintf("%d devices have no resource of their own, and are served by %s alone: %s", unnamed, o.names[c.Key].resource, cause)}
	}
	return inventory.Fault{}
}
