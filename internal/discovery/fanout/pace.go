package fanout

import (
	"context"
	"time"

	"github.com/petiole/petiole/internal/base/async"
)

const (
	// PaceBurst is how many passes may run without delay.
	PaceBurst = 256
	// PaceInterval is the gap between passes once the burst is spent.
	PaceInterval = 20 * time.Millisecond
)

// Pace bounds the work that a flapping device can cause. Events gather while it waits.
type Pace struct{ paidUntil time.Time }

// Wait returns when the next pass may run, or false if ctx has ended.
func (p *Pace) Wait(ctx context.Context) bool {
	now := time.Now()
	if p.paidUntil.Before(now) {
		p.paidUntil = now
	}
	p.paidUntil = p.paidUntil.Add(PaceInterval)
	if delay := p.paidUntil.Sub(now) - PaceBurst*PaceInterval; delay > 0 {
		return async.Sleep(ctx, delay, nil)
	}
	return ctx.Err() == nil
}
