package presence

import (
	"cmp"
	"maps"
	"slices"

	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/discovery"
)

const maxDepartures = 2 * api.MaxDevices

// Departures fills in Result.Gone for one Discover call. The agent removes nothing for being missing from
// a partial list, so devices that are known to have left must be named. The zero value is ready.
type Departures struct {
	// known has the devices of earlier lists, and those given to Add. Any that a list lacks is gone.
	known map[api.Identity]struct{}
}

// Add names a device that has left or fails a filter. The agent may know it from before this call.
func (d *Departures) Add(identity api.Identity) {
	if d.known == nil {
		d.known = map[api.Identity]struct{}{}
	}
	if len(d.known) < maxDepartures {
		d.known[identity] = struct{}{}
	}
}

// Mark sets result.Gone, and must be called for each list. It repeats earlier departures, as a receiver may skip a list.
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
		d.known[device.Identity] = struct{}{} // Add's limit does not apply, or unwanted devices could crowd out listed ones.
	}
	result.Gone = slices.SortedFunc(maps.Keys(gone), func(a, b api.Identity) int { return cmp.Compare(a.Port, b.Port) })
}
