package inventory

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/discovery"
)

// sharing is a shared device's standing among the nodes. Its Instance is the record of who holds it.
type sharing struct {
	// key is the namespace and the identity hash, which are the same on every node.
	key api.Key
	// named is set once the digest is known to be the Instance's. No ID is listed before.
	named bool
	// open is true while there is one Instance, and every holder has had time to enter itself.
	open bool
	// elsewhere counts the slots that other nodes hold.
	elsewhere int
	// failedClaims counts up, and settledClaims follows once a later write has gone through.
	failedClaims, settledClaims Mark
}

// SharedKey names the device of a shared Instance, whatever the Instance itself is called.
func SharedKey(instance *api.Instance) api.Key {
	return api.Key{Namespace: instance.Namespace, Name: api.IdentityHash(instance.Spec.ConfigurationName, instance.Status.Identity)}
}

// scoped gives a shared device the identity that all nodes of one sharing scope agree on. A held
// device stays in its scope until it is free, or it would count as a new one and be granted again.
func (inv *Inventory) scoped(c *config, found discovery.Device, held map[string]api.Identity) (api.Identity, error) {
	name := cmp.Or(found.Identity.Serial, found.Identity.Port)
	if identity, isHeld := held[name]; isHeld {
		return identity, nil
	}
	scope, labelled := inv.labels[c.spec.SharingScope]
	if c.spec.SharingScope != "" && !labelled {
		return api.Identity{}, fmt.Errorf("this node lacks the label %s, which spec.sharingScope names", c.spec.SharingScope)
	}
	return api.Identity{Port: "shared:" + scope + ":" + name}, nil
}

// heldIdentities are by the handler's name for each held shared device.
func (c *config) heldIdentities() map[string]api.Identity {
	const parts = 3 // A label's value has no colon.
	held := map[string]api.Identity{}
	for _, d := range c.devices {
		if d.sharing == nil || len(d.holds) == 0 {
			continue
		}
		if split := strings.SplitN(d.found.Identity.Port, ":", parts); len(split) == parts {
			held[split[parts-1]] = d.found.Identity
		}
	}
	return held
}

// share enters a device in the index of shared ones, if it is one.
func (inv *Inventory) share(d *device, found discovery.Device) {
	if found.Shared && d.sharing == nil {
		key := api.Key{Namespace: d.config.key.Namespace, Name: api.IdentityHash(d.config.key.Name, found.Identity)}
		d.sharing, inv.shared[key] = &sharing{key: key}, d
	}
}

// SharedKeys names every shared device that is present or remembered.
func (inv *Inventory) SharedKeys() []api.Key { return sortedKeys(inv.shared) }

// HasDeparted reports whether a shared device is away from a Configuration that goes on.
func (inv *Inventory) HasDeparted(key api.Key) bool {
	d := inv.shared[key]
	return d != nil && !d.present && d.config.serving() && d.config.scan.done
}

// SetOnline says whether the API server can be used. Without it no shared slot can be claimed.
func (inv *Inventory) SetOnline(online bool) {
	if inv.online != online {
		inv.online = online
		for _, key := range sortedKeys(inv.shared) {
			inv.refresh(inv.shared[key])
		}
	}
}

func (inv *Inventory) claimable(d *device) bool {
	s := d.sharing
	return (s == nil || inv.online && s.open && s.failedClaims == s.settledClaims) &&
		!inv.awaitsInheritance(d.config) && !d.config.mayGoToStrangers()
}

// SetShared takes in the one Instance that this node has joined for a device, or nil if there is
// none. open is true once it may grant slots.
func (inv *Inventory) SetShared(key api.Key, instance *api.Instance, open bool) {
	d := inv.shared[key]
	if d == nil {
		return
	}
	before := *d.sharing
	d.sharing.open = false
	if instance != nil {
		if digest := digestOf(instance); digest != d.digest && digest != "" {
			d = inv.adoptDigest(d, digest)
		}
		// A held device keeps its IDs, and under a name of its own it offers nothing more.
		if digestOf(instance) == d.digest {
			d.sharing.named, d.sharing.open = true, open
		}
		d.sharing.elsewhere = len(inv.othersUsage(instance))
	}
	if *d.sharing != before {
		inv.refresh(d)
	}
}

// adoptDigest gives d the name under which another node saw it first, if nothing stands in the way.
func (inv *Inventory) adoptDigest(d *device, digest string) *device {
	if len(d.holds) > 0 {
		return d
	}
	if other := d.config.device(digest); other != nil {
		if !other.present && len(other.holds) == 0 {
			inv.forget(other)
		} else if !inv.Rename(other.key()) {
			return d
		}
	}
	return inv.moveTo(d, digest)
}

func (inv *Inventory) othersUsage(instance *api.Instance) map[string]string {
	usage := map[string]string{}
	for slot, value := range instance.Spec.DeviceUsage {
		if value != "" && api.UsageNode(value) != inv.options.Node {
			usage[slot] = value
		}
	}
	return usage
}

// Claims returns the shared devices among ids. Once Allocate has granted ids, each of these needs
// a write to its Instance, and then Confirm or Revoke.
func (inv *Inventory) Claims(resource string, ids []string) []api.Key {
	var keys set[api.Key]
	for _, id := range ids {
		if d := inv.deviceOf(ticket{resource, id}); d != nil && d.sharing != nil {
			keys.add(d.sharing.key)
		}
	}
	return sortedKeys(keys)
}

// Confirm completes an Allocate whose claims are all written.
func (inv *Inventory) Confirm(resource string, ids []string) error {
	for _, id := range ids {
		h := inv.holds[ticket{resource, id}]
		if h == nil {
			return fmt.Errorf("%s was released while it was being claimed", id)
		}
		h.tentative, inv.dirty.save = false, true
	}
	return nil
}

// Revoke undoes an Allocate whose claims failed. A write that timed out may still land, so each
// device offers nothing until a later one has made that impossible.
func (inv *Inventory) Revoke(resource string, ids []string, cause error) {
	var told set[*config]
	for _, id := range ids {
		h := inv.holds[ticket{resource, id}]
		if h == nil {
			continue
		}
		if _, done := told[h.device.config]; !done {
			told.add(h.device.config)
			inv.notify(h.device.config, true, "AllocationRefused", cause.Error())
		}
		if s := h.device.sharing; s != nil {
			inv.grants++
			s.failedClaims = inv.grants
		}
		inv.free(h)
	}
}

// Settled says that a write which was composed at the given Mark has changed the device's Instance.
func (inv *Inventory) Settled(key api.Key, composed Mark) {
	d := inv.shared[key]
	if d == nil {
		return
	}
	d.agreed = d.proposed
	if d.sharing.settledClaims != d.sharing.failedClaims && d.sharing.failedClaims <= composed {
		d.sharing.settledClaims = d.sharing.failedClaims
		inv.refresh(d)
	}
}
