package inventory

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/configmap"
	"github.com/petiole/petiole/pkg/discovery"
)

// Saved is what lets an agent serve without the API server. It is part of the state file's format.
type Saved struct {
	// NodeLabels is null if the Node has never been seen.
	NodeLabels     map[string]string    `json:"nodeLabels"`
	Runtime        Runtime              `json:"runtime,omitzero"`
	Configurations []SavedConfiguration `json:"configurations,omitempty"`
}

// SavedConfiguration is a Configuration with its last valid spec.
type SavedConfiguration struct {
	api.Key
	UID        types.UID `json:"uid"`
	Created    time.Time `json:"created"`
	Generation int64     `json:"generation"`
	Deleted    bool      `json:"deleted,omitempty"`
	// Inherited marks a Spec that only keeps the holders' devices.
	Inherited bool                   `json:"inherited,omitempty"`
	Spec      *api.ConfigurationSpec `json:"spec,omitempty"`
	// Withheld marks a Spec whose discoveryProperties, which may be passwords, are left out.
	Withheld   bool `json:"withheld,omitempty"`
	HasBrokers bool `json:"hasBrokers,omitempty"`
	// AwaitsList marks a spec.allowedNamespaces that is not known to be in force.
	AwaitsList   bool          `json:"awaitsList,omitempty"`
	StoredName   string        `json:"storedName,omitempty"`
	LastResource string        `json:"lastResource,omitempty"`
	Devices      []SavedDevice `json:"devices,omitempty"`
}

// SavedDevice is a present or remembered device.
type SavedDevice struct {
	Digest string `json:"digest"`
	discovery.Device
	Twin    bool        `json:"twin,omitempty"`
	Unnamed bool        `json:"unnamed,omitempty"`
	Present bool        `json:"present,omitempty"`
	Left    time.Time   `json:"left,omitzero"`
	Holds   []SavedHold `json:"holds,omitempty"`
}

// SavedHold is a claim.
type SavedHold struct {
	Resource string  `json:"resource"`
	ID       string  `json:"id"`
	Slot     int     `json:"slot"`
	Pod      api.Key `json:"pod,omitzero"`
	Given    string  `json:"given,omitempty"`
	CDI      bool    `json:"cdi,omitempty"`
}

// Saved returns the state to keep. It shares nothing that the Inventory will change.
func (inv *Inventory) Saved() Saved {
	saved := Saved{NodeLabels: inv.labels, Runtime: inv.runtime, Configurations: slices.Grow([]SavedConfiguration(nil), len(inv.configs))}
	for _, key := range sortedKeys(inv.configs) {
		c := inv.configs[key]
		record := SavedConfiguration{
			Key: key, UID: c.uid, Created: c.created, Generation: c.generation, Deleted: c.deleted,
			Inherited: c.inherited, Spec: c.spec, StoredName: c.stored, LastResource: c.lastResource,
			HasBrokers: c.hasBrokers, AwaitsList: c.awaitsList,
		}
		record.Withheld = c.withheld
		if c.spec != nil && inv.mayHoldPasswords(&c.spec.DiscoveryHandler) {
			spec := *c.spec
			spec.DiscoveryHandler.DiscoveryProperties = nil
			record.Spec, record.Withheld = &spec, true
		}
		record.Devices = slices.Grow(record.Devices, len(c.devices))
		for _, d := range c.devices {
			if d.sharing != nil && !d.sharing.named && len(d.holds) == 0 {
				continue
			}
			device := SavedDevice{Digest: d.digest, Device: d.found, Twin: d.twin, Unnamed: d.unnamed, Present: d.present}
			if !d.present {
				device.Left = d.left
			}
			for _, h := range d.sortedHolds() {
				if !h.tentative {
					device.Holds = append(device.Holds, SavedHold{h.resource, h.id, h.slot, h.pod, h.given, h.cdi})
				}
			}
			record.Devices = append(record.Devices, device)
		}
		saved.Configurations = append(saved.Configurations, record)
	}
	return saved
}

func (inv *Inventory) mayHoldPasswords(settings *api.DiscoveryHandler) bool {
	return !slices.Contains(inv.options.LocalHandlers, settings.Name) &&
		slices.ContainsFunc(settings.DiscoveryProperties, func(p api.DiscoveryProperty) bool { return p.Value != nil })
}

