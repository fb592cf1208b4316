package inventory

import (
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/petiole/petiole/pkg/api"
)

// Instance returns the local Instance that must exist under key, or nil if none must. owner is the
// Configuration that an existing one names. When known is false, whatever exists must be left alone.
func (inv *Inventory) Instance(key api.Key, owner string) (instance *api.Instance, known bool) {
	d := inv.instances[key]
	if d != nil && d.sharing != nil {
		d = nil
	}
	wanted, known := inv.wantsInstance(d, api.Key{Namespace: key.Namespace, Name: owner})
	if !wanted {
		return nil, known
	}
	return inv.describe(d), true
}

// wantsInstance judges a device, or an Instance of owner for which there is no device.
func (inv *Inventory) wantsInstance(d *device, owner api.Key) (wanted, known bool) {
	c := inv.configs[owner]
	if d != nil {
		c = d.config
	}
	switch {
	case !inv.synced:
		return false, false
	case c == nil || c.deleted:
		return false, true
	case c.spec == nil || inv.awaitsLabels(c) || inv.awaitsInheritance(c):
		return false, false
	case d != nil && (d.present && c.serving() || (d.verified || d.sharing != nil) && len(d.holds) > 0):
		return true, true
	}
	return false, !c.tracking() || c.scan.done && (!c.scan.partial || d != nil && d.verified)
}

// InstanceKeys names every device, shared or not, that is present or remembered.
func (inv *Inventory) InstanceKeys() []api.Key { return sortedKeys(inv.instances) }

func (inv *Inventory) describe(d *device) *api.Instance {
	c, node := d.config, inv.options.Node
	instance := &api.Instance{
		TypeMeta: metav1.TypeMeta{APIVersion: api.APIVersion, Kind: api.KindInstance},
		ObjectMeta: metav1.ObjectMeta{
			Namespace: c.key.Namespace,
			Name:      d.instance,
			Labels:    map[string]string{api.SeenByLabel(node): "true"},
			OwnerReferences: []metav1.OwnerReference{{
				APIVersion: api.APIVersion, Kind: api.KindConfiguration, Name: c.key.Name, UID: c.uid, Controller: new(true),
			}},
		},
		Spec: api.InstanceSpec{
			ConfigurationName: c.key.Name,
			CDIName:           api.CDIName(c.key.Name, d.digest),
			Capacity:          c.spec.Slots(),
			DeviceUsage:       map[string]string{},
			BrokerProperties:  d.properties(),
		},
		Status: api.InstanceStatus{Presence: api.Absent, ResourceName: inv.ownResource(d), Identity: d.found.Identity},
	}
	if len(d.found.Nodes) > 0 {
		instance.Status.Mode = d.found.Nodes[0].Mode
	}
	if d.present || d.sharing == nil {
		instance.Spec.Nodes = []string{node}
	}
	if d.present {
		instance.Status.Presence = api.Present
	}
	for _, h := range d.sortedHolds() {
		inv.enter(instance, h, api.SlotID(d.instance, h.slot))
	}
	return instance
}

// enter records a hold in an Instance.
func (inv *Inventory) enter(instance *api.Instance, h *hold, slot string) {
	holder := api.Holder{Slot: slot, Node: inv.options.Node, Resource: h.resource, ID: h.id, CDI: h.cdi}
	if h.pod != (api.Key{}) {
		holder.Pod = h.pod.String()
	}
	holder.Outdated = h.device.present && h.given != "" && h.given != h.device.fingerprint()
	pooledID := ""
	if h.pooled {
		pooledID = h.id
	}
	instance.Spec.DeviceUsage[slot] = api.Usage(holder.Node, pooledID)
	instance.Status.Holders = append(instance.Status.Holders, holder)
}

// digestOf returns the digest in an Instance's name, or "" if it has none.
func digestOf(instance *api.Instance) string {
	_, digest, _ := strings.Cut(instance.Spec.CDIName, "=")
	if !validDigest(digest) || api.InstanceName(instance.Spec.ConfigurationName, digest) != instance.Name {
		return ""
	}
	return digest
}

// Recall rebuilds a device's name and claims from the Instance that an earlier process wrote, in
// case the state file is lost or behind. A claim that is over is released like any other.
func (inv *Inventory) Recall(instance *api.Instance) {
	defer inv.Inherit(instance)
	if instance.Status.Identity.Port == "" {
		return
	}
	d := inv.recorded(instance, instance.Status.Identity)
	if d == nil {
		return
	}
	for _, holder := range instance.Status.Holders {
		full := d.found.ID != "" && len(d.holds) >= max(1, d.config.spec.Slots())
		if holder.Node == inv.options.Node && !full {
			inv.restoreHold(d, ticket{holder.Resource, holder.ID})
		}
	}
	inv.refresh(d)
}

// recorded returns the device of an Instance, and remembers it if it is new. It returns nil if the
// Instance can have none.
func (inv *Inventory) recorded(instance *api.Instance, identity api.Identity) *device {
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
	d.found.Identity, d.found.Shared, d.verified = identity, instance.Spec.Shared, d.config.scan.done
	inv.share(d, d.found)
	return d
}

func (c *config) hasIdentity(identity api.Identity) bool {
	for _, d := range c.devices {
		if d.found.Identity == identity {
			return true
		}
	}
	return false
}

// restoreHold takes a slot again for a claim on record, and returns nil if the record makes no sense.
func (inv *Inventory) restoreHold(d *device, t ticket) *hold {
	_, ours := d.slotIndex(t.id)
	isForeign := t.id != "" && !api.InDomains(t.resource, nil)
	if !ours && !isForeign && !d.config.isAlias(t) || inv.holds[t] != nil || api.ValidateResourceName(t.resource) != nil || inv.occupant(d.config, t.resource) != nil {
		return nil
	}
	h := inv.take(d, t)
	if h.pooled && d.config.lastResource == "" {
		d.config.lastResource = t.resource
	}
	return h
}
