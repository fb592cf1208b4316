package kube

import (
	"cmp"
	"log/slog"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/petiole/petiole/internal/base/async"
)

// WatchErrors says which running watches are out of step, and why, by resource name ("instances").
// An error stays the same value for as long as the failure is of the same kind.
func (c *Client) WatchErrors() map[string]error {
	c.watches.mu.Lock()
	defer c.watches.mu.Unlock()
	errs := map[string]error{}
	for _, state := range c.watches.running {
		if state.err != nil {
			errs[state.gvr.Resource] = state.err
		}
	}
	return errs
}

// OnWatchChange adds a function to call whenever WatchErrors has changed. It is called on the
// goroutines of the watches, perhaps on several at once, and must not block.
func (c *Client) OnWatchChange(changed func()) {
	c.watches.mu.Lock()
	defer c.watches.mu.Unlock()
	c.watches.listeners = append(c.watches.listeners, changed)
}

// watchSet knows a client's running watches.
type watchSet struct {
	mu        sync.Mutex
	running   []*watchState
	listeners []func()
}

// watchState is the part of a watch that other goroutines see.
type watchState struct {
	set        *watchSet
	gvr        schema.GroupVersionResource
	log        *slog.Logger
	version    atomic.Uint64
	lastChange atomic.Pointer[lastChange]

	// Guarded by set.mu.
	err     error
	begunAt time.Time
	restart func()
	// missed is set from a panic until the next list.
	missed bool
}

func (s *watchSet) add(gvr schema.GroupVersionResource, log *slog.Logger) *watchState {
	state := &watchState{set: s, gvr: gvr, log: log.With("resource", gvr.Resource), err: ErrNotSynced, restart: func() {}}
	s.mu.Lock()
	s.running = append(s.running, state)
	s.mu.Unlock()
	state.announce()
	return state
}

// restartOlderThan has every watch that began its list by then make a new one.
func (s *watchSet) restartOlderThan(moment time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, state := range s.running {
		if !state.begunAt.After(moment) {
			state.restart()
		}
	}
}

// progress is how far the watches of a resource have come: the highest resourceVersion, and the
// last change if one is known.
func (s *watchSet) progress(gvr schema.GroupVersionResource) (version uint64, latest *lastChange) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, state := range s.running {
		if state.gvr == gvr {
			version, latest = max(version, state.version.Load()), cmp.Or(latest, state.lastChange.Load())
		}
	}
	return version, latest
}

func (w *watchState) begin(restart func()) {
	w.set.mu.Lock()
	defer w.set.mu.Unlock()
	w.begunAt, w.restart, w.missed = time.Now(), restart, false
	w.version.Store(0)
	w.lastChange.Store(nil)
}

func (w *watchState) remove() {
	w.set.mu.Lock()
	w.set.running = slices.DeleteFunc(w.set.running, func(other *watchState) bool { return other == w })
	shown := w.err != nil
	w.set.mu.Unlock()
	if shown {
		w.announce()
	}
}

// report takes the watch's present failure, or nil, and announces it if its kind has changed.
func (w *watchState) report(err error) {
	w.set.mu.Lock()
	before, now := classify(w.err), classify(err)
	w.missed = w.missed || now == failurePanic
	if w.missed && err == nil {
		now = before
	}
	if before != now {
		w.err = err
	}
	w.set.mu.Unlock()
	switch {
	case before == now:
		return
	case now == failurePanic:
		w.log.Error("a watch missed a change, and will list again", "error", err, "stack", string(async.Panicked(err).Stack))
	case err != nil:
		w.log.Warn("a watch is out of step, and keeps trying", "error", err)
	case before != failureNotSynced:
		w.log.Info("a watch is in step again")
	}
	w.announce()
}

func (w *watchState) announce() {
	w.set.mu.Lock()
	listeners := w.set.listeners
	w.set.mu.Unlock()
	for _, changed := range listeners {
		callBack(w.log, changed)
	}
}

// callBack runs a caller's function, whose panic must not end our loop.
func callBack(log *slog.Logger, function func()) {
	if recovered := async.Panicked(async.GuardFunc(function)); recovered != nil {
		log.Error("a callback panicked", "error", recovered, "stack", string(recovered.Stack))
	}
}

// parseVersion returns 0 for a resourceVersion that is not a number, and so cannot be compared.
func parseVersion(version string) uint64 {
	number, err := strconv.ParseUint(version, 10, 64)
	if err != nil {
		return 0
	}
	return number
}
