package fanout

import (
	"sync"

	"github.com/petiole/petiole/internal/base/async"
)

const maxHints = 4096

// Hints gathers what event sources have seen until the work takes it. Adding never waits.
type Hints[K comparable] struct {
	ready async.Signal

	mu   sync.Mutex
	keys map[K]struct{}
	lost bool
}

// NewHints returns an empty set.
func NewHints[K comparable]() *Hints[K] { return &Hints[K]{ready: async.NewSignal()} }

// Add notes key. Beyond maxHints keys it acts as Lose.
func (h *Hints[K]) Add(key K) {
	h.mu.Lock()
	defer h.mu.Unlock()
	switch {
	case h.lost:
	case len(h.keys) >= maxHints:
		h.keys, h.lost = nil, true
	case h.keys == nil:
		h.keys = map[K]struct{}{key: {}}
	default:
		h.keys[key] = struct{}{}
	}
	h.ready.Raise()
}

// Lose notes that anything may have changed.
func (h *Hints[K]) Lose() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.keys, h.lost = nil, true
	h.ready.Raise()
}

// Ready delivers when Take may have something.
func (h *Hints[K]) Ready() <-chan struct{} { return h.ready }

// Take empties the set.
func (h *Hints[K]) Take() (keys map[K]struct{}, lost bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	keys, lost = h.keys, h.lost
	h.keys, h.lost = nil, false
	return keys, lost
}
