// Package work keeps things up to date in the background, and never gives up.
package work

import (
	"context"
	"errors"
	"maps"
	"net/http"
	"slices"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/petiole/petiole/internal/base/async"
	"github.com/petiole/petiole/pkg/kube"
)

const (
	defaultBurst, defaultInterval = 10, 2 * time.Second
	// failurePause bounds the requests of a queue in which many items fail for a cause of their own.
	failurePause = 100 * time.Millisecond
	// A single failure is usually a lost race, and not worth a report.
	reportAfterFailures = 2
	// StallTime is how long requests may fail as in an outage before that is reported. By then a
	// probe has found a true outage.
	StallTime = 25 * time.Second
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
type Queue[K comparable] struct {
	options Options
	work    func(context.Context, K) (wrote bool, err error)
	ready   async.Signal

	// reporting keeps an older report from overwriting a newer one.
	reporting sync.Mutex

	mu      sync.Mutex
	items   map[K]*queued
	order   []K
	failing map[K]error
	// stalled keys have met an outage, the first at stalledAt with stall, and nothing was written since.
	stalled   map[K]struct{}
	stalledAt time.Time
	stall     error
	parked    map[K]struct{}
	later     map[K]*time.Timer
}

// queued is a key that has work to do, or a history that still matters.
type queued struct {
	dirty, listed, active bool
	pace                  Pace
	retry                 async.Backoff
	failures              int
	timer                 *time.Timer
}

// NewQueue returns a Queue that keeps its keys until Run.
func NewQueue[K comparable](options Options, work func(context.Context, K) (bool, error)) *Queue[K] {
	if options.Burst == 0 {
		options.Burst, options.Interval = defaultBurst, defaultInterval
	}
	return &Queue[K]{
		options: options, work: work, ready: async.NewSignal(),
		items: map[K]*queued{}, failing: map[K]error{}, stalled: map[K]struct{}{},
		parked: map[K]struct{}{}, later: map[K]*time.Timer{},
	}
}

// Add never blocks.
func (q *Queue[K]) Add(key K) {
	q.mu.Lock()
	defer q.mu.Unlock()
	item := q.items[key]
	if item == nil {
		item = &queued{
			pace:  Pace{Burst: q.options.Burst, Interval: q.options.Interval},
			retry: async.Backoff{Min: FirstRetry, Max: LastRetry},
		}
		q.items[key] = item
	}
	if !item.dirty {
		item.dirty = true
		q.schedule(key, item, 0)
	}
}

// AddAfter adds key after delay, in place of any earlier such wish.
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

// Park sets aside a key that cannot be judged yet.
func (q *Queue[K]) Park(key K) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.parked[key] = struct{}{}
}

// Unpark adds the parked keys again.
func (q *Queue[K]) Unpark() {
	q.mu.Lock()
	keys := slices.Collect(maps.Keys(q.parked))
	clear(q.parked)
	q.mu.Unlock()
	for _, key := range keys {
		q.Add(key)
	}
}

// schedule decides an item's next step: work, waiting or being forgotten.
func (q *Queue[K]) schedule(key K, item *queued, delay time.Duration) {
	if item.active || item.listed {
		return
	}
	if item.timer != nil {
		item.timer.Stop()
	}
	now := time.Now()
	if item.dirty {
		delay = max(delay, item.pace.Wait(now))
	} else if item.pace.clearAt.After(now) {
		delay = item.pace.clearAt.Sub(now)
	}
	switch {
	case delay > 0:
		item.timer = time.AfterFunc(delay, func() {
			q.mu.Lock()
			defer q.mu.Unlock()
			if q.items[key] == item {
				q.schedule(key, item, 0)
			}
		})
	case item.dirty:
		item.listed, q.order = true, append(q.order, key)
		q.ready.Raise()
	default:
		delete(q.items, key)
	}
}

