package offer

import (
	"slices"

	"github.com/petiole/petiole/internal/inventory"
	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/deviceplugin"
)

// stray is the holder of an ID that no known device has.
type stray struct {
	pod api.Key
	// grant is nil if the kubelet's checkpoint cannot be read.
	grant *deviceplugin.Grant
}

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
			case d != nil && !isNamesake(d, record.Grant):
				o.take(d, t)
				o.inventory.Refresh(d)
			case api.InDomains(t.resource, o.options.AllowedDomains):
				if o.strays == nil {
					o.strays = map[ticket]stray{}
				}
				o.strays[t] = stray{pod: view.Pods[record.PodUID].Key, grant: record.Grant}
			}
		}
	}
	o.setForeign(records, view.Pods)
	o.restoreNames()
	o.reconsiderStrays(before, o.strays)
	o.reconsiderStrays(o.strays, before)
}

// adoptStrays gives d the holders that the kubelet told of before d was found.
func (o *Offers) adoptStrays(d *inventory.Device, resources []string) {
	for t, s := range o.strays {
		if !slices.Contains(resources, t.resource) || o.misnames(t, s, d) {
			continue
		}
		if _, ours := slotIndex(d, t.id); ours || o.holds[t] == nil && (o.isBehindForeign(d, t) || o.guessesAlias(d, t, s.pod)) {
			delete(o.strays, t)
			if o.holdOn(d, t) == nil {
				o.take(d, t).Pod = s.pod
			}
		}
	}
}

// reconsiderStrays refreshes the devices that may be behind a stray which is in some and not in others.
func (o *Offers) reconsiderStrays(some, others map[ticket]stray) {
	for t, s := range some {
		if _, both := others[t]; both {
			continue
		}
		if r := o.resources[t.resource]; r != nil && isAlias(r.owner, t) {
			o.inventory.RefreshAll(r.owner)
		}
		for _, d := range o.misnamedBy(t, s) {
			o.inventory.Refresh(d)
		}
	}
}
