package inventory

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/petiole/petiole/internal/base/set"
	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/discovery"
)

// Device is one device of one Configuration. It is remembered while away, so that it keeps its name.
type Device struct {
	Config *Config
	Digest string
	// Name is its Instance's.
	Name string
	// Found is what the handler last reported of it.
	Found discovery.Device
	// twin is set once its serial has been seen twice. From then on its port decides.
	twin    bool
	Present bool
	left    time.Time
	// Verified is false until this process has scanned for it. Its links are left alone until then.
	Verified bool
	// Listings counts the scans that have listed it, and Sightings those that brought news of it.
	Listings, Sightings uint64
	// ListedBy is the spec of the last such scan, and nil before this process's first.
	ListedBy *api.ConfigurationSpec

	holds map[HoldKey]*Hold
	// resource and linksInUse come from the back end.
	resource   string
	linksInUse map[string]bool

	// sharing is nil for a local device.
	sharing *sharing
	// agreed is this node's view as the shared Instance last had it, and proposed its view in the latest write.
	agreed, proposed *facts
}

// Key names its Instance.
func (d *Device) Key() api.Key { return api.Key{Namespace: d.Config.Key.Namespace, Name: d.Name} }

// Offerable is true while d may be offered to new pods, even if it has no room now.
func (d *Device) Offerable() bool {
	return d.Present && d.Config.Serving() && (d.sharing == nil || d.sharing.named)
}

// ByAge returns devices in order, those of the oldest Configuration first.
func ByAge(devices set.Of[*Device]) []*Device {
	return slices.SortedFunc(maps.Keys(devices), func(a, b *Device) int {
		return cmp.Or(a.Config.Created.Compare(b.Config.Created), a.Key().Compare(b.Key()))
	})
}

// properties are the handler's, overridden by the Configuration's.
func (d *Device) properties() map[string]string {
	merged := map[string]string{}
	maps.Copy(merged, d.Found.Properties)
	maps.Copy(merged, d.Config.Spec.BrokerProperties)
	return merged
}

func (inv *Inventory) remember(c *Config, digest string) *Device {
	d := &Device{Config: c, Digest: digest, Name: api.InstanceName(c.Key.Name, digest)}
	at, _ := c.find(digest)
	c.devices = slices.Insert(c.devices, at, d)
	inv.instances[d.Key()] = d
	return d
}

func (d *Device) listed() {
	d.Listings++
	d.ListedBy = d.Config.Spec
}

// forget drops a device that nobody holds.
func (inv *Inventory) forget(d *Device) {
	inv.depart(d)
	if at, found := d.Config.find(d.Digest); found {
		d.Config.devices = slices.Delete(d.Config.devices, at, at+1)
	}
	delete(inv.instances, d.Key())
	delete(d.Config.replaced, d)
	if d.sharing != nil {
		delete(inv.shared, d.sharing.key)
	}
	for _, backend := range inv.backends {
		backend.DeviceForgotten(d)
	}
	inv.touchInstance(d)
	inv.pending.save = true
}

// arrive records that d is present, as found.
func (inv *Inventory) arrive(d *Device, found discovery.Device) {
	if d.Present && sameDevice(&d.Found, &found) {
		inv.verify(d)
		return
	}
	if !d.Present && len(d.holds) > 0 && d.Found.ID != "" {
		inv.Notify(d.Config, false, "DeviceReturned", fmt.Sprintf("%s is back on node %s", d.Name, inv.options.Node))
	} else if before, after := mainFile(d.Found), mainFile(found); len(d.holds) > 0 && before != "" && before != after &&
		!hasFiles(found, d.Found.Nodes[0]) {
		inv.Notify(d.Config, false, "DeviceRenumbered", fmt.Sprintf("%s on node %s went from %s to %s, and is held by %s",
			d.Name, inv.options.Node, before, after, d.HolderNames()))
	}
	if d.sharing != nil && len(d.holds) > 0 && d.Found.ID != "" && !maps.Equal(d.Found.Properties, found.Properties) {
		until := "it is replaced"
		if d.allHoldersUseCDI() {
			until = "its container restarts"
		}
		inv.Notify(d.Config, true, "DeviceChanged", fmt.Sprintf("%s has new properties, such as its address; %s keeps the old ones until %s",
			d.Name, d.HolderNames(), until))
	}
	inv.share(d, found)
	inv.leaveFiles(d)
	d.Found, d.Present, d.Verified = found, true, true
	d.Sightings++
	inv.useFiles(d)
	inv.pending.links.Add(d.Key())
	inv.Refresh(d)
}

// sameDevice avoids reflection, since it is called for every device of every scan.
func sameDevice(a, b *discovery.Device) bool {
	return a.ID == b.ID && a.Identity == b.Identity && a.Shared == b.Shared && a.Attachment == b.Attachment &&
		slices.Equal(a.Nodes, b.Nodes) && slices.Equal(a.Mounts, b.Mounts) && maps.Equal(a.Properties, b.Properties) &&
		maps.Equal(a.Attributes, b.Attributes)
}

// depart records that d is away.
func (inv *Inventory) depart(d *Device) {
	if !d.Present {
		inv.verify(d)
		return
	}
	if len(d.holds) > 0 {
		inv.Notify(d.Config, true, "DeviceAbsent", fmt.Sprintf("%s is gone from node %s, and is held by %s",
			d.Name, inv.options.Node, d.HolderNames()))
	}
	inv.leaveFiles(d)
	d.Present, d.Verified, d.left = false, true, inv.options.Now()
	inv.pending.links.Add(d.Key())
	inv.Refresh(d)
}

func (inv *Inventory) verify(d *Device) {
	if !d.Verified {
		d.Verified = true
		d.Sightings++
		inv.pending.links.Add(d.Key())
		inv.Refresh(d)
	}
}

func mainFile(found discovery.Device) string {
	if len(found.Nodes) == 0 {
		return ""
	}
	return found.Nodes[0].Path
}
