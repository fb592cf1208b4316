package inventory

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/discovery"
)

// sharing is a shared device's standing among the nodes. Its Instance is the record of who holds it.
type sharing struct {
	// key is the namespace and the identity hash, which are the same on every node.
	key api.Key
	// named is set once the digest is known to be the Instance's. It is not offered before.
	named bool
	// open is true while there is one Instance, and every holder has had time to enter itself.
	open bool
	// elsewhere counts the slots that other nodes hold, and awaited those among them that are not in the Instance.
	elsewhere, awaited int
	// failedClaim is the number of the latest claim that failed, and fencedClaim that of the latest which can no longer land.
	failedClaim, fencedClaim uint64
}

func (s *sharing) claimMayLand() bool { return s.failedClaim != s.fencedClaim }

// SharedKey returns the key of a shared device, and false for a local one.
func (d *Device) SharedKey() (key api.Key, shared bool) {
	if d.sharing == nil {
		return api.Key{}, false
	}
	return d.sharing.key, true
}

// SharedKey names the device of a shared Instance, whatever the Instance itself is called.
func SharedKey(instance *api.Instance) api.Key {
	return api.Key{Namespace: instance.Namespace, Name: api.IdentityHash(instance.Spec.ConfigurationName, instance.Status.Identity)}
}

// scopePrefix starts the port in a shared device's identity, which is shared:<scope>:<name>.
const scopePrefix = "shared:"

// scoped gives a shared device the identity that all nodes of one sharing scope agree on. A held
// device stays in its scope until it is free, or it would count as a new one and be granted again.
func (inv *Inventory) scoped(c *Config, found discovery.Device, held map[string]api.Identity) (api.Identity, error) {
	name := cmp.Or(found.Identity.Serial, found.Identity.Port)
	if identity, isHeld := held[name]; isHeld {
		return identity, nil
	}
	scope, labelled := inv.labels[c.Spec.SharingScope]
	if c.Spec.SharingScope != "" && !labelled {
		return api.Identity{}, fmt.Errorf("this node lacks the label %s, which spec.sharingScope names", c.Spec.SharingScope)
	}
	return api.Identity{Port: scopePrefix + scope + ":" + name}, nil
}

// unscoped returns the handler's name for a device that scoped has given an identity. A label's value has no colon.
func unscoped(identity api.Identity) (name string, found bool) {
	_, name, found = strings.Cut(strings.TrimPrefix(identity.Port, scopePrefix), ":")
	return name, found && strings.HasPrefix(identity.Port, scopePrefix)
}

// heldIdentities are by the handler's name for each held shared device.
func (c *Config) heldIdentities() map[string]api.Identity {
	held := map[string]api.Identity{}
	for _, d := range c.devices {
		if name, scoped := unscoped(d.Found.Identity); scoped && d.sharing != nil && len(d.holds) > 0 {
			held[name] = d.Found.Identity
		}
	}
	return held
}

// share enters a device in the index of shared ones, if it is one.
func (inv *Inventory) share(d *Device, found discovery.Device) {
	if found.Shared && d.sharing == nil {
		key := api.Key{Namespace: d.Config.Key.Namespace, Name: api.IdentityHash(d.Config.Key.Name, found.Identity)}
		d.sharing, inv.shared[key] = &sharing{key: key}, d
	}
}

// SharedKeys names every shared device that is present or remembered.
func (inv *Inventory) SharedKeys() []api.Key { return sortedKeys(inv.shared) }

// WasJoined reports whether this node remembers being in a shared device's Instance. It leaves one only when
// the device is away and has no holder here.
func (inv *Inventory) WasJoined(key api.Key) bool {
	d := inv.shared[key]
	return d != nil && (d.Present || len(d.holds) > 0) && d.sharing.named
}

// HasDeparted reports whether a shared device is away from a Configuration that goes on.
func (inv *Inventory) HasDeparted(key api.Key) bool {
	d := inv.shared[key]
	return d != nil && !d.Present && d.Config.Serving() && d.Config.scan.done
}

