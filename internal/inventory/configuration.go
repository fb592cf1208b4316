package inventory

import (
	"errors"
	"maps"
	"reflect"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/petiole/petiole/internal/base/set"
	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/configmap"
	"github.com/petiole/petiole/pkg/discovery"
)

// Config is a Configuration on this node. It outlives the object while pods hold its devices.
type Config struct {
	Key        api.Key
	UID        types.UID
	Created    time.Time
	generation int64
	// StoredName is status.resourceName.
	StoredName string

	// Spec is the last valid one, and nil if there never was one.
	Spec *api.ConfigurationSpec
	// HasBrokers is all that is kept of spec.brokerSpec.
	HasBrokers bool
	// These three decide its State.
	deleted, inherited, Selected bool
	// withheld marks a restored spec that lacks the values of its discoveryProperties.
	withheld bool
	// handlerNeededOn is the node selector of a spec that lacks only its handler. Other nodes need none.
	handlerNeededOn map[string]string
	rejection       Fault
	warnings        []string
	propertyFault   string
	// writeFault says why the API server refuses one of its objects.
	writeFault Fault

	restriction
	scan scan

	// devices are in the order of their digests, absent ones included.
	devices []*Device
	// replaced are those that another has taken the place of. They take no new holder, and end with their last.
	replaced set.Of[*Device]
	// Held counts the slots that this node's pods hold.
	Held int

	announced announcement
	// postponed is a warning that waits until the object is known, since an Event needs its UID.
	postponed Notice
}

// Fault is a reason, with its cause in words. The zero value is no fault.
type Fault struct {
	Reason  api.Reason
	Message string
}

// State is the first of these that holds for a Config. Only a Serving one grants slots; the others keep their holders.
type State int

const (
	// Deleted objects, and those that have not been seen yet, are known from their holders alone.
	Deleted State = iota
	// NoSpec has never been valid.
	NoSpec
	// Inherited has no valid spec but that of a deleted object of the same name, or one that only an earlier
	// release accepted. That spec keeps the holders' links true.
	Inherited
	// NotSelected is for other nodes, or waits for this one's labels.
	NotSelected
	// Serving grants slots.
	Serving
)

// State returns where c stands.
func (c *Config) State() State {
	switch {
	case c.deleted:
		return Deleted
	case c.Spec == nil:
		return NoSpec
	case c.inherited:
		return Inherited
	case !c.Selected:
		return NotSelected
	}
	return Serving
}

// Serving is true while the Configuration may grant slots.
func (c *Config) Serving() bool { return c.State() == Serving }

// tracking is true while discovery must run. Holders need it even after a deletion, since a link
// that nobody keeps true could lead to another device.
func (c *Config) tracking() bool { return c.Serving() || c.Spec != nil && c.Held > 0 }

// Devices returns a copy, so that devices may come and go during a loop over it.
func (c *Config) Devices() []*Device { return slices.Clone(c.devices) }

// find returns where the device with a digest is among the devices, or belongs.
func (c *Config) find(digest string) (at int, found bool) {
	return slices.BinarySearchFunc(c.devices, digest, func(d *Device, digest string) int { return strings.Compare(d.Digest, digest) })
}

// Device returns the one with a digest, or nil.
func (c *Config) Device(digest string) *Device {
	if at, found := c.find(digest); found {
		return c.devices[at]
	}
	return nil
}

func (inv *Inventory) configFor(key api.Key) *Config {
	c := inv.configs[key]
	if c == nil {
		c = &Config{Key: key, deleted: true}
		inv.configs[key] = c
	}
	return c
}

// Apply takes in a new or changed Configuration, with the outcome of its validation. After a faulty
// edit the last valid spec keeps serving.
func (inv *Inventory) Apply(entry configmap.Entry, warnings []string, faults []*api.FieldError) {
	c := inv.configFor(entry.Key)
	c.restrict(entry)
	if c.UID != entry.UID {
		c.inherited, c.announced = c.Spec != nil, announcement{}
	}
	c.UID, c.Created, c.generation, c.StoredName = entry.UID, entry.Created, entry.Generation, entry.StoredName
	c.deleted, c.warnings = false, warnings
	c.rejection = inv.judge(entry, faults)
	if c.rejection.Reason == "" {
		spec := withoutBrokers(entry.Spec)
		if c.Spec != nil && !c.withheld && !reflect.DeepEqual(c.Spec.DiscoveryHandler, spec.DiscoveryHandler) {
			inv.rescan(c, scan{afterEdit: true})
		}
		if c.Spec == nil || !reflect.DeepEqual(c.Spec.DiscoveryHandler.DiscoveryProperties, spec.DiscoveryHandler.DiscoveryProperties) {
			c.propertyFault = ""
		}
		c.Spec, c.inherited, c.withheld, c.HasBrokers = &spec, false, false, entry.Spec.BrokerSpec != nil
	} else if c.withheld && !c.inherited {
		c.restoreProperties(entry.Spec.DiscoveryHandler)
	}
	c.handlerNeededOn = nil
	if c.rejection.Reason == api.ReasonNoHandler {
		c.handlerNeededOn = entry.Spec.NodeSelector
	}
	inv.settle(c)
}

