// Package loop lets one goroutine own some state. Others hold it as an Owned, and so can reach it only
// through a step that this goroutine runs.
package loop

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/petiole/petiole/internal/base/async"
)

// Loop runs steps one at a time.
type Loop struct {
	afterStep func()
	onPanic   func(error)
	steps     chan func()
	running   atomic.Bool
	// busySince is when the present step began, and nil between steps.
	busySince atomic.Pointer[time.Time]
}

// New returns a Loop that calls afterStep after each step, and onPanic first if the step panicked.
func New(afterStep func(), onPanic func(error)) *Loop {
	return &Loop{afterStep: afterStep, onPanic: onPanic, steps: make(chan func())}
}

// Run runs steps until ctx ends. It passes on a panic of afterStep, and begins with afterStep when it is called again.
func (l *Loop) Run(ctx context.Context) {
	l.running.Store(true)
	defer l.running.Store(false)
	for step := l.afterStep; ; {
		// A panic leaves the time in place, so one that keeps coming looks like a hang.
		l.busySince.CompareAndSwap(nil, new(time.Now()))
		step()
		l.busySince.Store(nil)
		select {
		case <-ctx.Done():
			return
		case step = <-l.steps:
		}
	}
}

// Busy returns for how long the present step has run, or 0.
func (l *Loop) Busy() time.Duration {
	if since := l.busySince.Load(); since != nil {
		return time.Since(*since)
	}
	return 0
}

// Owned is state that belongs to a Loop.
type Owned[S any] struct {
	loop  *Loop
	state S
}

// Own gives state to a Loop. From then on only its steps may use it.
func Own[S any](l *Loop, state S) Owned[S] { return Owned[S]{loop: l, state: state} }

// Ask runs step in the loop, and returns its result once afterStep is done. It fails if ctx ends, or step panics.
func Ask[S, T any](ctx context.Context, owned Owned[S], step func(S) T) (T, error) {
	type answer struct {
		value T
		err   error
	}
	l, answered := owned.loop, make(chan answer, 1)
	call := func() {
		var result answer
		defer func() { answered <- result }()
		result.err = async.GuardFunc(func() { result.value = step(owned.state) })
		if result.err != nil {
			l.onPanic(result.err)
		}
		l.afterStep()
	}
	var none T
	select {
	case l.steps <- call:
	case <-ctx.Done():
		return none, ctx.Err()
	}
	select {
	case result := <-answered:
		return result.value, result.err
	case <-ctx.Done():
		return none, ctx.Err()
	}
}

// Tell is Ask for a step without a result. It fails only at shutdown, or by a panic that has been reported.
func (o Owned[S]) Tell(ctx context.Context, step func(S)) {
	_, _ = Ask(ctx, o, func(state S) struct{} {
		step(state)
		return struct{}{}
	})
}

// Try is Ask for a step whose only result is an error.
func (o Owned[S]) Try(ctx context.Context, step func(S) error) error {
	failure, err := Ask(ctx, o, step)
	if err != nil {
		return err
	}
	return failure
}

// Running reports whether the loop takes steps now.
func (o Owned[S]) Running() bool { return o.loop.running.Load() }

// WhileStopped runs step on the caller's goroutine, before Run is called or after it has returned.
func (o Owned[S]) WhileStopped(step func(S)) {
	if o.Running() {
		panic("the loop is running, and owns this state")
	}
	step(o.state)
}
