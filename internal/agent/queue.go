package agent

import (
	"context"
	"errors"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/petiole/petiole/internal/backoff"
	"github.com/petiole/petiole/internal/guard"
	"github.com/petiole/petiole/internal/wake"
)

const (
	defaultBurst, defaultInterval = 10, 2 * time.Second
	// failurePause bounds the requests of a queue in which many items fail for a cause of their own.
	failurePause = 100 * time.Millisecond
	// A single failure is usually a lost race, and not worth a report.
	reportAfterFailures = 2
)

type queueOptions struct {
	name string
	// workers is 1 when zero.
	workers int
	// burst and interval pace the writes for each key.
	burst    int
	interval time.Duration
	// check shows an item that keeps failing. It may be nil.
	check *check
}

// queue brings things up to date by key. Work reads the present state, so changes coalesce. Each
// key is retried for ever, and its writes are paced.
type queue[K comparable] struct {
	agent   *Agent
	options queueOptions
	work    func(context.Context, K) (wrote bool, err error)
	ready   wake.Signal

	// reporting keeps an older report from overwriting a newer one.
	reporting sync.Mutex

	mu      sync.Mutex
	items   map[K]*queued
	order   []K
	failing map[K]error
	parked  map[K]struct{}
	later   map[K]*time.Timer
}

// queued is a key that has work to do, or a history that still matters.
type queued struct {
	dirty, listed, active bool
	pace                  pace
	retry                 backoff.Backoff
	failures              int
	timer                 *time.Timer
}

func newQueue[K comparable](a *Agent, options queueOptions, work func(context.Context, K) (bool, error)) *queue[K] {
	if options.burst == 0 {
		options.burst, options.interval = defaultBurst, defaultInterval
	}
	return &queue[K]{
		agent: a, options: options, work: work, ready: wake.New(),
		items: map[K]*queued{}, failing: map[K]error{}, parked: map[K]struct{}{}, later: map[K]*time.Timer{},
	}
}

// add never blocks.
func (q *queue[K]) add(key K) {
	q.mu.Lock()
	defer q.mu.Unlock()
	item := q.items[key]
	if item == nil {
		item = &queued{
			pace:  pace{burst: q.options.burst, interval: q.options.interval},
			retry: backoff.Backoff{Min: firstRetry, Max: lastRetry},
		}
		q.items[key] = item
	}
	if !item.dirty {
		item.dirty = true
		q.schedule(key, item, 0)
	}
}

// addAfter adds key after delay, in place of any earlier such wish.
func (q *queue[K]) addAfter(key K, delay time.Duration) {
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
		q.add(key)
	})
	q.later[key] = timer
}

// park sets aside a key that the inventory cannot judge yet. Call it within the main loop, so that
// no change can slip in before it.
func (q *queue[K]) park(key K) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.parked[key] = struct{}{}
}

// unpark adds the parked keys again.
func (q *queue[K]) unpark() {
	q.mu.Lock()
	keys := slices.Collect(maps.Keys(q.parked))
	clear(q.parked)
	q.mu.Unlock()
	for _, key := range keys {
		q.add(key)
	}
}

// schedule decides an item's next step: work, waiting or being forgotten.
func (q *queue[K]) schedule(key K, item *queued, delay time.Duration) {
	if item.active || item.listed {
		return
	}
	if item.timer != nil {
		item.timer.Stop()
	}
	now := time.Now()
	if item.dirty {
		delay = max(delay, item.pace.wait(now))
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

func (q *queue[K]) next(ctx context.Context) (key K, ok bool) {
	for ctx.Err() == nil {
		q.mu.Lock()
		if ok = len(q.order) > 0; ok {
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

func (q *queue[K]) done(key K, wrote bool, err error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	item := q.items[key]
	item.active = false
	var delay time.Duration
	switch {
	case err == nil:
		if wrote {
			item.pace.spend(time.Now())
		}
		item.failures = 0
		item.retry.Reset()
		delete(q.failing, key)
	case isOutage(err): // The worker waits, and the probe reports.
		item.dirty = true
	default:
		item.dirty, delay = true, item.retry.Next()
		if item.failures++; item.failures >= reportAfterFailures && !apierrors.IsConflict(err) {
			q.failing[key] = err
		}
	}
	q.schedule(key, item, delay)
}

// report shows the same failure for as long as it lasts, whichever item was tried last.
func (q *queue[K]) report() {
	if q.options.check == nil {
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
	q.mu.Unlock()
	q.agent.health.set(q.options.check, shown) // This may add to the same queue.
}

func (q *queue[K]) run(ctx context.Context) {
	var workers sync.WaitGroup
	for range max(1, q.options.workers) {
		workers.Go(func() { q.serve(ctx) })
	}
	workers.Wait()
}

func (q *queue[K]) serve(ctx context.Context) {
	outage := backoff.Backoff{Min: firstRetry, Max: lastRetry}
	for {
		key, ok := q.next(ctx)
		if !ok {
			return
		}
		var recovered <-chan struct{}
		if client := q.agent.options.Client; client != nil {
			recovered = client.Recovered()
		}
		var wrote bool
		var err error
		if panicErr := guard.Run(func() { wrote, err = q.work(ctx, key) }); panicErr != nil {
			q.agent.panicked(q.options.name, nil, panicErr)
			err = panicErr
		}
		if ctx.Err() != nil {
			return
		}
		q.done(key, wrote, err)
		q.report()
		switch {
		case isOutage(err):
			backoff.Sleep(ctx, outage.Next(), recovered)
		case err != nil:
			backoff.Sleep(ctx, failurePause, nil)
		case wrote:
			outage.Reset()
		}
	}
}

// isOutage tells a failure that any request would meet from one that is about the item.
func isOutage(err error) bool {
	if status, isStatus := errors.AsType[*apierrors.StatusError](err); isStatus {
		code := status.Status().Code
		return code == http.StatusUnauthorized || code == http.StatusTooManyRequests || code > http.StatusInternalServerError
	}
	_, isTransport := errors.AsType[*url.Error](err)
	return isTransport || errors.Is(err, context.DeadlineExceeded)
}
