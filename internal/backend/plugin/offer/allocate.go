package offer

import (
	"errors"
	"fmt"
	"slices"

	"github.com/petiole/petiole/internal/inventory"
	"github.com/petiole/petiole/pkg/deviceplugin"
)

// Allocate grants all of ids to one container, or none of them. For shared devices, see Claims.
func (o *Offers) Allocate(resource string, ids []string) (deviceplugin.Grant, error) {
	var devices []*inventory.Device
	asked := map[*inventory.Device][]ticket{}
	var refusals []error
	ids = slices.Compact(slices.Sorted(slices.Values(ids)))
	for _, id := range ids {
		t := ticket{resource, id}
		d := o.deviceOf(t)
		if d == nil {
			refusals = append(refusals, fmt.Errorf("%s is gone from node %s", id, o.inventory.Node()))
			continue
		}
		if asked[d] == nil {
			devices = append(devices, d)
		}
		asked[d] = append(asked[d], t)
	}
	for _, d := range devices {
		if err := o.checkGrant(d, asked[d]); err != nil {
			refusals = append(refusals, err)
			o.inventory.Notify(d.Config, true, "AllocationRefused", err.Error())
			// The kubelet has offered these again, so their holders are gone.
			for _, t := range asked[d] {
				if h := o.holdOn(d, t); h != nil && h.reoffer != holderRemains {
					o.free(h)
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
	token := o.newToken()
	for _, d := range devices {
		o.grantSlots(d, asked[d], token)
	}
	a := o.newAnswer(resource, ids)
	a.token = token
	a.grant = new(o.grant(devices, a))
	a.awaitsStart = a.needsSpec()
	o.keepAnswer(a)
	return *a.grant, nil
}

// IsPremature reports whether Allocate would refuse ids only because the agent has just started without its state.
func (o *Offers) IsPremature(resource string, ids []string) bool {
	return slices.ContainsFunc(ids, func(id string) bool {
		d := o.deviceOf(ticket{resource, id})
		return d != nil && o.inventory.MayYetFind(d)
	})
}

func (o *Offers) grantSlots(d *inventory.Device, asked []ticket, token string) {
	_, shared := d.SharedKey()
	var keys []inventory.HoldKey
	for _, t := range asked {
		h := o.holdOn(d, t)
		if h == nil {
			h = o.take(d, t)
			h.Tentative = shared
		}
		o.grants++
		h.token, h.podUID, h.granted, h.grantedAt = token, "", o.grants, o.inventory.Now()
		keys = append(keys, h.HoldKey)
	}
	o.inventory.Granted(d, keys)
}

func (o *Offers) checkGrant(d *inventory.Device, asked []ticket) error {
	newcomers := 0
	for _, t := range asked {
		if h := o.holdOn(d, t); h == nil {
			newcomers++
		} else if h.reoffer == holderRemains {
			return fmt.Errorf("the kubelet of node %s has picked %s, which a pod still has; %s is held by %s",
				o.inventory.Node(), t.id, d.Name, d.HolderNames())
		}
	}
	c, node := d.Config, o.inventory.Node()
	switch {
	case c.State() == inventory.Deleted:
		return fmt.Errorf("%s cannot be granted: Configuration %s is deleted", d.Name, c.Key)
	case !d.Present:
		return fmt.Errorf("%s is gone from node %s", d.Name, node)
	case !slices.Contains(o.offeredIn(d), asked[0].resource):
		return fmt.Errorf("node %s no longer offers %s as %s", node, d.Name, asked[0].resource)
	case o.HoldersUnknown(c):
		return fmt.Errorf("%s cannot be granted until node %s has read Akri's claims from the API server", d.Name, node)
	case newcomers > 0 && o.isMisnamed(d):
		return fmt.Errorf("%s cannot be granted: a pod on node %s has it by an earlier name, or has another device by this one", d.Name, node)
	case c.MayGoToOtherNamespaces(o.names[c.Key].resource):
		return fmt.Errorf("%s cannot be granted until the controller has put spec.allowedNamespaces of %s in force", d.Name, c.Key)
	case !o.inventory.InStep(d) && (newcomers > 0 || !o.inventory.CanHandOn(d)):
		return fmt.Errorf("%s is shared, and node %s cannot claim it until it is in step with the API server", d.Name, node)
	case newcomers > o.inventory.Room(d):
		return o.inventory.NoRoom(d)
	}
	return nil
}
