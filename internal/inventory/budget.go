package inventory

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/petiole/petiole/pkg/api"
)

const (
	// DefaultMaxResources keeps a Node under 256 KiB, and the kubelet's growth under 150 MiB.
	// Each resource costs the kubelet a connection, of about 0.2 MiB with its share of garbage.
	DefaultMaxResources = 400
	// nameBytes is the length for which a name counts once. A Node has each name four times or more.
	nameBytes = 100
	// idsPerResource sets the budget of IDs. The kubelet saves all of a node's at each change of any list.
	idsPerResource = 50
	// kubeletMemory is how long the kubelet keeps a resource that has gone, and puts it back on its Node.
	kubeletMemory = 5 * time.Minute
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
	// spent is the weight of names, and live that of the live ones.
	spent, live int
	// ids counts the IDs that devices have in lists.
	ids int

	// unfunded lack their pooled name, unnamed their own, and clipped some of their IDs.
	unfunded set[*config]
	unnamed  [plainNeed + 1]set[*device]
	clipped  set[*device]
	// stirred is set when those may be better off by a new look.
	stirred bool
	// restoring keeps devices from names until all Configurations have theirs.
	restoring bool
}

func weight(name string) int { return (len(name) + nameBytes - 1) / nameBytes }

// limit leaves room for each higher need, since a name that is given up counts for minutes more.
func (inv *Inventory) limit(n need) int {
	eighths := [...]int{pooledNeed: 8, brokerNeed: 7, plainNeed: 6}
	return inv.options.MaxResources * eighths[n] / 8
}

func (inv *Inventory) maxIDs() int { return inv.options.MaxResources * idsPerResource }

func (b *budget) charge(name string) {
	if _, charged := b.names[name]; !charged {
		b.spent += weight(name)
	}
	b.names[name] = time.Time{}
	b.live += weight(name)
}

func (b *budget) bury(name string, now time.Time) {
	b.names[name] = now
	b.live -= weight(name)
	b.stirred = true
}

// SetNamesOnNode takes in those of the Node's resource names that are ours and unused.
// It reports whether any dead name still counts, so that the Node must be looked at again.
func (inv *Inventory) SetNamesOnNode(unused []string) (anyDead bool) {
	b, onNode := &inv.budget, set[string]{}
	for _, name := range unused {
		onNode.add(name)
		if _, charged := b.names[name]; !charged {
			b.names[name] = time.Time{}
			b.spent += weight(name)
		}
	}
	for name, died := range b.names {
		if _, there := onNode[name]; !there && inv.resources[name] == nil && inv.options.Now().Sub(died) > kubeletMemory {
			delete(b.names, name)
			b.spent -= weight(name)
			b.stirred = true
		}
	}
	return b.spent > b.live
}

func (b *budget) outranked(n need) bool {
	return n > pooledNeed && len(b.unfunded) > 0 || n > brokerNeed && len(b.unnamed[brokerNeed]) > 0
}

// affords reports whether a name that is not in use may be taken.
func (inv *Inventory) affords(name string, n need) bool {
	b := &inv.budget
	live, spent := b.live, b.spent
	if inv.resources[name] == nil {
		live += weight(name)
	}
	if _, charged := b.names[name]; charged {
		spent = 0 // Taking it back adds nothing to the Node.
	} else {
		spent += weight(name)
	}
	return !b.outranked(n) && max(live, spent) <= inv.limit(n)
}

// fundPooled decides whether c may serve the pooled name that it has won.
func (inv *Inventory) fundPooled(c *config, name string) bool {
	r := inv.resources[name]
	if name == "" || !c.serving() || r != nil && r.inUse() || inv.affords(name, pooledNeed) {
		delete(inv.budget.unfunded, c)
		return true
	}
	if _, known := inv.budget.unfunded[c]; !known {
		inv.budget.unfunded.add(c)
		inv.budget.stirred = true
	}
	return false
}

func (d *device) need() need {
	if d.config.hasBrokers {
		return brokerNeed
	}
	return plainNeed
}

// fundOwn decides whether d has a resource of its own. Past the budget its pooled one still serves it.
func (inv *Inventory) fundOwn(d *device) {
	b := &inv.budget
	_, waited := b.unnamed[d.need()][d]
	delete(b.unnamed[brokerNeed], d)
	delete(b.unnamed[plainNeed], d)
	name := inv.ownName(d)
	if name == "" || !d.offered() {
		return
	}
	switch r := inv.resources[name]; {
	case r != nil && r.holds > 0:
		d.unnamed = false
	case r != nil && !d.unnamed: // It keeps what it has.
		d.unnamed = len(d.listed) < 2*d.config.spec.Slots() && !inv.fitsIDs(d)
	default:
		d.unnamed = b.restoring || !inv.fitsIDs(d) || !inv.affords(name, d.need())
	}
	if d.unnamed {
		b.unnamed[d.need()].add(d)
		b.stirred = b.stirred || !waited && d.need() == brokerNeed
	}
}