var digestForm = regexp.MustCompile(`^[0-9a-f]{6,32}$`)

func validDigest(digest string) bool { return digestForm.MatchString(digest) }

// Check finds damage that left the state file readable. Names become paths, so they are checked too.
func (s *Saved) Check() error {
	seen := map[api.Key]bool{}
	for _, c := range s.Configurations {
		if seen[c.Key] || len(validation.IsDNS1123Label(c.Namespace))+len(validation.IsDNS1123Subdomain(c.Name)) > 0 {
			return fmt.Errorf("%q is repeated, or is no Configuration's name", c.Key)
		}
		seen[c.Key] = true
		if err := c.check(); err != nil {
			return fmt.Errorf("in Configuration %s: %w", c.Key, err)
		}
	}
	return nil
}

func (c *SavedConfiguration) check() error {
	digests := map[string]bool{}
	for _, d := range c.Devices {
		if digests[d.Digest] || !validDigest(d.Digest) {
			return fmt.Errorf("%q is repeated, or is no digest", d.Digest)
		}
		digests[d.Digest] = true
		if c.Spec == nil && d.ID != "" {
			return errors.New("a device was found without a spec")
		}
	}
	return nil
}

// Refuse marks a spec that this release's validation no longer accepts. Its holders keep their devices, and no more are offered.
func (c *SavedConfiguration) Refuse() {
	spec := *c.Spec
	spec.Capacity = new(min(max(spec.Slots(), 0), api.MaxCapacity))
	c.Spec, c.Inherited = &spec, true
}

// Restore fills an empty Inventory from checked state. It returns the live Configurations, for the
// next snapshot to be compared with. Devices count as they were last seen, until a scan tells.
func (inv *Inventory) Restore(saved Saved) []configmap.Entry {
	inv.labels, inv.runtime, inv.restored = saved.NodeLabels, saved.Runtime, true
	var entries []configmap.Entry
	for _, record := range saved.Configurations {
		if record.Spec != nil && len(record.Spec.Validate()) > 0 {
			record.Refuse()
		}
		c := inv.configFor(record.Key)
		c.uid, c.created, c.generation, c.deleted = record.UID, record.Created, record.Generation, record.Deleted
		c.spec, c.inherited, c.stored, c.lastResource = record.Spec, record.Inherited, record.StoredName, record.LastResource
		c.withheld, c.hasBrokers, c.awaitsList = record.Withheld, record.HasBrokers, record.AwaitsList
		if c.spec != nil {
			c.allowed = c.spec.AllowedNamespaces
		}
		for _, device := range record.Devices {
			inv.restoreDevice(c, device)
		}
		if !c.deleted {
			// With no generation, the first snapshot counts as an edit, which brings back warnings and faults.
			entries = append(entries, configmap.Entry{Key: c.key, UID: c.uid, Created: c.created, Generation: -1})
		}
	}
	// All holds are in place before any name is given out.
	inv.budget.restoring = true
	for _, record := range saved.Configurations {
		inv.settle(inv.configs[record.Key])
	}
	inv.budget.restoring, inv.budget.stirred = false, true
	inv.restoreOwnNames(saved)
	return entries
}

// restoreOwnNames serves first the devices that had a resource of their own, since pods may be waiting for those.
func (inv *Inventory) restoreOwnNames(saved Saved) {
	for _, record := range saved.Configurations {
		c := inv.configs[record.Key]
		for _, device := range record.Devices {
			if c != nil && !device.Unnamed && c.device(device.Digest) != nil {
				inv.nameOwn(c.device(device.Digest), brokerNeed)
			}
		}
	}
}

func (inv *Inventory) restoreDevice(c *config, saved SavedDevice) {
	d := inv.remember(c, saved.Digest)
	d.found, d.twin, d.present, d.left = saved.Device, saved.Twin, saved.Present, saved.Left
	inv.share(d, d.found)
	if d.sharing != nil {
		d.sharing.named = true
	}
	if d.present {
		inv.useNodes(d)
	}
	for _, claim := range saved.Holds {
		if h := inv.restoreHold(d, ticket{claim.Resource, claim.ID}); h != nil {
			h.slot, h.pod, h.given, h.cdi = claim.Slot, claim.Pod, claim.Given, claim.CDI
		}
	}
	inv.refresh(d)
}