// restoreProperties completes a restored spec from a faulty one, if the fault lies elsewhere.
func (c *Config) restoreProperties(from api.DiscoveryHandler) {
	spec := *c.Spec
	spec.DiscoveryHandler.DiscoveryProperties = from.DiscoveryProperties
	if from.Name == spec.DiscoveryHandler.Name && len(spec.Validate()) == 0 {
		c.Spec, c.withheld = &spec, false
	}
}

func (inv *Inventory) judge(entry configmap.Entry, faults []*api.FieldError) Fault {
	if entry.Unreadable != "" {
		return Fault{api.ReasonInvalid, "the object cannot be read: " + entry.Unreadable}
	}
	if len(faults) == 1 && errors.Is(faults[0], discovery.ErrNoHandler) {
		return Fault{api.ReasonNoHandler, faults[0].Error()}
	}
	if len(faults) > 0 {
		messages := make([]string, len(faults))
		for i, f := range faults {
			messages[i] = f.Error()
		}
		return Fault{api.ReasonInvalid, strings.Join(messages, "; ")}
	}
	for _, backend := range inv.backends {
		if refusal := backend.Check(&entry.Spec); refusal != nil {
			return Fault{api.ReasonInvalid, refusal.Error()}
		}
	}
	return Fault{}
}

// withoutBrokers drops what the agent does not use, and what may hold a password.
func withoutBrokers(spec api.ConfigurationSpec) api.ConfigurationSpec {
	spec.BrokerSpec, spec.InstanceServiceSpec, spec.ConfigurationServiceSpec = nil, nil, nil
	return spec
}

// Delete takes in a Configuration's deletion. Its holders keep their slots and links.
func (inv *Inventory) Delete(key api.Key) {
	if c := inv.configs[key]; c != nil {
		c.deleted = true
		inv.settle(c)
	}
}

// Synced says that every Configuration of the cluster has been applied.
func (inv *Inventory) Synced() {
	if inv.synced {
		return
	}
	inv.synced = true
	for _, key := range sortedKeys(inv.configs) {
		if c := inv.configs[key]; c.deleted {
			inv.settle(c)
		}
	}
}

// IsSynced is true once Synced has been called.
func (inv *Inventory) IsSynced() bool { return inv.synced }

// SetLabels takes in the Node's labels.
func (inv *Inventory) SetLabels(labels map[string]string) {
	if inv.labels != nil && maps.Equal(inv.labels, labels) {
		return
	}
	inv.labels = map[string]string{}
	maps.Copy(inv.labels, labels)
	inv.pending.save = true
	for _, key := range sortedKeys(inv.configs) {
		if c := inv.configs[key]; c.usesLabels() || c.handlerNeededOn != nil {
			inv.settle(c)
		}
	}
}

func (inv *Inventory) selects(selector map[string]string) bool {
	for key, want := range selector {
		if value, found := inv.labels[key]; !found || value != want {
			return false
		}
	}
	return true
}

// awaitsLabels is true while it is unknown whether the Configuration selects this node.
func (inv *Inventory) awaitsLabels(c *Config) bool {
	return inv.labels == nil && c.usesLabels()
}

func (c *Config) usesLabels() bool {
	return c.Spec != nil && (len(c.Spec.NodeSelector) > 0 || c.Spec.SharingScope != "")
}

// settle derives everything that depends on one Configuration.
func (inv *Inventory) settle(c *Config) {
	c.Selected = c.Spec != nil && !inv.awaitsLabels(c) && inv.selects(c.Spec.NodeSelector)
	if !c.tracking() && !inv.awaitsLabels(c) {
		inv.rescan(c, scan{})
		for _, d := range c.Devices() {
			inv.depart(d)
		}
	}
	if c.tracking() {
		inv.reinterpret(c)
	}
	for _, backend := range inv.backends {
		backend.ConfigChanged(c)
	}
	inv.RefreshAll(c)
	if c.deleted && c.Held == 0 {
		for _, d := range c.Devices() {
			inv.forget(d)
		}
		delete(inv.configs, c.Key)
	}
}

// Discovery returns what must be discovered for key, or nil for nothing.
func (inv *Inventory) Discovery(key api.Key) *api.DiscoveryHandler {
	if c := inv.configs[key]; c != nil && c.tracking() && !c.withheld {
		return &c.Spec.DiscoveryHandler
	}
	return nil
}

// NeedsAttributes reports whether the handler must describe key's devices.
func (inv *Inventory) NeedsAttributes(key api.Key) bool {
	c := inv.configs[key]
	return c != nil && c.Spec.UsesDRA()
}

// Scanned is true once the handler has given a list for c's present details, or no scan is to come.
func (c *Config) Scanned() bool { return !c.tracking() || c.scan.done }

// Scanning reports whether some Configuration still waits for its handler's first answer. If
// handlers are named, only they count.
func (inv *Inventory) Scanning(handlers ...string) bool {
	for _, c := range inv.configs {
		if c.tracking() && !c.scan.done && !c.scan.silent && c.scan.failure == "" &&
			(len(handlers) == 0 || slices.Contains(handlers, c.Spec.DiscoveryHandler.Name)) {
			return true
		}
	}
	return false
}
