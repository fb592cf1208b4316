package inventory

import (
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/configmap"
	"github.com/petiole/petiole/pkg/discovery"
)

// config is a Configuration on this node. It outlives the object while pods hold its devices.
type config struct {
	key        api.Key
	uid        types.UID
	created    time.Time
	generation int64
	deleted    bool

	// spec is the last valid one, and nil if there never was one.
	spec *api.ConfigurationSpec
	// inherited marks a spec that belongs to a deleted object of the same name, or that an earlier release
	// accepted and this one refuses. It only keeps the holders' links true.
	inherited bool
	// hasBrokers is all that is kept of spec.brokerSpec.
	hasBrokers bool
	// withheld marks a restored spec that lacks the values of its discoveryProperties.
	withheld bool
	selected bool
	// handlerNeededOn is the node selector of a spec that lacks only its handler. Other nodes need none.
	handlerNeededOn map[string]string
	rejection       fault
	warnings        []string
	propertyFault   string
	// writeFault says why the API server refuses one of its objects.
	writeFault fault

	naming
	restriction
	scan scan

	// devices are in the order of their digests, absent ones included.
	devices []*device
	holds   int

	announced announcement
	// guess is about one of Akri's claims, and waits until the Configuration is known and can be told.
	guess string
}

type fault struct {
	reason  api.Reason
	message string
}

// serving is true while the Configuration may grant slots.
func (c *config) serving() bool { return c.spec != nil && !c.deleted && !c.inherited && c.selected }

// tracking is true while discovery must run. Holders need it even after a deletion, since a link
// that nobody keeps true could lead to another device.
func (c *config) tracking() bool { return c.serving() || c.spec != nil && c.holds > 0 }

// sortedDevices returns a copy, so that devices may come and go during a loop over it.
func (c *config) sortedDevices() []*device { return slices.Clone(c.devices) }

// find returns where the device with a digest is among the devices, or belongs.
func (c *config) find(digest string) (at int, found bool) {
	return slices.BinarySearchFunc(c.devices, digest, func(d *device, digest string) int { return strings.Compare(d.digest, digest) })
}

func (c *config) device(digest string) *device {
	if at, found := c.find(digest); found {
		return c.devices[at]
	}
	return nil
}

func (inv *Inventory) configFor(key api.Key) *config {
	c := inv.configs[key]
	if c == nil {
		c = &config{key: key, deleted: true}
		inv.configs[key] = c
	}
	return c
}

// Apply takes in a new or changed Configuration, with the outcome of its validation. After a faulty
// edit the last valid spec keeps serving.
func (inv *Inventory) Apply(entry configmap.Entry, warnings []string, faults []*api.FieldError) {
	c := inv.configFor(entry.Key)
	c.restrict(entry)
	if c.uid != entry.UID {
		c.inherited, c.announced = c.spec != nil, announcement{}
	}
	c.uid, c.created, c.generation, c.stored = entry.UID, entry.Created, entry.Generation, entry.StoredName
	c.deleted, c.warnings = false, warnings
	c.rejection = inv.judge(entry, faults)
	if c.rejection.reason == "" {
		spec := withoutBrokers(entry.Spec)
		if c.spec != nil && !c.withheld && !reflect.DeepEqual(c.spec.DiscoveryHandler, spec.DiscoveryHandler) {
			inv.rescan(c, scan{afterEdit: true})
		}
		if c.spec == nil || !reflect.DeepEqual(c.spec.DiscoveryHandler.DiscoveryProperties, spec.DiscoveryHandler.DiscoveryProperties) {
			c.propertyFault = ""
		}
		c.spec, c.inherited, c.withheld, c.hasBrokers = &spec, false, false, entry.Spec.BrokerSpec != nil
	} else if c.withheld && !c.inherited {
		c.borrowProperties(entry.Spec.DiscoveryHandler)
	}
	c.handlerNeededOn = nil
	if c.rejection.reason == api.ReasonNoHandler {
		c.handlerNeededOn = entry.Spec.NodeSelector
	}
	inv.settle(c)
}

