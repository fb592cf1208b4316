// Package inventory decides which devices, names, slots and lists should exist on one node. It does
// no I/O, and is not safe for concurrent use: its owner feeds it facts, then acts on its Changes.
package inventory

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/petiole/petiole/pkg/api"
)

// Options are the facts that never change.
type Options struct {
	Node string
	// LinkDir is the folder of the stable links, as the host sees it.
	LinkDir string
	// AllowedDomains may be used in spec.resourceName, beside akri.sh and its subdomains.
	AllowedDomains []string
	// NamespacedNames gives every new Configuration <namespace>.akri.sh/<name>.
	NamespacedNames bool
	// LocalHandlers need no credentials. Other handlers' discoveryProperties are kept off the disk.
	LocalHandlers []string
	// MaxResources is the node's budget of resource names, and DefaultMaxResources if zero.
	MaxResources int
	// NoCDI says why no CDI spec can be written. It is empty if they can.
	NoCDI string
	Now   func() time.Time
}

// DefaultDomains are generic-device-plugin's two.
func DefaultDomains() []string { return []string{"squat.ai", "devic.es"} }

// Inventory is the state of one node.
type Inventory struct {
	options Options

	configs   map[api.Key]*config
	instances map[api.Key]*device
	shared    map[api.Key]*device
	resources map[string]*resource
	holds     map[ticket]*hold
	answers   map[string]*answer
	// contenders are the Configurations that could take each pooled resource name.
	contenders map[string]set[*config]
	// users are the present devices that have each host node, in order of arrival.
	users map[string][]*device
	// strays are the IDs that pods hold and that no known device has.
	strays map[ticket]api.Key
	// foreign are other plugins' grants that may be of these devices.
	foreign []foreignUse
	budget  budget
	// inherited is set once all Instances have been searched for Akri's claims.
	inherited bool
	// lingering is in order of expiry.
	lingering []expiry

	// labels is nil until the Node has been seen.
	labels map[string]string
	// synced is set once the API server has listed the Configurations.
	synced bool
	// restored is set if the state file told which slots are taken.
	restored bool
	online   bool
	runtime  Runtime
	grants   Mark

	dirty dirt
}

type set[T comparable] map[T]struct{}

func (s *set[T]) add(item T) {
	if *s == nil {
		*s = set[T]{}
	}
	(*s)[item] = struct{}{}
}

func (s *set[T]) addAll(items []T) {
	for _, item := range items {
		s.add(item)
	}
}

// dirt is what Changes has yet to tell, so that one change costs the same whatever the total.
type dirt struct {
	configs   set[api.Key]
	rescans   set[api.Key]
	instances set[api.Key]
	shared    set[api.Key]
	links     set[api.Key]
	specs     set[string]
	rivals    set[*device]
	resources set[string]
	notices   []Notice
	save      bool
	taken     bool
	runtime   bool
}

// New returns an empty Inventory.
func New(options Options) (*Inventory, error) {
	if options.Node == "" || options.LinkDir == "" || options.Now == nil {
		return nil, errors.New("an inventory needs a node name, a link folder and a clock")
	}
	options.MaxResources = cmp.Or(options.MaxResources, DefaultMaxResources)
	return &Inventory{
		budget:     budget{names: map[string]time.Time{}},
		options:    options,
		configs:    map[api.Key]*config{},
		instances:  map[api.Key]*device{},
		shared:     map[api.Key]*device{},
		resources:  map[string]*resource{},
		holds:      map[ticket]*hold{},
		answers:    map[string]*answer{},
		contenders: map[string]set[*config]{},
		users:      map[string][]*device{},
	}, nil
}

// Notice is something to tell users about a Configuration.
type Notice struct {
	Key     api.Key
	UID     types.UID
	Warning bool
	Reason  string
	Message string
}

// Changes is what the owner has to act on.
type Changes struct {
	// Links and Specs come before Resources: a device must be reachable before it is offered.
	Links []Links
	// Specs are the names of those that may have changed.
	Specs     []string
	Resources []Resource
	// Configurations may have another Discovery, NameToStore or Report.
	Configurations []api.Key
	// Rescans are those among them whose last scan no longer counts. Their discovery must start afresh.
	Rescans []api.Key
	// Instances are local ones, by name. Shared ones are by SharedKey.
	Instances, Shared []api.Key
	Notices           []Notice
	// Save is set when Saved has changed.
	Save bool
	// Taken is set when a slot has been taken, whose holder must now be watched.
	Taken bool
	// Runtime is set when what Runtime returns has changed.
	Runtime bool
}

// Changes returns what has changed since the last call.
func (inv *Inventory) Changes() Changes {
	inv.shareBudget()
	configurations := sortedKeys(inv.dirty.configs)
	for _, key := range configurations {
		if c := inv.configs[key]; c != nil {
			inv.announce(c)
		}
	}
	dirty := inv.dirty
	inv.dirty = dirt{}
	changes := Changes{
		Configurations: configurations,
		Rescans:        sortedKeys(dirty.rescans),
		Instances:      sortedKeys(dirty.instances),
		Shared:         sortedKeys(dirty.shared),
		Notices:        dirty.notices,
		Specs:          slices.Sorted(maps.Keys(dirty.specs)),
		Save:           dirty.save,
		Taken:          dirty.taken,
		Runtime:        dirty.runtime,
	}
	for _, key := range sortedKeys(dirty.links) {
		changes.Links = append(changes.Links, inv.Links(key))
	}
	for _, name := range slices.Sorted(maps.Keys(dirty.resources)) {
		changes.Resources = append(changes.Resources, inv.publish(name))
	}
	return changes
}

// Repeat has the next Changes tell of these again, as they are then. It is for an owner that could not act on them.
func (inv *Inventory) Repeat(changes Changes) {
	for _, links := range changes.Links {
		inv.dirty.links.add(links.Instance)
	}
	for _, resource := range changes.Resources {
		inv.dirty.resources.add(resource.Name)
	}
	inv.dirty.specs.addAll(changes.Specs)
	inv.dirty.configs.addAll(changes.Configurations)
	inv.dirty.rescans.addAll(changes.Rescans)
	inv.dirty.instances.addAll(changes.Instances)
	inv.dirty.shared.addAll(changes.Shared)
	inv.dirty.save, inv.dirty.taken, inv.dirty.runtime = true, true, true
}

func (inv *Inventory) notify(c *config, warning bool, reason, message string) {
	if !c.deleted {
		inv.dirty.notices = append(inv.dirty.notices, Notice{c.key, c.uid, warning, reason, message})
	}
}

func sortedKeys[V any](byKey map[api.Key]V) []api.Key {
	if len(byKey) == 0 {
		return nil
	}
	keys := slices.AppendSeq(make([]api.Key, 0, len(byKey)), maps.Keys(byKey))
	slices.SortFunc(keys, api.Key.Compare)
	return keys
}
