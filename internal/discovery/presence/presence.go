// Package presence keeps a network device listed for a grace time, so that lost replies do not remove it.
package presence

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/discovery"
)

// Set has the devices that are present. Call Saw for each reply, then end each scan with Scanned or Failed.
// It has no timers, and is not safe for concurrent use.
type Set[K comparable, V any] struct {
	grace   time.Duration
	entries map[K]*entry[V]
	// scanned is when the last scan ended, or zero if it failed.
	scanned time.Time
}

type entry[V any] struct {
	value  V
	seen   bool // In the scan that is under way.
	misses int
	absent time.Duration
}

// New returns an empty Set.
func New[K comparable, V any](grace time.Duration) *Set[K, V] {
	return &Set[K, V]{grace: grace, entries: map[K]*entry[V]{}}
}

// Saw adds or replaces a device, and gives it the whole grace time again.
func (s *Set[K, V]) Saw(key K, value V) { s.entries[key] = &entry[V]{value: value, seen: true} }

// Forget removes a device at once, as when it says goodbye.
func (s *Set[K, V]) Forget(key K) { delete(s.entries, key) }

// Scanned ends a scan that worked. It removes and returns the devices that have been missing for the
// grace time. Unless that is zero, one miss is never enough, however far apart the scans are.
func (s *Set[K, V]) Scanned(now time.Time) (gone []K) {
	var elapsed time.Duration
	if !s.scanned.IsZero() {
		elapsed = now.Sub(s.scanned)
	}
	s.scanned = now
	for key, e := range s.entries {
		if e.seen {
			e.seen = false
			continue
		}
		e.misses++
		e.absent += elapsed
		if s.grace == 0 || e.misses > 1 && e.absent >= s.grace {
			delete(s.entries, key)
			gone = append(gone, key)
		}
	}
	return gone
}

// Failed ends a scan that did not work. The time until the next good scan does not count as absence.
func (s *Set[K, V]) Failed() { s.scanned = time.Time{} }

// Get returns a device that is present, or within its grace time.
func (s *Set[K, V]) Get(key K) (value V, ok bool) {
	if e := s.entries[key]; e != nil {
		return e.value, true
	}
	return value, false
}

// Has reports whether Get would find the device.
func (s *Set[K, V]) Has(key K) bool { return s.entries[key] != nil }

// Len counts the devices.
func (s *Set[K, V]) Len() int { return len(s.entries) }

// Values returns the devices, in no order.
func (s *Set[K, V]) Values() (values []V) {
	for _, e := range s.entries {
		values = append(values, e.value)
	}
	return values
}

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
