// Package inventory knows one node's devices: their identity, their capacity and their holders. How they are
// offered to pods is a Backend's business. It does no I/O, and is not safe for concurrent use: its owner
// feeds it facts, then acts on its Changes.
package inventory

import (
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/petiole/petiole/internal/base/set"
	"github.com/petiole/petiole/pkg/api"
)

// Options are the facts that never change.
type Options struct {
	Node string
	// LinkDir is the directory of the stable links, as the host sees it.
	LinkDir string
	// LocalHandlers need no credentials. Other handlers' discoveryProperties are kept off the disk.
	LocalHandlers []string
	// NoCDI says why no CDI spec can be written. It is empty if they can.
	NoCDI string
	Now   func() time.Time
}

// Inventory is the state of one node.
type Inventory struct {
	options  Options
	backends backends

	configs map[api.Key]*Config
	// instances has every device by its Instance's name, and shared the shared ones by SharedKey.
	instances map[api.Key]*Device
	shared    map[api.Key]*Device
	holds     set.Of[*Hold]
	// users are the present devices that have each device file, in order of arrival.
	users   map[string][]*Device
	foreign []ForeignUse

	// labels is nil until the Node has been seen.
	labels map[string]string
	// synced is set once the API server has listed the Configurations.
	synced  bool
	online  bool
	runtime Runtime
	// failedClaims counts them for all devices, which puts them in order.
	failedClaims uint64

	pending pending
}

// New returns an empty Inventory, which needs a Backend before it is used.
func New(options Options) (*Inventory, error) {
	if options.Node == "" || options.LinkDir == "" || options.Now == nil {
		return nil, errors.New("an inventory needs a node name, a link directory and a clock")
	}
	return &Inventory{
		options:   options,
		configs:   map[api.Key]*Config{},
		instances: map[api.Key]*Device{},
		shared:    map[api.Key]*Device{},
		users:     map[string][]*Device{},
	}, nil
}

// Node returns the Node's name.
func (inv *Inventory) Node() string { return inv.options.Node }

// Now reads the inventory's clock.
func (inv *Inventory) Now() time.Time { return inv.options.Now() }

// Device returns the present or remembered device that has an Instance's name, or nil.
func (inv *Inventory) Device(instance api.Key) *Device { return inv.instances[instance] }

// InstanceKeys names every device, shared or not, that is present or remembered.
func (inv *Inventory) InstanceKeys() []api.Key { return sortedKeys(inv.instances) }

func sortedKeys[V any](byKey map[api.Key]V) []api.Key {
	if len(byKey) == 0 {
		return nil
	}
	keys := slices.AppendSeq(make([]api.Key, 0, len(byKey)), maps.Keys(byKey))
	slices.SortFunc(keys, api.Key.Compare)
	return keys
}
