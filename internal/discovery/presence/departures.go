package presence

import (
	"cmp"
	"maps"
	"slices"

	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/discovery"
)

const maxDepartures = 2 * api.MaxDevices

// Departures fills in Gone for the partial lists of one Discover call. The zero value is ready.
type Departures struct {
	// known has what was listed or added. Whichever of these a list lacks is gone.
	known map[api.Identity]struct{}
}

// Add takes in a device that is known not to belong, though no list may have had it.
func (d *Departures) Add(identity api.Identity) {
	if d.known == nil {
		d.known = map[api.Identity]struct{}{}
	}
	if len(d.known) < maxDepartures {
		d.known[identity] = struct{}{}
	}
}

// Mark must see each list. It repeats what is gone every time, as a receiver may skip a list.
func (d *Departures) Mark(result *discovery.Result) {
	if !result.Partial {
		d.known = nil
		return
	}
	gone := maps.Clone(d.known)
	if d.known == nil || len(d.known) > 2*maxDepartures {
		d.known = map[api.Identity]struct{}{}
	}
	for _, device := range result.Devices {
		delete(gone, device.Identity)
		d.known[device.Identity] = struct{}{} // However many strangers have filled it.
	}
	result.Gone = slices.SortedFunc(maps.Keys(gone), func(a, b api.Identity) int { return cmp.Compare(a.Port, b.Port) })
}
