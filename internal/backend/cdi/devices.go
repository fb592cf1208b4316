package cdi

import (
	"slices"
	"strings"

	"github.com/petiole/petiole/internal/inventory"
	"github.com/petiole/petiole/pkg/api"
)

// SpecFor returns the spec of a container that has these devices, still without its files, mounts and variables.
// grant tells this holder from earlier ones.
func SpecFor(name, grant string, devices []*inventory.Device) Spec {
	switch {
	case slices.ContainsFunc(devices, func(d *inventory.Device) bool { return !d.Present && (d.Verified || d.Found.ID != "") }):
		return Spec{Name: name, State: Withdrawn}
	case slices.ContainsFunc(devices, (*inventory.Device).MayBeRenumbered):
		return Spec{Name: name, State: Undecided}
	}
	spec := Spec{Name: name, State: Present, Version: Version(grant, devices)}
	for _, d := range devices {
		if d.Found.Attachment != "" {
			spec.Attachments = append(spec.Attachments, d.Found.Attachment)
		}
	}
	return spec
}

// Version changes with the holder, and with whatever makes a running container outdated.
func Version(grant string, devices []*inventory.Device) string {
	const versionBytes = 6
	parts := []string{grant}
	for _, d := range devices {
		parts = append(parts, d.Fingerprint())
	}
	return api.Digest(strings.Join(parts, " "), "", versionBytes)
}
