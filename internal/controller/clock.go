package controller

import (
	"sync"
	"time"
)

// clock counts the time in which the controller could see the cluster.
type clock struct {
	mu      sync.Mutex
	counted time.Duration
	// since is zero while it stands.
	since time.Time
}

func (c *clock) now() time.Duration {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.since.IsZero() {
		return c.counted
	}
	return c.counted + time.Since(c.since)
}

func (c *clock) running() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return !c.since.IsZero()
}

func (c *clock) set(running bool) (changed bool) {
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
