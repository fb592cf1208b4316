package inventory

import (
	"reflect"
	"slices"

	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/discovery"
)

// ForeignUse is what another plugin, such as generic-device-plugin, gave a pod that still runs.
// Its IDs say nothing, so its host paths tell which devices those are.
type ForeignUse struct {
	Pod      api.Key
	Resource string
	IDs      []string
	Paths    []string
}

// SetForeign takes in all foreign uses, in an order that does not change.
func (inv *Inventory) SetForeign(uses []ForeignUse) {
	if reflect.DeepEqual(uses, inv.foreign) {
		return
	}
	both := slices.Concat(inv.foreign, uses)
	inv.foreign = uses
	for _, key := range sortedKeys(inv.instances) {
		d := inv.instances[key]
		if slices.ContainsFunc(both, func(use ForeignUse) bool { return slices.ContainsFunc(use.Paths, d.HasPath) }) {
			inv.Refresh(d)
		}
	}
}

// HasPath reports whether one of d's parts has this name on the host.
func (d *Device) HasPath(hostPath string) bool {
	return slices.ContainsFunc(d.Parts(), func(names []string) bool { return slices.Contains(names, hostPath) })
}

// Parts returns the host's names for each of d's device files and mounts.
func (d *Device) Parts() (parts [][]string) {
	for _, file := range d.Found.Nodes {
		parts = append(parts, []string{file.Path, file.StablePath})
	}
	for _, mount := range d.Found.Mounts {
		parts = append(parts, []string{mount.HostPath})
	}
	return parts
}

// Counts reports whether a hold of d already stands for a use.
func (d *Device) Counts(use ForeignUse) bool {
	return slices.ContainsFunc(use.IDs, func(id string) bool { return d.holds[HoldKey{Resource: use.Resource, ID: id}] != nil })
}

// foreignHolders returns the uses of d's physical device files that no hold accounts for.
func (inv *Inventory) foreignHolders(d *Device) (uses []ForeignUse) {
	for _, use := range inv.foreign {
		hasFile := slices.ContainsFunc(d.Found.Nodes, func(file discovery.Node) bool {
			return isPhysical(file.Path) && (slices.Contains(use.Paths, file.Path) || slices.Contains(use.Paths, file.StablePath))
		})
		if hasFile && !d.Counts(use) && !slices.ContainsFunc(inv.rivals(d), func(rival *Device) bool { return rival.Counts(use) }) {
			uses = append(uses, use)
		}
	}
	return uses
}
