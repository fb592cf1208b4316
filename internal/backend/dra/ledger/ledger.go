// Package ledger decides what Dynamic Resource Allocation is told of an inventory: the slots in this node's pools,
// and what each prepared ResourceClaim holds. Like the inventory, it does no I/O and has one owner.
package ledger

import (
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/types"

	"github.com/petiole/petiole/internal/base/set"
	"github.com/petiole/petiole/internal/contract/pool"
	"github.com/petiole/petiole/internal/inventory"
	"github.com/petiole/petiole/pkg/api"
)

// Ledger is the inventory.Backend for DRA.
type Ledger struct {
	inventory *inventory.Inventory
	// configs use DRA, or have used it since this process started. They are by the name of their pool on this node.
	configs map[string]*inventory.Config
	claims  map[types.UID]*claim
	// unscanned are the pools that may wait for a scan. One that finds nothing changes no device, so nothing else tells of it.
	unscanned set.Of[string]

	// driver says why the kubelet or the cluster cannot use the driver, and writeFaults why pools cannot be written.
	driver      inventory.Fault
	writeFaults map[string]error
	runtime     api.Runtime

	pending pending
}

type pending struct {
	pools, specs set.Of[string]
	holds, save  bool
}

// New returns the back end of an empty inventory.
func New(inv *inventory.Inventory) *Ledger {
	l := &Ledger{
		inventory: inv, configs: map[string]*inventory.Config{}, claims: map[types.UID]*claim{},
		driver: inventory.Fault{Reason: api.ReasonDiscovering, Message: "waiting for the kubelet to register the DRA driver"},
	}
	inv.AddBackend(l)
	return l
}

// Changes is what the owner has to act on, after the inventory's links.
type Changes struct {
	// Specs name the CDI specs that may have changed, and Pools the pools.
	Specs, Pools []string
	// Holds is set if Health or Claims may have changed.
	Holds bool
	// Save is set if Save would add something else.
	Save bool
}

// Changes returns what has changed since the last call. It may change the inventory, so take that one's afterwards.
func (l *Ledger) Changes() Changes {
	if !l.Needed() && len(l.pending.pools)+len(l.pending.specs) == 0 && !l.pending.save {
		return Changes{}
	}
	if runtime := l.inventory.RuntimeStatus(); runtime != l.runtime {
		l.runtime = runtime
		l.touchAll()
	}
	for name := range l.unscanned {
		if c := l.configs[name]; c == nil || c.Scanned() {
			delete(l.unscanned, name)
			l.pending.pools.Add(name)
		}
	}
	changed := l.pending
	l.pending = pending{}
	return Changes{
		Specs: slices.Sorted(maps.Keys(changed.specs)), Pools: slices.Sorted(maps.Keys(changed.pools)), Holds: changed.holds, Save: changed.save,
	}
}

// Repeat has the next Changes tell of these again, as they are then. It is for an owner that could not act on them.
func (l *Ledger) Repeat(changes Changes) {
	l.pending.specs.Add(changes.Specs...)
	l.pending.pools.Add(changes.Pools...)
	l.pending.holds, l.pending.save = true, true
}

// Needed is true while the kubelet may call the driver.
func (l *Ledger) Needed() bool { return len(l.configs)+len(l.claims) > 0 }

func (l *Ledger) touchAll() {
	for name, c := range l.configs {
		l.pending.pools.Add(name)
		l.inventory.StatusChanged(c)
	}
}

func (l *Ledger) localPool(c *inventory.Config) string { return pool.Name(c.Key, l.inventory.Node()) }

// ConfigChanged is part of inventory.Backend.
func (l *Ledger) ConfigChanged(c *inventory.Config) {
	if !c.Spec.UsesDRA() && len(l.configs) == 0 {
		return
	}
	name := l.localPool(c)
	if c.Spec.UsesDRA() && c.Serving() || l.configs[name] != nil {
		l.configs[name] = c
		l.unscanned.Add(name)
		l.pending.pools.Add(name)
	}
	if c.State() == inventory.Deleted && c.Held == 0 {
		delete(l.configs, name)
	}
}

// DeviceChanged is part of inventory.Backend.
func (l *Ledger) DeviceChanged(d *inventory.Device) (resource string) {
	if _, shared := d.SharedKey(); !shared && d.Config.Spec.UsesDRA() && d.Config.Serving() {
		l.pending.pools.Add(l.localPool(d.Config))
	}
	var holders []*claim
	for _, h := range d.Holds() {
		if c := l.claims[h.ResourceClaim.UID]; c != nil {
			holders = append(holders, c)
		}
	}
	if len(holders) > 0 {
		l.touchSpecs(holders...)
		l.pending.holds = true
	}
	return ""
}

// Status is part of inventory.Backend.
func (l *Ledger) Status(c *inventory.Config) inventory.Status {
	if !c.Spec.UsesDRA() {
		return inventory.Status{}
	}
	if fault := l.runtimeFault(); fault.Reason != "" {
		return inventory.Status{Refusal: fault}
	}
	if err := l.writeFaults[l.localPool(c)]; err != nil {
		return inventory.Status{Refusal: inventory.Fault{Reason: api.ReasonSliceNotWritten, Message: err.Error()}}
	}
	return inventory.Status{Refusal: l.driver}
}

// runtimeFault is set where a container might start without its device, since DRA has no way but CDI.
func (l *Ledger) runtimeFault() inventory.Fault {
	switch runtime := l.inventory.RuntimeStatus(); runtime.Injection {
	case api.InjectionCDI:
		return inventory.Fault{}
	case "":
		return inventory.Fault{Reason: api.ReasonDiscovering, Message: runtime.Message}
	default:
		message := "DRA needs CDI, which " + runtime.Version + " is not known to apply: " + runtime.Message
		return inventory.Fault{Reason: api.ReasonDRAUnavailable, Message: message}
	}
}

// SetDriver says why the kubelet or the cluster cannot use the driver, or with no fault that they can.
func (l *Ledger) SetDriver(fault inventory.Fault) {
	if fault != l.driver {
		l.driver = fault
		l.touchAll()
	}
}

// SetWriteFaults takes in why the API server refuses pools, by their names.
func (l *Ledger) SetWriteFaults(faults map[string]error) {
	l.writeFaults = faults
	for _, c := range l.configs {
		l.inventory.StatusChanged(c)
	}
}

// Check is part of inventory.Backend.
func (*Ledger) Check(*api.ConfigurationSpec) *api.FieldError { return nil }

// DeviceForgotten is part of inventory.Backend.
func (*Ledger) DeviceForgotten(*inventory.Device) {}

// NameIsTaken is part of inventory.Backend. Each Configuration has its own pools.
func (*Ledger) NameIsTaken(*inventory.Config, string) bool { return false }

// HoldersUnknown is part of inventory.Backend. A ResourceClaim always names its device.
func (*Ledger) HoldersUnknown(*inventory.Config) bool { return false }

// TakeOver is part of inventory.Backend. Akri has no DRA.
func (*Ledger) TakeOver(*api.Instance) {}
