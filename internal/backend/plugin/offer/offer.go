// Package offer decides what the kubelet's device plugin API is told of an inventory: resource names, IDs,
// preferences and answers, and who holds each ID. Like the inventory, it does no I/O and has one owner.
package offer

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/petiole/petiole/internal/base/set"
	"github.com/petiole/petiole/internal/inventory"
	"github.com/petiole/petiole/pkg/api"
)

// Options are the facts that never change.
type Options struct {
	// AllowedDomains may be used in spec.resourceName, beside akri.sh and its subdomains.
	AllowedDomains []string
	// NamespacedNames gives every new Configuration <namespace>.akri.sh/<name>.
	NamespacedNames bool
	// MaxResources is the node's budget of resource names, and DefaultMaxResources if zero.
	MaxResources int
}

// DefaultDomains are generic-device-plugin's two.
func DefaultDomains() []string { return []string{"squat.ai", "devic.es"} }

// Offers is the inventory.Backend for device plugins.
type Offers struct {
	options   Options
	inventory *inventory.Inventory

	names map[api.Key]naming
	// contenders are the Configurations that could take each pooled resource name.
	contenders map[string]set.Of[*inventory.Config]
	budget     budget

	resources map[string]*resource
	// listed are each device's IDs in the kubelet's lists.
	listed map[*inventory.Device][]ticket
	// unnamed devices have no resource of their own, for lack of room in the budget.
	unnamed set.Of[*inventory.Device]
	// lingering is in order of expiry.
	lingering []expiry

	holds   map[ticket]*hold
	answers map[string]*answer
	grants  Mark
	// strays are the IDs that pods hold and that no known device has.
	strays  map[ticket]stray
	foreign []inventory.ForeignUse
	// restored is set if the state file told which slots are taken.
	restored bool
	// tookOver is set once all Instances have been searched for Akri's holds.
	tookOver bool

	pending pending
}

// pending is what Changes has yet to tell.
type pending struct {
	specs, resources set.Of[string]
	findHolders      bool
}

// New returns the back end of an empty inventory.
func New(inv *inventory.Inventory, options Options) *Offers {
	options.MaxResources = cmp.Or(options.MaxResources, DefaultMaxResources)
	o := &Offers{
		options:    options,
		inventory:  inv,
		names:      map[api.Key]naming{},
		contenders: map[string]set.Of[*inventory.Config]{},
		budget:     budget{names: map[string]time.Time{}},
		resources:  map[string]*resource{},
		listed:     map[*inventory.Device][]ticket{},
		holds:      map[ticket]*hold{},
		answers:    map[string]*answer{},
	}
	inv.AddBackend(o)
	return o
}

// Changes is what the owner has to act on, after the inventory's links.
type Changes struct {
	// Specs name the CDI specs that may have changed. They come before Resources.
	Specs     []string
	Resources []Resource
	// FindHolders is set when SetHolders should be called soon.
	FindHolders bool
}

// Changes returns what has changed since the last call. It may change the inventory, so take that one's afterwards.
func (o *Offers) Changes() Changes {
	for name := range o.pending.resources {
		o.dropIfEmpty(name) // Its room is shared out now, since no further step may come.
	}
	o.shareBudget()
	changed := o.pending
	o.pending = pending{}
	changes := Changes{Specs: slices.Sorted(maps.Keys(changed.specs)), FindHolders: changed.findHolders}
	for _, name := range slices.Sorted(maps.Keys(changed.resources)) {
		changes.Resources = append(changes.Resources, o.publish(name))
	}
	return changes
}

// Repeat has the next Changes tell of these again, as they are then. It is for an owner that could not act on them.
func (o *Offers) Repeat(changes Changes) {
	for _, resource := range changes.Resources {
		o.pending.resources.Add(resource.Name)
	}
	o.pending.specs.Add(changes.Specs...)
	o.pending.findHolders = true
}