func (q *Queue[K]) next(ctx context.Context) (key K, ok bool) {
	for ctx.Err() == nil {
		q.mu.Lock()
		ok = len(q.order) > 0
		if ok {
			key, q.order = q.order[0], q.order[1:]
			item := q.items[key]
			item.dirty, item.listed, item.active = false, false, true
			if len(q.order) > 0 {
				q.ready.Raise()
			}
		}
		q.mu.Unlock()
		if ok {
			return key, true
		}
		q.ready.Wait(ctx)
	}
	return key, false
}

func (q *Queue[K]) done(key K, wrote bool, err error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	item := q.items[key]
	item.active = false
	var delay time.Duration
	if !IsOutage(err) {
		delete(q.stalled, key)
	}
	switch {
	case err == nil:
		if wrote {
			item.pace.Spend(time.Now())
			clear(q.stalled)
		}
		item.failures = 0
		item.retry.Reset()
		delete(q.failing, key)
	case IsOutage(err): // The worker waits.
		if len(q.stalled) == 0 {
			q.stalledAt, q.stall = time.Now(), err
		}
		item.dirty, q.stalled[key] = true, struct{}{}
	default:
		item.dirty, delay = true, item.retry.Next()
		item.failures++
		if item.failures >= reportAfterFailures && !apierrors.IsConflict(err) {
			q.failing[key] = err
		}
	}
	q.schedule(key, item, delay)
}

// report shows the same failure for as long as it lasts, whichever item was tried last.
func (q *Queue[K]) report() {
	if q.options.OnFailing == nil {
		return
	}
	q.reporting.Lock()
	defer q.reporting.Unlock()
	var shown error
	q.mu.Lock()
	for _, err := range q.failing {
		if shown == nil || err.Error() < shown.Error() {
			shown = err
		}
	}
	if shown == nil && len(q.stalled) > 0 && time.Since(q.stalledAt) > StallTime {
		shown = q.stall
	}
	q.mu.Unlock()
	q.options.OnFailing(shown) // This may add to the same queue.
}

// Failing returns the items that keep failing, with their errors.
func (q *Queue[K]) Failing() map[K]error {
	q.mu.Lock()
	defer q.mu.Unlock()
	failing := maps.Clone(q.failing)
	if time.Since(q.stalledAt) > StallTime {
		for key := range q.stalled {
			failing[key] = q.stall
		}
	}
	return failing
}

// Run works until ctx ends.
func (q *Queue[K]) Run(ctx context.Context) {
	var workers sync.WaitGroup
	for range max(1, q.options.Workers) {
		workers.Go(func() { q.serve(ctx) })
	}
	workers.Wait()
}

func (q *Queue[K]) serve(ctx context.Context) {
	outage := async.Backoff{Min: FirstRetry, Max: LastRetry}
	for {
		key, ok := q.next(ctx)
		if !ok {
			return
		}
		var recovered <-chan struct{}
		if q.options.Recovered != nil {
			recovered = q.options.Recovered()
		}
		var wrote bool
		var err error
		if panicErr := async.GuardFunc(func() { wrote, err = q.work(ctx, key) }); panicErr != nil {
			q.options.OnPanic(panicErr)
			err = panicErr
		}
		if ctx.Err() != nil {
			return
		}
		q.done(key, wrote, err)
		q.report()
		switch {
		case IsOutage(err):
			async.Sleep(ctx, outage.Next(), recovered)
		case err != nil:
			async.Sleep(ctx, failurePause, nil)
		case wrote:
			outage.Reset()
		}
	}
}

// IsOutage tells a failure that any request would meet from one that is about the item.
func IsOutage(err error) bool {
	if status, isStatus := errors.AsType[*apierrors.StatusError](err); isStatus {
		code := status.Status().Code
		return code == http.StatusUnauthorized || code == http.StatusTooManyRequests || code > http.StatusInternalServerError
	}
	return kube.IsUnanswered(err) || errors.Is(err, context.DeadlineExceeded)
}
