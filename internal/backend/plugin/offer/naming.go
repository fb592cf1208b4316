package offer

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/petiole/petiole/internal/inventory"
	"github.com/petiole/petiole/pkg/api"
)

// naming is a Configuration's part in the contest for pooled resource names, which are node-wide.
// One that uses DRA takes part too, since its DeviceClass stands in for that name.
type naming struct {
	// wanted is the first choice, then the fallback if there is one.
	wanted []string
	// resource is the name won, or empty.
	resource string
	// unfunded is set while the node's budget has no room for that name.
	unfunded bool
	// lastResource is the latest name won. Holders pass it on to a re-created Configuration.
	lastResource string
}

// Check is part of inventory.Backend.
func (o *Offers) Check(spec *api.ConfigurationSpec) *api.FieldError {
	if spec.ResourceName == "" || api.InDomains(spec.ResourceName, o.options.AllowedDomains) {
		return nil
	}
	allowed := strings.Join(append([]string{api.Group}, o.options.AllowedDomains...), ", ")
	return &api.FieldError{Field: "spec.resourceName", Err: fmt.Errorf(
		"the domain of %q is not allowed; use one of %s, or add it to the agent's --allowed-domains", spec.ResourceName, allowed)}
}

func (o *Offers) wantedNames(c *inventory.Config) []string {
	state := c.State()
	hasOwnSpec := state == inventory.Serving || state == inventory.NotSelected
	if state == inventory.Deleted {
		return nil
	}
	if hasOwnSpec && c.Spec.ResourceName != "" {
		// Configurations for different nodes may choose one name.
		if state == inventory.NotSelected {
			return nil
		}
		return []string{c.Spec.ResourceName}
	}
	plain, namespaced, last := api.PooledResource(c.Key.Name), api.NamespacedResource(c.Key), o.names[c.Key].lastResource
	first := plain
	switch {
	case c.StoredName == plain || c.StoredName == namespaced:
		first = c.StoredName
	case !hasOwnSpec:
		return nil
	case last == namespaced || c.Held > 0 && last == plain:
		first = last
	case o.options.NamespacedNames:
		first = namespaced
	}
	return slices.Compact([]string{first, namespaced})
}

// ConfigChanged is part of inventory.Backend. It settles each name that c wanted or now wants.
func (o *Offers) ConfigChanged(c *inventory.Config) {
	names := o.names[c.Key]
	before := names.wanted
	for _, name := range before {
		delete(o.contenders[name], c)
		if len(o.contenders[name]) == 0 {
			delete(o.contenders, name)
		}
	}
	names.wanted = o.wantedNames(c)
	o.names[c.Key] = names
	for _, name := range names.wanted {
		contenders := o.contenders[name]
		contenders.Add(c)
		o.contenders[name] = contenders
	}
	if !slices.Contains(names.wanted, names.resource) {
		o.assign(c, "")
	}
	for _, name := range slices.Concat(names.wanted, before) {
		o.award(name)
	}
	if c.State() == inventory.Deleted && c.Held == 0 {
		delete(o.names, c.Key)
	}
}

// award lets each contender for name take the best that it can get.
func (o *Offers) award(name string) {
	contenders := slices.SortedFunc(maps.Keys(o.contenders[name]), o.byRightTo(name))
	// Losers let go first, since a name that is in use cannot be taken.
	for _, c := range contenders {
		if o.names[c.Key].resource == name && o.rival(c, name) != nil {
			o.assign(c, "")
		}
	}
	for _, c := range contenders {
		o.assign(c, o.bestName(c))
		o.inventory.StatusChanged(c) // Its report names the rival.
	}
}

