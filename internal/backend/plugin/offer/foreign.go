package offer

import (
	"slices"

	"github.com/petiole/petiole/internal/inventory"
	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/deviceplugin"
)

func (o *Offers) isForeign(record deviceplugin.Record) bool {
	return record.Grant != nil && tokenOf(record) == "" &&
		!api.InDomains(record.Resource, nil) && api.InDomains(record.Resource, o.options.AllowedDomains)
}

// setForeign takes in the records of living pods.
func (o *Offers) setForeign(records []deviceplugin.Record, pods map[string]Pod) {
	var uses []inventory.ForeignUse
	for _, record := range records {
		if !o.isForeign(record) {
			continue
		}
		use := inventory.ForeignUse{Pod: pods[record.PodUID].Key, Resource: record.Resource, IDs: record.IDs}
		for _, spec := range record.Grant.Devices {
			use.Paths = append(use.Paths, spec.HostPath)
		}
		for _, mount := range record.Grant.Mounts {
			use.Paths = append(use.Paths, mount.HostPath)
		}
		// An init container's IDs come again with the containers after it.
		if !slices.ContainsFunc(uses, func(other inventory.ForeignUse) bool {
			return other.Resource == use.Resource && slices.Equal(other.IDs, use.IDs)
		}) {
			uses = append(uses, use)
		}
	}
	slices.SortFunc(uses, func(a, b inventory.ForeignUse) int { return slices.Compare(a.IDs, b.IDs) })
	o.foreign = uses
	o.inventory.SetForeign(uses)
}

// isBehindForeign reports whether d is the device of an ID that another plugin gave out under a name that is now d's.
// The ID then becomes an alias: left unlisted, it would cost its pod the next kubelet restart.
func (o *Offers) isBehindForeign(d *inventory.Device, t ticket) bool {
	at := slices.IndexFunc(o.foreign, func(use inventory.ForeignUse) bool {
		return use.Resource == t.resource && slices.Contains(use.IDs, t.id)
	})
	if at < 0 || len(o.foreign[at].Paths) == 0 || len(d.Parts()) == 0 {
		return false
	}
	use := o.foreign[at]
	if !slices.ContainsFunc(use.Paths, func(hostPath string) bool { return !d.HasPath(hostPath) }) {
		return true
	}
	// The container has several devices. Each that it has whole takes one of the IDs.
	lacksPart := slices.ContainsFunc(d.Parts(), func(names []string) bool {
		return !slices.ContainsFunc(names, func(name string) bool { return slices.Contains(use.Paths, name) })
	})
	hasRawFile := d.Found.Attachment != "" && slices.Contains(use.Paths, d.Found.Attachment)
	return (!lacksPart || hasRawFile) && !d.Counts(use)
}
