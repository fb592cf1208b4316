// Package work keeps things up to date in the background, and never gives up.
package work

import (
	"context"
	"maps"
	"sync"
	"time"

	"golang.org/x/time/rate"
	"k8s.io/client-go/util/workqueue"

	"github.com/petiole/petiole/internal/base/async"
)

// The bounds of every retry. The upper one lets work catch up within seconds of a fault's end.
const (
	FirstRetry = 50 * time.Millisecond
	LastRetry  = 4 * time.Second
)

const (
	defaultBurst, defaultInterval = 10, 2 * time.Second
	// failurePause bounds the requests of a queue in which many keys fail, each for a cause of its own.
	failurePause = 100 * time.Millisecond
)

// Options tune a Queue.
type Options struct {
	// Workers is 1 when zero.
	Workers int
	// Burst and Interval pace the writes for each key.
	Burst    int
	Interval time.Duration
	// OnPanic gets each recovered panic. It is required.
	OnPanic func(error)
	// OnFailing, if set, gets the error of an item that keeps failing, or nil when none does.
	OnFailing func(error)
	// Recovered, if set, gives a channel whose closing ends the wait after an outage.
	Recovered func() <-chan struct{}
}

// Queue brings things up to date by key. Work reads the present state, so changes coalesce. Each
// key is retried for ever, and its writes are paced.
//
// Delays use plain timers, since client-go's delaying queue has a ticker that would wake an idle agent.
type Queue[K comparable] struct {
	options  Options
	work     func(context.Context, K) (wrote bool, err error)
	ready    *workqueue.Typed[K]
	failures failures[K]
	// reporting keeps an older report from overwriting a newer one.
	reporting sync.Mutex

	mu sync.Mutex
	// limiters has the keys that have written lately. It is nil if there are none.
	limiters map[K]*rate.Limiter
	// delayed keys wait for their limiter or for a retry, and a timer will add them again.
	delayed, parked map[K]bool
	later           map[K]*time.Timer
}

// NewQueue returns a Queue that keeps its keys until Run.
func NewQueue[K comparable](options Options, work func(context.Context, K) (bool, error)) *Queue[K] {
	if options.Burst == 0 {
		options.Burst, options.Interval = defaultBurst, defaultInterval
	}
	return &Queue[K]{
		options: options, work: work, ready: workqueue.NewTyped[K](),
		failures: failures[K]{byKey: map[K]*failure{}, stalled: map[K]bool{}},
		delayed:  map[K]bool{}, parked: map[K]bool{}, later: map[K]*time.Timer{},
	}
}

// Add never blocks.
func (q *Queue[K]) Add(key K) { q.ready.Add(key) }

// AddAfter adds key after delay, and cancels any earlier AddAfter of that key.
func (q *Queue[K]) AddAfter(key K, delay time.Duration) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if old := q.later[key]; old != nil {
		old.Stop()
	}
	var timer *time.Timer
	timer = time.AfterFunc(delay, func() {
		q.mu.Lock()
		if q.later[key] == timer {
			delete(q.later, key)
		}
		q.mu.Unlock()
		q.Add(key)
	})
	q.later[key] = timer
}

// Park sets a key aside until Unpark.
func (q *Queue[K]) Park(key K) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.parked[key] = true
}

// Unpark adds the parked keys again.
func (q *Queue[K]) Unpark() {
	q.mu.Lock()
	defer q.mu.Unlock()
	for key := range q.parked {
		q.Add(key)
	}
	clear(q.parked)
}

// Failing returns the keys that keep failing, with their errors.
func (q *Queue[K]) Failing() map[K]error { return q.failures.lasting() }

// Run works until ctx ends. It can be called once.
func (q *Queue[K]) Run(ctx context.Context) {
	var workers sync.WaitGroup
	for range max(1, q.options.Workers) {
		workers.Go(func() { q.serve(ctx) })
	}
	<-ctx.Done()
	q.ready.ShutDown()
	workers.Wait()
}

func (q *Queue[K]) serve(ctx context.Context) {
	outage := async.Backoff{Min: FirstRetry, Max: LastRetry}
	for {
		key, _ := q.ready.Get()
		if ctx.Err() != nil {
			return
		}
		if q.mustWait(key) {
			q.ready.Done(key)
			continue
		}
		var recovered <-chan struct{}
		if q.options.Recovered != nil {
			recovered = q.options.Recovered()
		}
		var wrote bool
		var err error
		panicErr := async.GuardFunc(func() { wrote, err = q.work(ctx, key) })
		if panicErr != nil {
			q.options.OnPanic(panicErr)
			err = panicErr
		}
		if ctx.Err() != nil {
			return
		}
		q.finish(key, wrote, err)
		q.report()
		switch {
		case IsOutage(err): // The worker waits and not the key, so many keys cost no more requests than one.
			async.Sleep(ctx, outage.Next(), recovered)
		case err != nil:
			async.Sleep(ctx, failurePause, nil)
		case wrote:
			outage.Reset()
		}
	}
}

func (q *Queue[K]) mustWait(key K) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	if limiter := q.limiters[key]; limiter != nil && !q.delayed[key] {
		q.delay(key, UntilAllowed(limiter))
	}
	return q.delayed[key]
}

// delay needs q.mu.
func (q *Queue[K]) delay(key K, wait time.Duration) {
	if wait == 0 {
		return
	}
	q.delayed[key] = true
	time.AfterFunc(wait, func() {
		q.mu.Lock()
		defer q.mu.Unlock()
		delete(q.delayed, key)
		q.Add(key)
	})
}

func (q *Queue[K]) finish(key K, wrote bool, err error) {
	defer q.ready.Done(key)
	retryAfter := q.failures.record(key, wrote, err)
	q.mu.Lock()
	defer q.mu.Unlock()
	switch {
	case IsOutage(err):
		q.Add(key)
	case err != nil:
		q.delay(key, retryAfter)
	case wrote:
		if q.limiters == nil {
			q.limiters = map[K]*rate.Limiter{}
			q.pruneLimitersLater()
		}
		if q.limiters[key] == nil {
			q.limiters[key] = rate.NewLimiter(rate.Every(q.options.Interval), q.options.Burst)
		}
		q.limiters[key].Reserve()
	}
}

// pruneLimitersLater drops limiters as they fill up again. It stops with the last, so an idle queue has no timer.
func (q *Queue[K]) pruneLimitersLater() {
	time.AfterFunc(time.Duration(q.options.Burst)*q.options.Interval, func() {
		q.mu.Lock()
		defer q.mu.Unlock()
		maps.DeleteFunc(q.limiters, func(_ K, limiter *rate.Limiter) bool { return limiter.Tokens() >= float64(q.options.Burst) })
		if len(q.limiters) == 0 {
			q.limiters = nil
		} else {
			q.pruneLimitersLater()
		}
	})
}

func (q *Queue[K]) report() {
	if q.options.OnFailing == nil {
		return
	}
	q.reporting.Lock()
	defer q.reporting.Unlock()
	q.options.OnFailing(q.failures.shown())
}

// UntilAllowed returns how long a limiter needs to have a token, and takes none.
func UntilAllowed(limiter *rate.Limiter) time.Duration {
	seconds := max(0, 1-limiter.Tokens()) / float64(limiter.Limit())
	return time.Duration(seconds * float64(time.Second))
}
