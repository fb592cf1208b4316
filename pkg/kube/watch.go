package kube

import (
	"context"
	"errors"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/petiole/petiole/internal/base/async"
)

// EventKind says what an Event holds.
type EventKind int

const (
	// Applied means that Item was created or changed, or has come to match the selector.
	Applied EventKind = iota + 1
	// Deleted means that Item is gone, or matches no longer.
	Deleted
	// Restarted means that Snapshot is all there is. It replaces whatever was delivered before, even
	// objects with a higher resourceVersion: storage may have been restored from a backup.
	Restarted
	// bookmark only moves the version to resume from, and is never delivered.
	bookmark
)

// Event is a change that a watch has seen. The receiver owns all that it holds; the watch keeps no copy.
type Event[T any] struct {
	Kind     EventKind
	Item     Item[T]
	Snapshot []Item[T]
}

// Watch calls deliver, on the calling goroutine, until ctx ends. The first event is Restarted, and
// so is the first after any failure; it comes from a consistent read, unless Cached. Failures are retried
// for ever, and shown by WatchErrors meanwhile. If deliver panics the watch goes on, and a later
// snapshot brings what was missed.
func (r Resource[T]) Watch(ctx context.Context, selector Selector, deliver func(Event[T])) {
	w := &watcher[T]{
		resource: r, selector: selector, deliver: deliver,
		state:      r.client.watches.add(r.gvr, r.client.log),
		afterPanic: async.Backoff{Min: time.Second, Max: 30 * time.Second},
	}
	defer w.state.remove()
	retry := async.Backoff{Min: retryMin, Max: retryMax}
	for {
		recovered := r.client.Recovered()
		session := &session[T]{watcher: w}
		err := async.Guard(func() error { return session.run(ctx) })
		if ctx.Err() != nil {
			return
		}
		if err == nil { // It was restarted, perhaps because storage was restored.
			w.distrustCacheUntil = time.Now().Add(time.Hour)
		} else if !expired(err) {
			w.state.report(explain(r.gvr, err))
		}
		if !session.watchingSince.IsZero() {
			// A recovery from before this watch failed must not cut its backoff short.
			recovered = r.client.Recovered()
			if time.Since(session.watchingSince) >= retryMax {
				retry.Reset()
				w.shortSessions = 0
			} else if err != nil {
				w.shortSessions++
			}
		}
		if !async.Sleep(ctx, retry.Next(), recovered) {
			return
		}
	}
}

// watcher is what outlasts the sessions of one Watch.
type watcher[T any] struct {
	resource   Resource[T]
	selector   Selector
	deliver    func(Event[T])
	state      *watchState
	afterPanic async.Backoff
	// shortSessions counts those in a row that failed soon after their watch opened.
	shortSessions int
	// distrustCacheUntil forces consistent lists, since a restore of storage leaves a running API server's cache wrong.
	distrustCacheUntil time.Time
}

// expired reports whether history was compacted, which is routine.
func expired(err error) bool { return apierrors.IsResourceExpired(err) || apierrors.IsGone(err) }

// ErrNotSynced is what WatchErrors shows for a watch that has neither synced nor failed yet.
var ErrNotSynced = errors.New("waiting for the first list")
