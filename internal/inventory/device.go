package inventory

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/discovery"
)

// device is one device of one Configuration. It is remembered while away, so that it keeps its name.
type device struct {
	config *config
	digest string
	// instance is the Instance's name, and the stem of the IDs.
	instance string
	// found is the handler's latest word on it.
	found discovery.Device
	// twin is set once its serial has been seen twice. From then on its port decides.
	twin    bool
	present bool
	left    time.Time
	// verified is false until this process has scanned for it. Its links are left alone until then.
	verified bool

	holds map[ticket]*hold
	// listed are its IDs in the kubelet's lists.
	listed []ticket
	// unnamed is set while the node's budget has no room for a resource of its own.
	unnamed bool

	// sharing is nil for a local device.
	sharing *sharing
	// agreed is this node's view as the shared Instance last had it, and proposed its view in the latest draft.
	agreed, proposed *facts
}

func (d *device) key() api.Key { return api.Key{Namespace: d.config.key.Namespace, Name: d.instance} }

// offered is true while new pods may be given the device.
func (d *device) offered() bool {
	return d.present && d.config.serving() && d.config.resource != "" && !d.config.unfunded && (d.sharing == nil || d.sharing.named)
}

// holders counts the taken slots, on all nodes.
func (d *device) holders() int {
	if d.sharing == nil {
		return len(d.holds)
	}
	return len(d.holds) + d.sharing.elsewhere
}

func (inv *Inventory) freeSlots(d *device) int {
	if !inv.claimable(d) {
		return 0
	}
	return max(0, inv.room(d))
}

func (inv *Inventory) touchInstance(d *device) {
	if d.sharing != nil {
		inv.dirty.shared.add(d.sharing.key)
	} else {
		inv.dirty.instances.add(d.key())
	}
}

func (inv *Inventory) touchSpecs(d *device) {
	for _, a := range d.answers() {
		inv.dirty.specs.add(a.name)
		for _, sibling := range inv.siblingsOf(a) {
			inv.dirty.specs.add(sibling.name)
		}
	}
}

// properties are the handler's, overridden by the Configuration's.
func (d *device) properties() map[string]string {
	merged := map[string]string{}
	maps.Copy(merged, d.found.Properties)
	maps.Copy(merged, d.config.spec.BrokerProperties)
	return merged
}

// fingerprint changes with what a running container cannot follow: a local device's node numbers,
// or a shared one's address. It is saved, so its form must not change.
func (d *device) fingerprint() string {
	const fingerprintBytes = 6
	var parts []string
	for _, node := range d.found.Nodes {
		parts = append(parts, node.Path)
	}
	if d.sharing != nil {
		parts = append(parts, d.found.ID)
		// Those that a scan fills in late, such as a MAC address, do not strand a pod.
		for _, name := range slices.Sorted(maps.Keys(d.found.Properties)) {
			if strings.HasSuffix(name, "_URL") || strings.HasSuffix(name, "_PORT") || name == "MDNS_IP_ADDRESS" {
				parts = append(parts, d.found.Properties[name])
			}
		}
	}
	return api.Digest(strings.Join(parts, "\x00"), "", fingerprintBytes)
}

func (inv *Inventory) remember(c *config, digest string) *device {
	d := &device{config: c, digest: digest, instance: api.InstanceName(c.key.Name, digest)}
	at, _ := c.find(digest)
	c.devices = slices.Insert(c.devices, at, d)
	inv.instances[d.key()] = d
	return d
}

// forget drops a device that nobody holds.
func (inv *Inventory) forget(d *device) {
	inv.depart(d)
	if at, found := d.config.find(d.digest); found {
		d.config.devices = slices.Delete(d.config.devices, at, at+1)
	}
	delete(inv.instances, d.key())
	if d.sharing != nil {
		delete(inv.shared, d.sharing.key)
	}
	inv.touchInstance(d)
	inv.dirty.save = true
}

// arrive records that d is present, as found.
func (inv *Inventory) arrive(d *device, found discovery.Device) {
	if d.present && sameDevice(&d.found, &found) {
		inv.verify(d)
		return
	}
	if !d.present && len(d.holds) > 0 && d.found.ID != "" {
		inv.notify(d.config, false, "DeviceReturned", fmt.Sprintf("%s is back on node %s", d.instance, inv.options.Node))
	} else if before, after := mainNode(d.found), mainNode(found); len(d.holds) > 0 && before != "" && before != after {
		inv.notify(d.config, true, "DeviceRenumbered", fmt.Sprintf("%s on node %s went from %s to %s; %s must restart to reach it",
			d.instance, inv.options.Node, before, after, d.holderNames()))
	}
	if d.sharing != nil && len(d.holds) > 0 && d.found.ID != "" && !maps.Equal(d.found.Properties, found.Properties) {
		until := "it is replaced"
		if d.allHoldersUseCDI() {
			until = "its container restarts"
		}
		inv.notify(d.config, true, "DeviceChanged", fmt.Sprintf("%s has new properties, such as its address; %s keeps the old ones until %s",
			d.instance, d.holderNames(), until))
	}
	inv.share(d, found)
	inv.leaveNodes(d)
	d.found, d.present, d.verified = found, true, true
	inv.useNodes(d)
	inv.dirty.links.add(d.key())
	inv.refresh(d)
}

// sameDevice is called for every device of every scan, where reflection took a tenth of the time.
func sameDevice(a, b *discovery.Device) bool {
	return a.ID == b.ID && a.Identity == b.Identity && a.Shared == b.Shared && a.Attachment == b.Attachment &&
		slices.Equal(a.Nodes, b.Nodes) && slices.Equal(a.Mounts, b.Mounts) && maps.Equal(a.Properties, b.Properties)
}

// depart records that d is away.
func (inv *Inventory) depart(d *device) {
	inv.verify(d)
	if !d.present {
		return
	}
	if len(d.holds) > 0 {
		inv.notify(d.config, true, "DeviceAbsent", fmt.Sprintf("%s is gone from node %s, and is held by %s",
			d.instance, inv.options.Node, d.holderNames()))
	}
	inv.leaveNodes(d)
	d.present, d.left = false, inv.options.Now()
	inv.dirty.links.add(d.key())
	inv.refresh(d)
}

func (inv *Inventory) verify(d *device) {
	if !d.verified {
		d.verified = true
		inv.dirty.links.add(d.key())
		inv.touchSpecs(d)
		inv.touchInstance(d)
	}
}

func mainNode(found discovery.Device) string {
	if len(found.Nodes) == 0 {
		return ""
	}
	return found.Nodes[0].Path
}

func (d *device) holderNames() string {
	const shown = 5
	var names []string
	for _, h := range d.sortedHolds() {
		name := "the holder of " + h.id
		if h.pod != (api.Key{}) {
			name = "pod " + h.pod.String()
		}
		if !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	if s := d.sharing; s != nil && s.elsewhere > 0 {
		names = append(names, fmt.Sprintf("%d on other nodes", s.elsewhere))
	}
	if len(names) > shown {
		names = append(names[:shown], fmt.Sprintf("%d more", len(names)-shown))
	}
	return strings.Join(names, ", ")
}
