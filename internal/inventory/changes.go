package inventory

import (
	"cmp"

	"k8s.io/apimachinery/pkg/types"

	"github.com/petiole/petiole/internal/base/set"
	"github.com/petiole/petiole/pkg/api"
)

// pending is what Changes has yet to tell, so that one change costs the same whatever the total.
type pending struct {
	configs   set.Of[api.Key]
	rescans   set.Of[api.Key]
	instances set.Of[api.Key]
	shared    set.Of[api.Key]
	links     set.Of[api.Key]
	rivals    set.Of[*Device]
	notices   []Notice
	save      bool
	runtime   bool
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
	// Links must be set before the back end's changes take effect: a device must be reachable when it is offered.
	Links []Links
	// Configurations may have another Discovery, NameToStore or Report.
	Configurations []api.Key
	// Rescans are those among them whose last scan no longer counts. Their discovery must start afresh.
	Rescans []api.Key
	// Instances are local ones, by name. Shared ones are by SharedKey.
	Instances, Shared []api.Key
	Notices           []Notice
	// Save is set when Saved has changed.
	Save bool
	// Runtime is set when RuntimeStatus has changed.
	Runtime bool
}

// Changes returns what has changed since the last call.
func (inv *Inventory) Changes() Changes {
	configurations := sortedKeys(inv.pending.configs)
	for _, key := range configurations {
		if c := inv.configs[key]; c != nil {
			inv.announce(c)
		}
	}
	changed := inv.pending
	inv.pending = pending{}
	changes := Changes{
		Configurations: configurations,
		Rescans:        sortedKeys(changed.rescans),
		Instances:      sortedKeys(changed.instances),
		Shared:         sortedKeys(changed.shared),
		Notices:        changed.notices,
		Save:           changed.save,
		Runtime:        changed.runtime,
	}
	for _, key := range sortedKeys(changed.links) {
		changes.Links = append(changes.Links, inv.Links(key))
	}
	return changes
}

// Repeat has the next Changes tell of these again, as they are then. It is for an owner that could not act on them.
func (inv *Inventory) Repeat(changes Changes) {
	for _, links := range changes.Links {
		inv.pending.links.Add(links.Instance)
	}
	inv.pending.configs.Add(changes.Configurations...)
	inv.pending.rescans.Add(changes.Rescans...)
	inv.pending.instances.Add(changes.Instances...)
	inv.pending.shared.Add(changes.Shared...)
	inv.pending.save, inv.pending.runtime = true, true
}

// Refresh follows any change of d. The back end hears of it, and of the devices whose room has changed with it.
func (inv *Inventory) Refresh(d *Device) {
	inv.refreshOne(d)
	for len(inv.pending.rivals) > 0 {
		rivals := ByAge(inv.pending.rivals)
		inv.pending.rivals = nil
		for _, rival := range rivals {
			inv.refreshOne(rival)
		}
	}
}

func (inv *Inventory) refreshOne(d *Device) {
	d.resource = ""
	for _, backend := range inv.backends {
		d.resource = cmp.Or(backend.DeviceChanged(d), d.resource)
	}
	inv.touchInstance(d)
	inv.pending.configs.Add(d.Config.Key)
	inv.pending.save = true
}

// RefreshAll is Refresh for each of c's devices.
func (inv *Inventory) RefreshAll(c *Config) {
	for _, d := range c.Devices() {
		inv.touchRivals(d)
		inv.Refresh(d)
	}
	inv.pending.configs.Add(c.Key)
	inv.pending.save = true
}

// StatusChanged says that the back end has another Status for c.
func (inv *Inventory) StatusChanged(c *Config) { inv.pending.configs.Add(c.Key) }

func (inv *Inventory) touchInstance(d *Device) {
	if d.sharing != nil {
		inv.pending.shared.Add(d.sharing.key)
	} else {
		inv.pending.instances.Add(d.Key())
	}
}

// Notify has an Event sent about c, unless that is deleted.
func (inv *Inventory) Notify(c *Config, warning bool, reason, message string) {
	if !c.deleted {
		inv.pending.notices = append(inv.pending.notices, Notice{c.Key, c.UID, warning, reason, message})
	}
}