// borrowProperties completes a restored spec from a faulty one, if the fault lies elsewhere.
func (c *config) borrowProperties(from api.DiscoveryHandler) {
	spec := *c.spec
	spec.DiscoveryHandler.DiscoveryProperties = from.DiscoveryProperties
	if from.Name == spec.DiscoveryHandler.Name && len(spec.Validate()) == 0 {
		c.spec, c.withheld = &spec, false
	}
}

func (inv *Inventory) judge(entry configmap.Entry, faults []*api.FieldError) fault {
	if entry.Unreadable != "" {
		return fault{api.ReasonInvalid, "the object cannot be read: " + entry.Unreadable}
	}
	if len(faults) == 1 && errors.Is(faults[0], discovery.ErrNoHandler) {
		return fault{api.ReasonNoHandler, faults[0].Error()}
	}
	if len(faults) > 0 {
		messages := make([]string, len(faults))
		for i, f := range faults {
			messages[i] = f.Error()
		}
		return fault{api.ReasonInvalid, strings.Join(messages, "; ")}
	}
	if name := entry.Spec.ResourceName; name != "" && !api.InDomains(name, inv.options.AllowedDomains) {
		allowed := strings.Join(append([]string{api.Group}, inv.options.AllowedDomains...), ", ")
		return fault{api.ReasonInvalid, fmt.Sprintf(
			"spec.resourceName: the domain of %q is not allowed; use one of %s, or add it to the agent's --allowed-domains", name, allowed)}
	}
	return fault{}
}

// withoutBrokers drops what the agent does not use, and what may hold a password.
func withoutBrokers(spec api.ConfigurationSpec) api.ConfigurationSpec {
	spec.BrokerSpec, spec.InstanceServiceSpec, spec.ConfigurationServiceSpec = nil, nil, nil
	return spec
}

// Delete takes in a Configuration's deletion. Its holders keep their IDs and links.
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

// SetLabels takes in the Node's labels.
func (inv *Inventory) SetLabels(labels map[string]string) {
	if inv.labels != nil && maps.Equal(inv.labels, labels) {
		return
	}
	inv.labels = map[string]string{}
	maps.Copy(inv.labels, labels)
	inv.dirty.save = true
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
func (inv *Inventory) awaitsLabels(c *config) bool {
	return inv.labels == nil && c.usesLabels()
}

func (c *config) usesLabels() bool {
	return c.spec != nil && (len(c.spec.NodeSelector) > 0 || c.spec.SharingScope != "")
}

// settle derives everything that depends on one Configuration.
func (inv *Inventory) settle(c *config) {
	c.selected = c.spec != nil && !inv.awaitsLabels(c) && inv.selects(c.spec.NodeSelector)
	if !c.tracking() && !inv.awaitsLabels(c) {
		inv.rescan(c, scan{})
		for _, d := range c.sortedDevices() {
			inv.depart(d)
		}
	}
	if c.tracking() {
		inv.reinterpret(c)
	}
	inv.contend(c)
	inv.refreshAll(c)
	if c.deleted && c.holds == 0 {
		for _, d := range c.sortedDevices() {
			inv.forget(d)
		}
		delete(inv.configs, c.key)
	}
}

func (inv *Inventory) refreshAll(c *config) {
	for _, d := range c.sortedDevices() {
		inv.touchRivals(d)
		inv.refresh(d)
	}
	inv.dirty.configs.add(c.key)
	inv.dirty.save = true
}

// Discovery returns what must be discovered for key, or nil for nothing.
func (inv *Inventory) Discovery(key api.Key) *api.DiscoveryHandler {
	if c := inv.configs[key]; c != nil && c.tracking() && !c.withheld {
		return &c.spec.DiscoveryHandler
	}
	return nil
}

// Scanning reports whether some Configuration still waits for its handler's first answer. If
// handlers are named, only they count.
func (inv *Inventory) Scanning(handlers ...string) bool {
	for _, c := range inv.configs {
		if c.tracking() && !c.scan.done && !c.scan.silent && c.scan.failure == "" &&
			(len(handlers) == 0 || slices.Contains(handlers, c.spec.DiscoveryHandler.Name)) {
			return true
		}
	}
	return false
}
