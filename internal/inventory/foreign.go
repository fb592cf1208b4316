package inventory

import (
	"reflect"
	"slices"

	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/deviceplugin"
	"github.com/petiole/petiole/pkg/discovery"
)

// foreignUse is what another plugin of an allowed domain, such as generic-device-plugin, gave a pod that still runs.
// Its IDs say nothing, so its host paths tell which devices those are.
type foreignUse struct {
	pod      api.Key
	resource string
	ids      []string
	paths    []string
}

func (inv *Inventory) isForeign(record deviceplugin.Record) bool {
	return record.Grant != nil && tokenOf(record) == "" &&
		!api.InDomains(record.Resource, nil) && api.InDomains(record.Resource, inv.options.AllowedDomains)
}

// setForeign takes in the records of living pods. It returns the devices whose room may have changed.
func (inv *Inventory) setForeign(records []deviceplugin.Record, pods map[string]Pod) (affected []*device) {
	var uses []foreignUse
	for _, record := range records {
		if !inv.isForeign(record) {
			continue
		}
		use := foreignUse{pod: pods[record.PodUID].Key, resource: record.Resource, ids: record.IDs}
		for _, spec := range record.Grant.Devices {
			use.paths = append(use.paths, spec.HostPath)
		}
		for _, mount := range record.Grant.Mounts {
			use.paths = append(use.paths, mount.HostPath)
		}
		// An init container's IDs come again with the containers after it.
		if !slices.ContainsFunc(uses, func(other foreignUse) bool { return other.resource == use.resource && slices.Equal(other.ids, use.ids) }) {
			uses = append(uses, use)
		}
	}
	slices.SortFunc(uses, func(a, b foreignUse) int { return slices.Compare(a.ids, b.ids) })
	if reflect.DeepEqual(uses, inv.foreign) {
		return nil
	}
	both := slices.Concat(inv.foreign, uses)
	inv.foreign = uses
	for _, key := range sortedKeys(inv.instances) {
		d := inv.instances[key]
		if slices.ContainsFunc(both, func(use foreignUse) bool { return slices.ContainsFunc(use.paths, d.hasPath) }) {
			affected = append(affected, d)
		}
	}
	return affected
}

func (d *device) hasPath(hostPath string) bool {
	return slices.ContainsFunc(d.parts(), func(names []string) bool { return slices.Contains(names, hostPath) })
}

// parts returns the host's names for each of d's nodes and mounts.
func (d *device) parts() (parts [][]string) {
	for _, node := range d.found.Nodes {
		parts = append(parts, []string{node.Path, node.StablePath})
	}
	for _, mount := range d.found.Mounts {
		parts = append(parts, []string{mount.HostPath})
	}
	return parts
}

// isBehindForeign reports whether d is the device of an ID that another plugin gave out under a name that is now d's.
// The ID then becomes an alias: left unlisted, it would cost its pod the next kubelet restart.
func (inv *Inventory) isBehindForeign(d *device, t ticket) bool {
	at := slices.IndexFunc(inv.foreign, func(use foreignUse) bool { return use.resource == t.resource && slices.Contains(use.ids, t.id) })
	if at < 0 || len(inv.foreign[at].paths) == 0 || len(d.parts()) == 0 {
		return false
	}
	use := inv.foreign[at]
	if !slices.ContainsFunc(use.paths, func(hostPath string) bool { return !d.hasPath(hostPath) }) {
		return true
	}
	// The container has several devices. Each that it has whole takes one of the IDs.
	lacksPart := slices.ContainsFunc(d.parts(), func(names []string) bool {
		return !slices.ContainsFunc(names, func(name string) bool { return slices.Contains(use.paths, name) })
	})
	hasRawNode := d.found.Attachment != "" && slices.Contains(use.paths, d.found.Attachment)
	return (!lacksPart || hasRawNode) && !inv.holdsAnyOf(d, use)
}

func (inv *Inventory) holdsAnyOf(d *device, use foreignUse) bool {
	return slices.ContainsFunc(use.ids, func(id string) bool { return d.holds[ticket{use.resource, id}] != nil })
}

// foreignHolders returns the uses of d's physical nodes that no hold accounts for.
func (inv *Inventory) foreignHolders(d *device) (uses []foreignUse) {
	for _, use := range inv.foreign {
		hasNode := slices.ContainsFunc(d.found.Nodes, func(node discovery.Node) bool {
			return isPhysical(node.Path) && (slices.Contains(use.paths, node.Path) || slices.Contains(use.paths, node.StablePath))
		})
		if hasNode && !inv.holdsAnyOf(d, use) && !slices.ContainsFunc(inv.rivals(d), func(rival *device) bool { return inv.holdsAnyOf(rival, use) }) {
			uses = append(uses, use)
		}
	}
	return uses
}
