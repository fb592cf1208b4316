package inventory

import (
	"slices"
	"strings"

	"github.com/petiole/petiole/internal/contract"
	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/discovery"
)

// unidentifiedPort starts the identity of a device that is known only by the digest in Akri's Instance.
const unidentifiedPort = "akri:"

func (d *Device) unidentified() bool {
	return d.Found.ID == "" && strings.HasPrefix(d.Found.Identity.Port, unidentifiedPort)
}

// slotFromAkri returns the slot in which Akri entered a hold, or "". Akri writes a usage, and no holder.
func (inv *Inventory) slotFromAkri(instance *api.Instance, h *Hold) string {
	for slot, usage := range instance.Spec.DeviceUsage {
		hasHolder := func(holder api.Holder) bool { return holder.Slot == slot && holder.Node == inv.options.Node }
		if usage == inv.usageOf(h) && (h.Pooled || slot == h.ID) && !slices.ContainsFunc(instance.Status.Holders, hasHolder) {
			return slot
		}
	}
	return ""
}

// hasAkriNode reports whether another node is in an Instance without the label that Petiole's agents set.
func (inv *Inventory) hasAkriNode(instance *api.Instance) bool {
	return slices.ContainsFunc(instance.Spec.Nodes, func(node string) bool {
		return node != inv.options.Node && !contract.SeenBy(instance.Labels, node)
	})
}

// TakeOver takes the slots that an Instance shows Akri to have granted on this node. A stale one is released like any other.
func (inv *Inventory) TakeOver(instance *api.Instance) {
	for _, backend := range inv.backends {
		backend.TakeOver(instance)
	}
	// If the scan came first, this may be a predecessor of one of its devices.
	if d := inv.instances[instance.Key()]; d != nil && d.Found.ID == "" && d.sharing == nil && d.Config.scan.latest != nil {
		inv.reinterpret(d.Config)
	}
}

// DeviceFromAkri returns the device of an Instance that may have no identity, and remembers it if it is new.
// It returns nil if the Instance can have none.
func (inv *Inventory) DeviceFromAkri(instance *api.Instance) *Device {
	identity := instance.Status.Identity
	if identity.Port == "" {
		identity.Port = unidentifiedPort + digestOf(instance)
	}
	return inv.recorded(instance, identity)
}

// identify pairs a newcomer with the record that Akri's Instance gave, if there is one.
func (inv *Inventory) identify(c *Config, found discovery.Device) *Device {
	d := c.Device(api.Digest(found.ID, inv.place(c, found), api.DigestBytes))
	if d == nil || !d.unidentified() || found.Shared != (d.sharing != nil) {
		return nil
	}
	if d.sharing != nil {
		delete(inv.shared, d.sharing.key)
		d.sharing = nil
	}
	d.Found.Identity = found.Identity
	inv.share(d, found)
	return d
}
