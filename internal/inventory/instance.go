package inventory

import (
	"cmp"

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
func (inv *Inventory) wantsInstance(d *Device, owner api.Key) (wanted, known bool) {
	c := inv.configs[owner]
	if d != nil {
		c = d.Config
	}
	switch {
	case !inv.synced:
		return false, false
	case c == nil || c.deleted:
		return false, true
	case c.Spec == nil || inv.awaitsLabels(c) || inv.HoldersUnknown(c):
		return false, false
	case d != nil && (d.Present && c.Serving() || (d.Verified || d.sharing != nil) && len(d.holds) > 0):
		return true, true
	}
	return false, !c.tracking() || c.scan.done && (!c.scan.partial || d != nil && d.Verified)
}

func (inv *Inventory) describe(d *Device) *api.Instance {
	c, node := d.Config, inv.options.Node
	instance := &api.Instance{
		TypeMeta: metav1.TypeMeta{APIVersion: api.APIVersion, Kind: api.KindInstance},
		ObjectMeta: metav1.ObjectMeta{
			Namespace: c.Key.Namespace,
			Name:      d.Name,
			Labels:    map[string]string{api.SeenByLabel(node): "true"},
			OwnerReferences: []metav1.OwnerReference{{
				APIVersion: api.APIVersion, Kind: api.KindConfiguration, Name: c.Key.Name, UID: c.UID, Controller: new(true),
			}},
		},
		Spec: api.InstanceSpec{
			ConfigurationName: c.Key.Name,
			CDIName:           api.CDIName(c.Key.Name, d.Digest),
			Capacity:          c.Spec.Slots(),
			DeviceUsage:       map[string]string{},
			BrokerProperties:  d.properties(),
		},
		Status: api.InstanceStatus{Presence: api.Absent, ResourceName: d.resource, Identity: d.Found.Identity, Attributes: d.Found.Attributes},
	}
	if len(d.Found.Nodes) > 0 {
		main := d.Found.Nodes[0]
		instance.Status.Mode = main.Mode
		if c.Spec.ContainerPath != "" && !main.Common {
			instance.Status.RenamedFile = cmp.Or(main.ContainerPath, main.Path)
		}
	}
	instance.Status.Replaced = c.replaced.Has(d)
	if d.Present || d.sharing == nil {
		instance.Spec.Nodes = []string{node}
	}
	if d.Present {
		instance.Status.Presence = api.Present
	}
	for _, h := range d.Holds() {
		inv.enter(instance, h, api.SlotID(d.Name, h.Slot))
	}
	return instance
}

// enter records a hold in an Instance.
func (inv *Inventory) enter(instance *api.Instance, h *Hold, slot string) {
	holder := api.Holder{Slot: slot, Node: inv.options.Node, Resource: h.Resource, ID: h.ID, ResourceClaim: h.ResourceClaim, CDI: h.cdi}
	if h.Pod != (api.Key{}) {
		holder.Pod = h.Pod.String()
	}
	holder.Outdated, holder.Replug = h.outdated(), h.replug
	instance.Spec.DeviceUsage[slot] = inv.usageOf(h)
	instance.Status.Holders = append(instance.Status.Holders, holder)
}

// usageOf returns a hold's value in spec.deviceUsage.
func (inv *Inventory) usageOf(h *Hold) string {
	if h.Pooled {
		return api.Usage(inv.options.Node, h.ID)
	}
	return api.Usage(inv.options.Node, "")
}
