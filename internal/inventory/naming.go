package inventory

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/petiole/petiole/pkg/api"
)

// naming is a Configuration's part in the contest for pooled resource names, which are node-wide.
type naming struct {
	// stored is status.resourceName.
	stored string
	// wanted is the first choice, then the fallback if there is one.
	wanted []string
	// resource is the name won, or empty.
	resource string
	// unfunded is set while the node's budget has no room for that name.
	unfunded bool
	// lastResource is the latest name won. Holders pass it on to a re-created Configuration.
	lastResource string
}

func (c *config) chosenName() string {
	if c.spec == nil || c.inherited {
		return ""
	}
	return c.spec.ResourceName
}

func (inv *Inventory) wantedNames(c *config) []string {
	if c.deleted {
		return nil
	}
	if chosen := c.chosenName(); chosen != "" {
		// Configurations for different nodes may choose one name.
		if !c.selected {
			return nil
		}
		return []string{chosen}
	}
	plain, namespaced := api.PooledResource(c.key.Name), api.NamespacedResource(c.key)
	first := plain
	switch {
	case c.stored == plain || c.stored == namespaced:
		first = c.stored
	case c.spec == nil || c.inherited:
		return nil
	case c.lastResource == namespaced || c.holds > 0 && c.lastResource == plain:
		first = c.lastResource
	case inv.options.NamespacedNames:
		first = namespaced
	}
	return slices.Compact([]string{first, namespaced})
}

// contend enters c's present wishes, and settles each name that it wanted or wants.
func (inv *Inventory) contend(c *config) {
	before := c.wanted
	for _, name := range before {
		delete(inv.contenders[name], c)
		if len(inv.contenders[name]) == 0 {
			delete(inv.contenders, name)
		}
	}
	c.wanted = inv.wantedNames(c)
	for _, name := range c.wanted {
		contenders := inv.contenders[name]
		contenders.add(c)
		inv.contenders[name] = contenders
	}
	if !slices.Contains(c.wanted, c.resource) {
		inv.assign(c, "")
	}
	for _, name := range slices.Concat(c.wanted, before) {
		inv.award(name)
	}
}

// award lets each contender for name take the best that it can get.
func (inv *Inventory) award(name string) {
	contenders := slices.SortedFunc(maps.Keys(inv.contenders[name]), byClaimTo(name))
	// Losers let go first, since a name that is in use cannot be taken.
	for _, c := range contenders {
		if c.resource == name && inv.rival(c, name) != nil {
			inv.assign(c, "")
		}
	}
	for _, c := range contenders {
		inv.assign(c, inv.bestName(c))
		inv.dirty.configs.add(c.key) // Its report names the rival.
	}
}

// byClaimTo sorts the strongest claim first: a stored name, then live holders, then age.
func byClaimTo(name string) func(a, b *config) int {
	weakness := func(c *config) int {
		switch {
		case c.wanted[0] != name:
			return 3
		case c.stored == name:
			return 0
		case c.holds > 0 && c.lastResource == name:
			return 1
		}
		return 2
	}
	return func(a, b *config) int {
		return cmp.Or(cmp.Compare(weakness(a), weakness(b)), a.created.Compare(b.created), cmp.Compare(a.uid, b.uid))
	}
}

// rival returns the contender with the strongest claim to name, unless that is c.
func (inv *Inventory) rival(c *config, name string) *config {
	best := slices.MinFunc(slices.Collect(maps.Keys(inv.contenders[name])), byClaimTo(name))
	if best == c {
		return nil
	}
	return best
}

// occupant returns the other Configuration that offers or holds IDs under name on this node.
func (inv *Inventory) occupant(c *config, name string) *config {
	if r := inv.resources[name]; r != nil && r.owner != c && r.inUse() {
		return r.owner
	}
	return nil
}

func (inv *Inventory) bestName(c *config) string {
	// A fallback is kept even before it is stored: deleting one Configuration never renames another.
	if c.resource != "" && c.stored != c.wanted[0] && inv.rival(c, c.resource) == nil {
		return c.resource
	}
	for _, name := range c.wanted {
		switch {
		case inv.rival(c, name) != nil:
		case inv.occupant(c, name) == nil:
			return name
		case name == c.stored:
			return "" // The other nodes use this name, so wait for it.
		}
	}
	return ""
}

func (inv *Inventory) assign(c *config, name string) {
	unfunded := !inv.fundPooled(c, name)
	if c.resource != name || c.unfunded != unfunded {
		inv.unpin(c)
		c.resource, c.unfunded = name, unfunded
		c.lastResource = cmp.Or(name, c.lastResource)
		inv.pin(c)
		inv.refreshAll(c)
	}
	inv.pin(c)
}

// pin has the pooled resource exist even without devices, so that the kubelet refuses pods that are
// bound to the node, instead of starting them with no device.
func (inv *Inventory) pin(c *config) {
	if name := c.resource; name != "" && c.serving() && !c.unfunded {
		inv.resourceFor(c, name).pinned = true
	} else {
		inv.unpin(c)
	}
}

func (inv *Inventory) unpin(c *config) {
	if r := inv.resources[c.resource]; r != nil && r.owner == c && r.pinned {
		r.pinned = false
		inv.dirty.resources.add(c.resource)
	}
}

// lostName says why c does not have its first choice.
func (inv *Inventory) lostName(c *config) string {
	name := c.wanted[0]
	if rival := inv.rival(c, name); rival != nil {
		return fmt.Sprintf("%s belongs to Configuration %s", name, rival.key)
	}
	if occupant := inv.occupant(c, name); occupant != nil {
		return fmt.Sprintf("%s is still in use on this node for Configuration %s", name, occupant.key)
	}
	return name + " was in use on this node"
}

// NameToStore returns what status.resourceName must be set to, or "" if it needs no write.
func (inv *Inventory) NameToStore(key api.Key) string {
	if c := inv.configs[key]; c != nil && c.serving() && c.resource != c.stored {
		return c.resource
	}
	return ""
}
