package inventory

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/petiole/petiole/internal/contract"
	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/discovery"
)

// unidentifiedPort starts the identity of a device that is known only by the digest in Akri's Instance.
const unidentifiedPort = "akri:"

func (d *device) unidentified() bool {
	return d.found.ID == "" && strings.HasPrefix(d.found.Identity.Port, unidentifiedPort)
}

// isAlias reports whether t is one of Akri's virtual IDs, which do not tell their device.
func (c *config) isAlias(t ticket) bool {
	number, found := strings.CutPrefix(t.id, c.key.Name+"-")
	_, err := strconv.ParseUint(number, 10, 31)
	return found && err == nil && t.resource == api.PooledResource(c.key.Name)
}

// akriClaims returns what Akri's agent claimed for this node, by slot. Those claims have no holder.
func (inv *Inventory) akriClaims(instance *api.Instance) map[string]ticket {
	claims := map[string]ticket{}
	for slot, usage := range instance.Spec.DeviceUsage {
		if usage == inv.options.Node {
			claims[slot] = ticket{api.Group + "/" + instance.Name, slot}
		} else if id, pooled := strings.CutPrefix(usage, "C:"); pooled && api.UsageNode(usage) == inv.options.Node {
			claims[slot] = ticket{api.PooledResource(instance.Spec.ConfigurationName), strings.TrimSuffix(id, ":"+inv.options.Node)}
		}
	}
	for _, holder := range instance.Status.Holders {
		if id := claims[holder.Slot].id; holder.Node == inv.options.Node && (id == holder.ID || id == holder.Slot) {
			delete(claims, holder.Slot)
		}
	}
	return claims
}

// hasAkriNode reports whether another node is in an Instance without the label that Petiole's agents set.
func (inv *Inventory) hasAkriNode(instance *api.Instance) bool {
	return slices.ContainsFunc(instance.Spec.Nodes, func(node string) bool {
		return node != inv.options.Node && !contract.SeenBy(instance.Labels, node)
	})
}

// Inherit takes over the claims that Akri made for this node. A stale one is released like any other.
func (inv *Inventory) Inherit(instance *api.Instance) {
	claims := inv.akriClaims(instance)
	if len(claims) == 0 {
		return
	}
	identity := instance.Status.Identity
	if identity.Port == "" {
		identity.Port = unidentifiedPort + digestOf(instance)
	}
	d := inv.recorded(instance, identity)
	if d == nil {
		return
	}
	for _, slot := range slices.Sorted(maps.Keys(claims)) {
		index, ours := d.slotIndex(slot)
		taken := slices.ContainsFunc(d.sortedHolds(), func(h *hold) bool { return h.slot == index })
		if other := inv.holds[claims[slot]]; other != nil && other.device != d {
			d.config.guess = fmt.Sprintf("Akri gave %s to both %s and %s; it is counted against the first. Replace its pod to be sure",
				other.id, other.device.instance, d.instance)
		} else if h := inv.restoreHold(d, claims[slot]); h != nil {
			if ours && !taken {
				h.slot = index
			}
			h.pod = inv.strays[h.ticket]
			delete(inv.strays, h.ticket)
		}
	}
	inv.refreshAll(d.config)
}

// NeedsInheritance reports whether pods hold IDs that only Akri's Instances can explain. The owner
// then calls InheritAll.
func (inv *Inventory) NeedsInheritance() bool {
	if !inv.inherited {
		for t := range inv.strays {
			if strings.HasPrefix(t.resource, api.Group+"/") {
				return true
			}
		}
	}
	return false
}

// InheritAll is Inherit for every Instance of the cluster.
func (inv *Inventory) InheritAll(instances []api.Instance) {
	for i := range instances {
		inv.Inherit(&instances[i])
	}
	inv.inherited = true
	inv.reconsiderStrays(inv.strays, nil)
}

// awaitsInheritance is true while a pod holds one of c's devices, and it is yet to be learnt which.
func (inv *Inventory) awaitsInheritance(c *config) bool {
	if !inv.inherited && c.resource == api.PooledResource(c.key.Name) {
		for t := range inv.strays {
			if c.isAlias(t) {
				return true
			}
		}
	}
	return false
}

// reconsiderStrays refreshes the Configurations that have an alias in some and not in others.
func (inv *Inventory) reconsiderStrays(some, others map[ticket]api.Key) {
	for t := range some {
		if _, both := others[t]; !both {
			if r := inv.resources[t.resource]; r != nil && r.owner.isAlias(t) {
				inv.refreshAll(r.owner)
			}
		}
	}
}

// guessesAlias decides that d is behind an alias which no Instance explains. Left unlisted, the ID
// would cost its pod the next kubelet restart, and its slot would be granted again.
func (inv *Inventory) guessesAlias(d *device, t ticket, pod api.Key) bool {
	if !inv.inherited || !d.config.isAlias(t) || d.holders() >= d.config.spec.Slots() {
		return false
	}
	inv.notify(d.config, true, "ClaimGuessed", fmt.Sprintf(
		"pod %s holds %s from Akri, and no Instance says for which device; it is counted against %s. Replace the pod to be sure",
		pod, t.id, d.instance))
	return true
}

// identify pairs a newcomer with the record that Akri's Instance gave, if there is one.
func (inv *Inventory) identify(c *config, found discovery.Device) *device {
	d := c.device(api.Digest(found.ID, inv.place(c, found), api.DigestBytes))
	if d == nil || !d.unidentified() || found.Shared != (d.sharing != nil) {
		return nil
	}
	if d.sharing != nil {
		delete(inv.shared, d.sharing.key)
		d.sharing = nil
	}
	d.found.Identity = found.Identity
	inv.share(d, found)
	return d
}
