// Package presence keeps a network device listed for a grace time, so that lost replies do not remove it.
package presence

import (
	"iter"
	"time"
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

// Len counts the devices.
func (s *Set[K, V]) Len() int { return len(s.entries) }

// All yields the devices, in no order.
func (s *Set[K, V]) All() iter.Seq2[K, V] {
	return func(yield func(K, V) bool) {
		for key, e := range s.entries {
			if !yield(key, e.value) {
				return
			}
		}
	}
}
