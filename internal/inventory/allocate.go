package inventory

import (
	"errors"
	"fmt"
	"slices"

	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/deviceplugin"
)

// Allocate grants all of ids to one container, or none of them. For shared devices, see Claims.
func (inv *Inventory) Allocate(resource string, ids []string) (deviceplugin.Grant, error) {
	var devices []*device
	asked := map[*device][]ticket{}
	var refusals []error
	ids = slices.Compact(slices.Sorted(slices.Values(ids)))
	for _, id := range ids {
		t := ticket{resource, id}
		d := inv.deviceOf(t)
		if d == nil {
			refusals = append(refusals, fmt.Errorf("%s is gone from node %s", id, inv.options.Node))
			continue
		}
		if asked[d] == nil {
			devices = append(devices, d)
		}
		asked[d] = append(asked[d], t)
	}
	for _, d := range devices {
		if err := inv.checkGrant(d, asked[d]); err != nil {
			refusals = append(refusals, err)
			inv.notify(d.config, true, "AllocationRefused", err.Error())
			// The kubelet has offered these again, so their holders are gone.
			for _, t := range asked[d] {
				if h := d.holds[t]; h != nil && h.reoffer != holderRemains {
					inv.free(h)
				}
			}
		}
	}
	if len(refusals) > 0 {
		return deviceplugin.Grant{}, errors.Join(refusals...)
	}
	if len(ids) == 0 {
		return deviceplugin.Grant{}, nil
	}
	token := inv.newToken()
	for _, d := range devices {
		for _, t := range asked[d] {
			h := d.holds[t]
			if h == nil {
				h = inv.take(d, t)
				h.tentative = d.sharing != nil
			}
			inv.grants++
			h.token, h.podUID, h.pod, h.granted = token, "", api.Key{}, inv.grants
			h.given, h.cdi, h.grantedAt = d.fingerprint(), false, inv.options.Now()
		}
		inv.refresh(d)
		if d.sharing != nil {
			delete(inv.dirty.shared, d.sharing.key) // The claim writes it, and a second writer would only conflict.
		}
	}
	a := inv.newAnswer(resource, ids)
	a.token = token
	a.grant = new(inv.grant(devices, a))
	a.awaitsStart = a.needsSpec()
	inv.keepAnswer(a)
	return *a.grant, nil
}

func (inv *Inventory) checkGrant(d *device, asked []ticket) error {
	newcomers := 0
	for _, t := range asked {
		if h := d.holds[t]; h == nil {
			newcomers++
		} else if h.reoffer == holderRemains {
			return fmt.Errorf("the kubelet of node %s has picked %s, which a pod still has; %s is held by %s",
				inv.options.Node, t.id, d.instance, d.holderNames())
		}
	}
	c, node := d.config, inv.options.Node
	switch {
	case c.deleted:
		return fmt.Errorf("%s cannot be granted: Configuration %s is deleted", d.instance, c.key)
	case !d.present:
		return fmt.Errorf("%s is gone from node %s", d.instance, node)
	case !slices.Contains(inv.offeredIn(d), asked[0].resource):
		return fmt.Errorf("node %s no longer offers %s as %s", node, d.instance, asked[0].resource)
	case inv.awaitsInheritance(c):
		return fmt.Errorf("%s cannot be granted until node %s has read Akri's claims from the API server", d.instance, node)
	case c.mayGoToStrangers():
		return fmt.Errorf("%s cannot be granted until the controller has put spec.allowedNamespaces of %s in force", d.instance, c.key)
	case !inv.claimable(d):
		return fmt.Errorf("%s is shared, and node %s cannot claim it until it is in step with the API server", d.instance, node)
	case newcomers > inv.room(d):
		return fmt.Errorf("%s on node %s has no free slot: its capacity is %d, and it is held by %s",
			d.instance, node, c.spec.Slots(), inv.describeHolders(d))
	}
	return nil
}
