package inventory

import (
	"slices"

	"github.com/petiole/petiole/internal/inventory/stored"
	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/configmap"
	"github.com/petiole/petiole/pkg/discovery"
)

// Saved returns the state to keep, without the back end's fields. It shares nothing that the Inventory will change.
func (inv *Inventory) Saved() stored.Inventory {
	saved := stored.Inventory{NodeLabels: inv.labels, Runtime: stored.Runtime(inv.runtime)}
	saved.Configurations = slices.Grow(saved.Configurations, len(inv.configs))
	for _, key := range sortedKeys(inv.configs) {
		c := inv.configs[key]
		record := stored.Configuration{
			Key: stored.Key(key), UID: c.UID, Created: c.Created, Generation: c.generation, Deleted: c.deleted,
			Inherited: c.inherited, Spec: c.Spec, Withheld: c.withheld, StoredName: c.StoredName,
			HasBrokers: c.HasBrokers, AwaitsList: c.awaitsList,
		}
		if c.Spec != nil && inv.mayHoldPasswords(&c.Spec.DiscoveryHandler) {
			spec := *c.Spec
			spec.DiscoveryHandler.DiscoveryProperties = nil
			record.Spec, record.Withheld = &spec, true
		}
		record.Devices = slices.Grow(record.Devices, len(c.devices))
		for _, d := range c.devices {
			if d.sharing == nil || d.sharing.named || len(d.holds) > 0 {
				record.Devices = append(record.Devices, d.saved())
			}
		}
		saved.Configurations = append(saved.Configurations, record)
	}
	return saved
}

func (inv *Inventory) mayHoldPasswords(settings *api.DiscoveryHandler) bool {
	return !slices.Contains(inv.options.LocalHandlers, settings.Name) &&
		slices.ContainsFunc(settings.DiscoveryProperties, func(p api.DiscoveryProperty) bool { return p.Value != nil })
}

func (d *Device) saved() stored.Device {
	found := d.Found
	record := stored.Device{
		Digest: d.Digest, ID: found.ID, Identity: stored.Identity(found.Identity), Shared: found.Shared,
		Properties: found.Properties, Attributes: found.Attributes, Attachment: found.Attachment, Twin: d.twin, Present: d.Present,
		Replaced: d.Config.replaced.Has(d),
	}
	for _, file := range found.Nodes {
		record.Files = append(record.Files, stored.File(file))
	}
	for _, mount := range found.Mounts {
		record.Mounts = append(record.Mounts, stored.Mount(mount))
	}
	if !d.Present {
		record.Left = d.left
	}
	for _, h := range d.Holds() {
		if !h.Tentative {
			record.Holds = append(record.Holds, stored.Hold{
				Resource: h.Resource, ID: h.ID, Slot: h.Slot, Pod: stored.Key(h.Pod), Given: h.given, CDI: h.cdi,
				ResourceClaim: stored.Reference(h.ResourceClaim),
			})
		}
	}
	return record
}

// Restore fills an empty Inventory from checked state. It returns the live Configurations, for the
// next snapshot to be compared with. Devices count as they were last seen, until a scan tells.
func (inv *Inventory) Restore(saved stored.Inventory) []configmap.Entry {
	inv.labels, inv.runtime = saved.NodeLabels, Runtime(saved.Runtime)
	var entries []configmap.Entry
	for _, record := range saved.Configurations {
		if record.Spec != nil && len(record.Spec.Validate()) > 0 {
			record.Refuse()
		}
		c := inv.configFor(api.Key(record.Key))
		c.UID, c.Created, c.generation, c.deleted = record.UID, record.Created, record.Generation, record.Deleted
		c.Spec, c.inherited, c.StoredName = record.Spec, record.Inherited, record.StoredName
		c.withheld, c.HasBrokers, c.awaitsList = record.Withheld, record.HasBrokers, record.AwaitsList
		if c.Spec != nil {
			c.allowed = c.Spec.AllowedNamespaces
		}
		for _, device := range record.Devices {
			inv.restoreDevice(c, device)
		}
		if !c.deleted {
			// With no generation, the first snapshot counts as an edit, which brings back warnings and faults.
			entries = append(entries, configmap.Entry{Key: c.Key, UID: c.UID, Created: c.Created, Generation: -1})
		}
	}
	// All holds are in place before anything is offered.
	for _, record := range saved.Configurations {
		inv.settle(inv.configs[api.Key(record.Key)])
	}
	return entries
}

func (inv *Inventory) restoreDevice(c *Config, record stored.Device) {
	d := inv.remember(c, record.Digest)
	d.twin, d.Present, d.left = record.Twin, record.Present, record.Left
	if record.Replaced {
		c.replaced.Add(d)
	}
	d.Found = discovery.Device{
		ID: record.ID, Identity: api.Identity(record.Identity), Shared: record.Shared,
		Properties: record.Properties, Attributes: record.Attributes, Attachment: record.Attachment,
	}
	for _, file := range record.Files {
		d.Found.Nodes = append(d.Found.Nodes, discovery.Node(file))
	}
	for _, mount := range record.Mounts {
		d.Found.Mounts = append(d.Found.Mounts, discovery.Mount(mount))
	}
	inv.share(d, d.Found)
	if d.sharing != nil {
		d.sharing.named = true
	}
	if d.Present {
		inv.useFiles(d)
	}
	for _, held := range record.Holds {
		if h := inv.backends.restoreHold(d, HoldKey{held.Resource, held.ID, api.ResourceClaimReference(held.ResourceClaim)}); h != nil {
			h.Slot, h.Pod, h.given, h.cdi = held.Slot, api.Key(held.Pod), held.Given, held.CDI
		}
	}
	inv.Refresh(d)
}
