package loop_test

import (
	"context"
	"errors"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/petiole/petiole/internal/base/async"
	"github.com/petiole/petiole/internal/base/loop"
)

type tally struct{ steps, flushed, panics int }

func start(t *testing.T) loop.Owned[*tally] {
	t.Helper()
	state := &tally{}
	l := loop.New(func() { state.flushed = state.steps }, func(error) { state.panics++ })
	go l.Run(t.Context())
	synctest.Wait()
	return loop.Own(l, state)
}

func TestStepsRunOneAtATimeAndAreFlushedBeforeTheNext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		owned := start(t)
		var callers sync.WaitGroup
		for range 50 {
			callers.Go(func() { owned.Tell(t.Context(), func(state *tally) { state.steps++ }) })
		}
		callers.Wait()
		got, err := loop.Ask(t.Context(), owned, func(state *tally) tally { return *state })
		if want := (tally{steps: 50, flushed: 50}); got != want || err != nil {
			t.Errorf("got %+v, %v; want %+v", got, err, want)
		}
	})
}

func TestAPanicFailsOnlyItsOwnStep(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		owned := start(t)
		if err := owned.Try(t.Context(), func(*tally) error { panic("boom") }); async.Panicked(err) == nil {
			t.Errorf("the caller got %v", err)
		}
		if panics, err := loop.Ask(t.Context(), owned, func(state *tally) int { return state.panics }); panics != 1 || err != nil {
			t.Errorf("afterwards %d panics are counted, with %v", panics, err)
		}
	})
}

func TestACallerNeedNotWaitForABusyLoop(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		owned, release := start(t), make(chan struct{})
		defer close(release)
		ctx, cancel := context.WithCancel(t.Context())
		err := owned.Try(ctx, func(*tally) error {
			cancel()
			<-release
			return nil
		})
		if !errors.Is(err, context.Canceled) {
			t.Errorf("got %v", err)
		}
	})
}

func TestStateCannotBeTakenFromARunningLoop(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		owned := start(t)
		if async.GuardFunc(func() { owned.WhileStopped(func(*tally) { t.Error("the step ran") }) }) == nil {
			t.Error("there was no panic")
		}
	})
}