// byRightTo sorts the strongest right first: a stored name, then live holders, then age.
func (o *Offers) byRightTo(name string) func(a, b *inventory.Config) int {
	weakness := func(c *inventory.Config) int {
		switch {
		case o.names[c.Key].wanted[0] != name:
			return 3
		case c.StoredName == name:
			return 0
		case c.Held > 0 && o.names[c.Key].lastResource == name:
			return 1
		}
		return 2
	}
	return func(a, b *inventory.Config) int {
		return cmp.Or(cmp.Compare(weakness(a), weakness(b)), a.Created.Compare(b.Created), cmp.Compare(a.UID, b.UID))
	}
}

// rival returns the contender with the strongest right to name, unless that is c.
func (o *Offers) rival(c *inventory.Config, name string) *inventory.Config {
	best := slices.MinFunc(slices.Collect(maps.Keys(o.contenders[name])), o.byRightTo(name))
	if best == c {
		return nil
	}
	return best
}

// occupant returns the other Configuration that offers or holds IDs under name on this node.
func (o *Offers) occupant(c *inventory.Config, name string) *inventory.Config {
	if r := o.resources[name]; r != nil && r.owner != c && r.inUse() {
		return r.owner
	}
	return nil
}

func (o *Offers) bestName(c *inventory.Config) string {
	names := o.names[c.Key]
	// A fallback is kept even before it is stored: deleting one Configuration never renames another.
	if names.resource != "" && c.StoredName != names.wanted[0] && o.rival(c, names.resource) == nil {
		return names.resource
	}
	for _, name := range names.wanted {
		switch {
		case o.rival(c, name) != nil:
		case o.occupant(c, name) == nil:
			return name
		case name == c.StoredName:
			return "" // The other nodes use this name, so wait for it.
		}
	}
	return ""
}

func (o *Offers) assign(c *inventory.Config, name string) {
	unfunded := !o.fundPooled(c, name)
	if names := o.names[c.Key]; names.resource != name || names.unfunded != unfunded {
		o.unpin(c)
		names.resource, names.unfunded = name, unfunded
		names.lastResource = cmp.Or(name, names.lastResource)
		o.names[c.Key] = names
		o.pin(c)
		o.inventory.RefreshAll(c)
	}
	o.pin(c)
}

// pin has the pooled resource exist even without devices, so that the kubelet refuses pods that are
// bound to the node, instead of starting them with no device.
func (o *Offers) pin(c *inventory.Config) {
	if name := o.names[c.Key].resource; name != "" && c.Serving() && !c.Spec.UsesDRA() && !o.names[c.Key].unfunded {
		o.resourceFor(c, name).pinned = true
	} else {
		o.unpin(c)
	}
}

func (o *Offers) unpin(c *inventory.Config) {
	if r := o.resources[o.names[c.Key].resource]; r != nil && r.owner == c && r.pinned {
		r.pinned = false
		o.pending.resources.Add(o.names[c.Key].resource)
	}
}

// lostName says why c does not have its first choice.
func (o *Offers) lostName(c *inventory.Config) string {
	name := o.names[c.Key].wanted[0]
	if rival := o.rival(c, name); rival != nil {
		return fmt.Sprintf("%s belongs to Configuration %s", name, rival.Key)
	}
	if occupant := o.occupant(c, name); occupant != nil {
		return fmt.Sprintf("%s is still in use on this node for Configuration %s", name, occupant.Key)
	}
	return name + " was in use on this node"
}

// Status is part of inventory.Backend.
func (o *Offers) Status(c *inventory.Config) inventory.Status {
	names := o.names[c.Key]
	status := inventory.Status{Resource: names.resource, Shortfall: o.shortfall(c)}
	if names.resource == "" {
		status.Refusal = inventory.Fault{Reason: api.ReasonNameTaken, Message: o.lostName(c)}
	} else if names.resource != names.wanted[0] {
		status.Fallback = o.lostName(c)
	}
	return status
}

// NameIsTaken is part of inventory.Backend.
func (o *Offers) NameIsTaken(c *inventory.Config, digest string) bool {
	pooled := o.names[c.Key].resource
	return pooled != "" && o.occupant(c, api.DeviceResource(pooled, digest)) != nil
}
