package offer

import (
	"slices"

	"github.com/petiole/petiole/internal/inventory"
	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/deviceplugin"
)

// adoptUnknown takes the slots of records that no hold explains. The checkpoint keeps ended pods, so a
// record counts only if its pod is seen to live, or if there is nothing else to go by.
func (o *Offers) adoptUnknown(records []deviceplugin.Record, view Holders) {
	before := o.strays
	o.strays = nil
	records = slices.DeleteFunc(slices.Clone(records), func(r deviceplugin.Record) bool {
		// The state file knows our own holders, but not another plugin's.
		return !view.isUnfinished(r.PodUID) && (view.Pods != nil || o.restored && !o.isForeign(r))
	})
	for _, record := range records {
		for _, id := range record.IDs {
			t := ticket{record.Resource, id}
			switch d := o.deviceOf(t); {
			case o.holds[t] != nil:
			case d != nil:
				o.take(d, t)
				o.inventory.Refresh(d)
			case api.InDomains(t.resource, o.options.AllowedDomains):
				if o.strays == nil {
					o.strays = map[ticket]api.Key{}
				}
				o.strays[t] = view.Pods[record.PodUID].Key
			}
		}
	}
	o.setForeign(records, view.Pods)
	o.reconsiderStrays(before, o.strays)
	o.reconsiderStrays(o.strays, before)
}

// adoptStrays gives d the holders that the kubelet told of before d was found.
func (o *Offers) adoptStrays(d *inventory.Device, resources []string) {
	for t, pod := range o.strays {
		if !slices.Contains(resources, t.resource) {
			continue
		}
		if _, ours := slotIndex(d, t.id); ours || o.holds[t] == nil && (o.isBehindForeign(d, t) || o.guessesAlias(d, t, pod)) {
			delete(o.strays, t)
			if o.holdOn(d, t) == nil {
				o.take(d, t).Pod = pod
			}
		}
	}
}

// reconsiderStrays refreshes the Configurations that have an alias in some and not in others.
func (o *Offers) reconsiderStrays(some, others map[ticket]api.Key) {
	for t := range some {
		if _, both := others[t]; !both {
			if r := o.resources[t.resource]; r != nil && isAlias(r.owner, t) {
				o.inventory.RefreshAll(r.owner)
			}
		}
	}
}
