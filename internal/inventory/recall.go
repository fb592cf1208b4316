package inventory

import (
	"cmp"
	"strings"

	"github.com/petiole/petiole/internal/inventory/stored"
	"github.com/petiole/petiole/pkg/api"
)

// digestOf returns the digest in an Instance's name, or "" if it has none.
func digestOf(instance *api.Instance) string {
	_, digest, _ := strings.Cut(instance.Spec.CDIName, "=")
	if !stored.IsDigest(digest) || api.InstanceName(instance.Spec.ConfigurationName, digest) != instance.Name {
		return ""
	}
	return digest
}

// Recall rebuilds a device's name and holds from the Instance that an earlier process wrote, in
// case the state file is lost or behind. A hold that is over is released like any other.
func (inv *Inventory) Recall(instance *api.Instance) {
	defer inv.TakeOver(instance)
	if instance.Status.Identity.Port == "" {
		return
	}
	d := inv.recorded(instance, instance.Status.Identity)
	if d == nil && instance.Spec.Shared {
		d = inv.shared[SharedKey(instance)]
	}
	if d == nil {
		return
	}
	for _, holder := range instance.Status.Holders {
		// A shared Instance that was made again can have another name than this node's holders know.
		if digest := d.Config.DigestIn(keyOfHolder(holder)); holder.Node == inv.options.Node && d.sharing != nil && digest != "" {
			d = inv.RestoreName(d, digest)
		}
		full := d.Found.ID != "" && len(d.holds) >= max(1, d.Config.Spec.Slots())
		// The kubelet's checkpoint brings back a holder that is left out here, but only of a resource that is on offer.
		onlyRecord := holder.ResourceClaim.UID != "" || d.Config.Spec.UsesDRA()
		if holder.Node == inv.options.Node && (!full || onlyRecord) {
			inv.backends.restoreHold(d, keyOfHolder(holder))
		}
	}
	inv.Refresh(d)
}

// DigestIn returns the digest in the ID of one of c's slots, or "" for an ID that Petiole did not make.
func (c *Config) DigestIn(key HoldKey) string {
	name := key.ID[:max(0, strings.LastIndex(key.ID, "-"))]
	digest := name[strings.LastIndex(name, "-")+1:]
	if !stored.IsDigest(digest) || key.ResourceClaim.UID == "" && name != api.InstanceName(c.Key.Name, digest) {
		return ""
	}
	return digest
}

// RestoreName gives d back the digest by which a pod holds it, and returns its new record. A device that
// has holders under its present name keeps that.
func (inv *Inventory) RestoreName(d *Device, digest string) *Device {
	if d.Digest == digest {
		return d
	}
	d = inv.useDigest(d, digest)
	if d.Digest == digest && d.sharing != nil {
		d.sharing.named = true
	}
	return d
}

// KnownBy returns what d is recognised by under any name: the handler's name for a shared device, and else its serial or port.
func (d *Device) KnownBy() string {
	identity := d.Found.Identity
	if name, scoped := unscoped(identity); scoped {
		return name
	}
	if d.twin {
		return identity.Port
	}
	return cmp.Or(identity.Serial, identity.Port)
}

// recorded returns the device of an Instance, and remembers it if it is new. It returns nil if the
// Instance can have none.
func (inv *Inventory) recorded(instance *api.Instance, identity api.Identity) *Device {
	digest := digestOf(instance)
	if digest == "" {
		return nil
	}
	if d := inv.instances[instance.Key()]; d != nil {
		return d
	}
	key := api.Key{Namespace: instance.Namespace, Name: instance.Spec.ConfigurationName}
	if c := inv.configs[key]; c == nil && inv.synced || c != nil && c.hasIdentity(identity) {
		return nil
	}
	d := inv.remember(inv.configFor(key), digest)
	d.Found.Identity, d.Found.Shared, d.Verified = identity, instance.Spec.Shared, d.Config.scan.done
	inv.share(d, d.Found)
	return d
}

// MayYetFind reports whether d is known only from its holders, and has not been looked for yet.
func (inv *Inventory) MayYetFind(d *Device) bool {
	c := d.Config
	return !d.Present && !c.scan.done && c.scan.failure == "" && (c.Serving() || !inv.synced)
}

func (c *Config) hasIdentity(identity api.Identity) bool {
	for _, d := range c.devices {
		if d.Found.Identity == identity {
			return true
		}
	}
	return false
}