// SetOnline says whether the API server can be used. Without it no shared slot can be claimed.
func (inv *Inventory) SetOnline(online bool) {
	if inv.online != online {
		inv.online = online
		for _, key := range sortedKeys(inv.shared) {
			inv.Refresh(inv.shared[key])
		}
	}
}

// InStep is false for a shared device while this node cannot claim a slot of it.
func (inv *Inventory) InStep(d *Device) bool {
	return d.sharing == nil || d.sharing.open && inv.CanHandOn(d)
}

// CanHandOn reports whether a slot that this node has of d may go to another pod. That adds no holder, so it need
// not wait until the device is open.
func (inv *Inventory) CanHandOn(d *Device) bool {
	return d.sharing == nil || inv.online && !d.sharing.claimMayLand()
}

// ClaimsNewSlot reports whether a claim of a shared device would add a holder.
func (inv *Inventory) ClaimsNewSlot(key api.Key) bool {
	d := inv.shared[key]
	return d == nil || slices.ContainsFunc(d.Holds(), func(h *Hold) bool { return h.Tentative })
}

// Standing is what this node may grant of a shared device.
type Standing struct {
	// Open is true once it may grant slots.
	Open bool
	// Awaited counts, by node, the slots that were held in an earlier Instance and have not been written back.
	Awaited map[string]int
}

// SetShared takes in the one Instance that this node has joined for a device, or nil if there is none.
func (inv *Inventory) SetShared(key api.Key, instance *api.Instance, standing Standing) {
	d := inv.shared[key]
	if d == nil {
		return
	}
	before := *d.sharing
	d.sharing.open = false
	if instance != nil {
		if digest := digestOf(instance); digest != d.Digest && digest != "" {
			d = inv.useDigest(d, digest)
		}
		// A held device keeps its name. If that is not the Instance's, it offers nothing more.
		if digestOf(instance) == d.Digest {
			d.sharing.named, d.sharing.open = true, standing.Open
		}
		d.sharing.awaited = 0
		for _, slots := range standing.Awaited {
			d.sharing.awaited += slots
		}
		d.sharing.elsewhere = len(inv.othersUsage(instance)) + d.sharing.awaited
	}
	if d.sharing.open && !before.open && d.sharing.awaited > 0 {
		inv.Notify(d.Config, true, "SlotsKept", fmt.Sprintf("%s was created again, and %s has not written its holders back: their slots are kept for some minutes",
			d.Name, strings.Join(slices.Sorted(maps.Keys(standing.Awaited)), ", ")))
	}
	if *d.sharing != before {
		inv.Refresh(d)
	}
}

// useDigest gives d the name under which another node saw it first, if nothing stands in the way.
func (inv *Inventory) useDigest(d *Device, digest string) *Device {
	if len(d.holds) > 0 {
		return d
	}
	if other := d.Config.Device(digest); other != nil {
		if !other.Present && len(other.holds) == 0 {
			inv.forget(other)
		} else if !inv.Rename(other.Key()) {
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

// ConfirmClaim says that a tentative hold is in its Instance.
func (inv *Inventory) ConfirmClaim(h *Hold) { h.Tentative, inv.pending.save = false, true }

// FailClaim says that the write of a claim has failed. One that timed out may still land, so d offers
// nothing until a later write has made that impossible. The caller frees the hold.
func (inv *Inventory) FailClaim(d *Device) {
	if d.sharing != nil {
		inv.failedClaims++
		d.sharing.failedClaim = inv.failedClaims
	}
}

// FailedClaims counts all so far.
func (inv *Inventory) FailedClaims() uint64 { return inv.failedClaims }

// WriteLanded says that a write has changed a shared device's Instance. failedClaims is from when it was composed.
func (inv *Inventory) WriteLanded(key api.Key, failedClaims uint64) {
	d := inv.shared[key]
	if d == nil {
		return
	}
	d.agreed = d.proposed
	if s := d.sharing; s.claimMayLand() && s.failedClaim <= failedClaims {
		s.fencedClaim = s.failedClaim
		inv.Refresh(d)
	}
}