// fitsIDs keeps the own resources of large devices, which double their IDs, from the second half of the budget.
func (inv *Inventory) fitsIDs(d *device) bool {
	wanted, limit := 2*d.config.spec.Slots(), inv.maxIDs()
	if wanted > idsPerResource {
		limit /= 2
	}
	return inv.budget.ids-len(d.listed)+wanted <= limit
}

// nameOwn gives a device that waits its own resource, if that fits the limit of n.
func (inv *Inventory) nameOwn(d *device, n need) {
	name := inv.ownName(d)
	if d.unnamed && name != "" && d.offered() && inv.fitsIDs(d) && inv.affords(name, n) {
		d.unnamed = false
		inv.resourceFor(d.config, name)
		inv.refresh(d)
	}
}

// idsFor returns how many IDs d may have in each of its resources.
func (inv *Inventory) idsFor(d *device, resources int) int {
	b := &inv.budget
	delete(b.clipped, d)
	if resources == 0 {
		return 0
	}
	count := min(d.config.spec.Slots(), max(0, inv.maxIDs()-b.ids+len(d.listed))/resources)
	if count < d.config.spec.Slots() {
		b.clipped.add(d)
	}
	return count
}

func sortedDevices(devices set[*device]) []*device {
	return slices.SortedFunc(maps.Keys(devices), func(a, b *device) int {
		return cmp.Or(a.config.created.Compare(b.config.created), a.key().Compare(b.key()))
	})
}

// shareBudget gives the room that has come free to those who wait, by need and then by age.
func (inv *Inventory) shareBudget() {
	b := &inv.budget
	if !b.stirred {
		return
	}
	for _, c := range slices.SortedFunc(maps.Keys(b.unfunded), byAge) {
		inv.assign(c, c.resource)
	}
	for _, d := range sortedDevices(b.clipped) {
		if b.ids < inv.maxIDs() {
			inv.refresh(d)
		}
	}
	for _, n := range []need{brokerNeed, plainNeed} {
		for _, d := range sortedDevices(b.unnamed[n]) {
			inv.nameOwn(d, n)
		}
	}
	inv.makeRoom()
	b.stirred = false
}

func byAge(a, b *config) int { return cmp.Or(a.created.Compare(b.created), a.key.Compare(b.key)) }

// makeRoom takes unheld names from lower needs, for as much as higher ones will lack once the dead are gone.
func (inv *Inventory) makeRoom() {
	b := &inv.budget
	if !b.outranked(plainNeed) {
		return
	}
	inUse := 0
	for name, r := range inv.resources {
		if r.inUse() {
			inUse += weight(name)
		}
	}
	for c := range b.unfunded {
		inUse += weight(c.resource)
	}
	withBrokers := inUse
	for d := range b.unnamed[brokerNeed] {
		withBrokers += weight(inv.ownName(d))
	}
	excess := inUse - inv.limit(pooledNeed)
	if withBrokers > inUse {
		excess -= inv.revoke(plainNeed, withBrokers-inv.limit(brokerNeed))
	} else {
		excess -= inv.revoke(plainNeed, excess)
	}
	inv.revoke(brokerNeed, excess)
}

// revoke returns the weight that it has freed.
func (inv *Inventory) revoke(n need, wanted int) (freed int) {
	for _, key := range sortedKeys(inv.instances) {
		d := inv.instances[key]
		if name := inv.ownResource(d); freed < wanted && d.need() == n && d.offered() && inv.resources[name] != nil && inv.resources[name].holds == 0 {
			d.unnamed = true
			inv.refresh(d)
			freed += weight(name)
		}
	}
	return freed
}

// shortfall says what the budget keeps from a Configuration. Devices that only lack their own names are no fault.
func (inv *Inventory) shortfall(c *config) fault {
	b := &inv.budget
	if _, unfunded := b.unfunded[c]; !unfunded && len(b.clipped)+len(b.unnamed[brokerNeed])+len(b.unnamed[plainNeed]) == 0 {
		return fault{}
	}
	cause := fmt.Sprintf("the node's budget of %d resource names and %d IDs is used up, counting names for some minutes after they go; "+
		"raise the agent's --max-resources", inv.options.MaxResources, inv.maxIDs())
	unnamed, clipped := 0, 0
	for _, d := range c.devices {
		if _, waits := b.unnamed[d.need()][d]; waits {
			unnamed++
		}
		if _, lacks := b.clipped[d]; lacks {
			clipped++
		}
	}
	switch _, unfunded := b.unfunded[c]; {
	case unfunded:
		return fault{api.ReasonLimitExceeded, c.resource + " is not offered: " + cause}
	case clipped > 0:
		return fault{api.ReasonLimitExceeded, fmt.Sprintf("%d devices are offered with less than their capacity: %s", clipped, cause)}
	case unnamed > 0 && c.hasBrokers:
		return fault{api.ReasonLimitExceeded, fmt.Sprintf("%d devices have no resource of their own, which their brokers need: %s", unnamed, cause)}
	case unnamed > 0:
		return fault{api.ReasonDevicesFound, fmt.Sprintf("%d devices have no resource of their own, and are served by %s alone: %s", unnamed, c.resource, cause)}
	}
	return fault{}
}
