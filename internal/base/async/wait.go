// Package async has what goroutines need to run for ever: retries, wake-ups, and recovery from panics.
package async

import (
	"context"
	"math/rand/v2"
	"time"
)

// Backoff doubles its delay from Min to Max. It is not safe for concurrent use.
type Backoff struct {
	Min, Max time.Duration
	step     time.Duration
}

// Next returns a delay in the upper half of the present step, so that nodes do not retry in unison
// and Max is a true bound.
func (b *Backoff) Next() time.Duration {
	b.step = min(max(2*b.step, b.Min), b.Max)
	return b.step - rand.N(b.step/2+1) //nolint:gosec // Jitter needs no secrecy.
}

// Reset starts again from Min.
func (b *Backoff) Reset() { b.step = 0 }

// Sleep waits for delay, or until wake delivers. It returns false if ctx has ended. wake may be nil.
func Sleep(ctx context.Context, delay time.Duration, wake <-chan struct{}) bool {
	timer := time.NewTimer(delay)
	defer timer.Stop()
	select {
	case <-ctx.Done():
	case <-wake:
	case <-timer.C:
	}
	return ctx.Err() == nil
}

// Signal is a flag that can be waited for. Raising it twice is raising it once.
type Signal chan struct{}

// NewSignal returns a Signal that is not raised.
func NewSignal() Signal { return make(Signal, 1) }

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

// Earlier returns the first of two deadlines, where zero is never.
func Earlier(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}
