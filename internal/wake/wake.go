// Package wake lets one goroutine tell another that there is something to look at.
package wake

import "context"

// Signal is a flag that can be waited for. Raising it twice is raising it once.
type Signal chan struct{}

// New returns a Signal that is not raised.
func New() Signal { return make(Signal, 1) }

// Raise never blocks.
func (s Signal) Raise() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// Wait lowers the flag once it is raised. It returns false if ctx ends first.
func (s Signal) Wait(ctx context.Context) bool {
	select {
	case <-s:
		return true
	case <-ctx.Done():
		return false
	}
}
