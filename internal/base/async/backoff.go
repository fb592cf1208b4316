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
