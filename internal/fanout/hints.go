package fanout

import "sync"

const maxHints = 4096

// Hints gathers what event sources have seen until the work gets to it. Adding never waits.
type Hints[K comparable] struct {
	ready chan struct{}

	mu   sync.Mutex
	keys map[K]struct{}
	lost bool
}

// NewHints returns an empty set.
func NewHints[K comparable]() *Hints[K] { return &Hints[K]{ready: make(chan struct{}, 1)} }

// Add notes key. Too many keys turn into Lose.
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
	h.notify()
}

// Lose notes that anything may have changed.
func (h *Hints[K]) Lose() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.keys, h.lost = nil, true
	h.notify()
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

func (h *Hints[K]) notify() {
	select {
	case h.ready <- struct{}{}:
	default:
	}
}
