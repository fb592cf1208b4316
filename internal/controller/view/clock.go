package view

import (
	"sync"
	"time"

	"github.com/petiole/petiole/internal/base/work"
)

// Clock counts the time in which the view was in sync with the cluster. The controller does not act while it is stopped.
type Clock struct {
	mu      sync.Mutex
	counted time.Duration
	// since is zero while it is stopped.
	since time.Time
}

// Now returns the time counted so far.
func (c *Clock) Now() time.Duration {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.since.IsZero() {
		return c.counted
	}
	return c.counted + time.Since(c.since)
}

// Running reports whether the view is in sync.
func (c *Clock) Running() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return !c.since.IsZero()
}

// Set starts or stops the Clock.
func (c *Clock) Set(running bool) (changed bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	changed = running == c.since.IsZero()
	switch {
	case changed && running:
		c.since = time.Now()
	case changed:
		c.counted, c.since = c.counted+time.Since(c.since), time.Time{}
	}
	return changed
}

// ParkIfStopped parks key, and returns true, unless the clock runs. Whoever starts the clock unparks the queue.
func ParkIfStopped[K comparable](clock *Clock, queue *work.Queue[K], key K) bool {
	if clock.Running() {
		return false
	}
	queue.Park(key)
	if clock.Running() { // It started meanwhile.
		queue.Unpark()
	}
	return true
}
