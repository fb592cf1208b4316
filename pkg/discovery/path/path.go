// Package path finds devices by their names in the host's file system.
package path

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"time"

	"github.com/petiole/petiole/internal/base/async"
	"github.com/petiole/petiole/internal/base/dirwatch"
	"github.com/petiole/petiole/internal/discovery/fanout"
	"github.com/petiole/petiole/internal/discovery/host/hostfs"
	"github.com/petiole/petiole/pkg/discovery"
)

// Name is the handler's name in a Configuration.
const Name = "path"

// Options configure a Handler.
type Options struct {
	// HostRoot is the directory that holds the host's dev, and whatever else can be seen of it. It is required.
	HostRoot string
	// Log is required.
	Log *slog.Logger

	root hostfs.Root
	// Tests stretch this.
	rescan time.Duration
}

// New returns a handler that serves all Configurations with one inotify instance, which exists only while
// one of them is served.
func New(options Options) (discovery.Handler, error) {
	root, err := hostfs.NewRoot(options.HostRoot)
	switch {
	case err != nil:
		return nil, err
	case options.Log == nil:
		return nil, errors.New("a logger is required")
	}
	options.rescan = cmp.Or(options.rescan, rescanInterval)
	options.root = root
	return fanout.New(parse, options.run), nil
}

const (
	// settle lets the other paths of a group follow the first, and maxSettle ends that wait.
	settle     = 100 * time.Millisecond
	maxSettle  = time.Second
	retryDelay = time.Second
	// rescanInterval is the gap between looks for what no event told.
	rescanInterval = 30 * time.Second
)

// hint is a changed name in a local directory. An empty name is any.
type hint struct{ dir, name string }

// search is one Configuration's standing query.
type search struct {
	member    *fanout.Member[query]
	interests map[string]*interest // By local directory.
	facts     map[string]facts
	// due is when to look again; firstEvent is when the first event since the last look came.
	due, firstEvent time.Time
}

// engine is one session's state. One goroutine owns it.
type engine struct {
	Options
	session  *fanout.Session[query]
	hints    *fanout.Hints[hint]
	watcher  *dirwatch.Watcher
	searches map[*fanout.Member[query]]*search
	watched  map[string]bool
	// rescanAt is shared, so that an idle agent wakes once for all Configurations.
	rescanAt time.Time
}

func (o Options) run(ctx context.Context, session *fanout.Session[query]) error {
	e := &engine{Options: o, session: session, hints: fanout.NewHints[hint](), searches: map[*fanout.Member[query]]*search{}}
	e.watcher = dirwatch.New(dirwatch.Options{
		Busy: true, Log: o.Log, Changed: func(dir, name string) { e.hints.Add(hint{dir, name}) },
	})
	session.Go(e.watcher.Run)
	timer := time.NewTimer(0)
	defer timer.Stop()
	for session.Pace() {
		select {
		case <-ctx.Done():
			return nil
		case <-timer.C:
		case <-session.Changed():
		case <-e.hints.Ready():
		}
		timer.Reset(time.Until(e.pass(time.Now())))
	}
	return nil
}

// pass serves the searches that are due, and returns when the next is.
func (e *engine) pass(now time.Time) time.Time {
	_, left := fanout.Track(e.session, e.searches, func(member *fanout.Member[query]) *search { return &search{member: member} })
	rescan := !now.Before(e.rescanAt)
	if rescan {
		e.rescanAt = now.Add(e.rescan)
	}
	hints, lost := e.hints.Take()
	results := map[*search]discovery.Result{}
	rewatch := rescan || len(left) > 0
	for _, s := range e.searches {
		if lost || s.concerns(hints) {
			s.noteEvent(now)
		}
		if !now.Before(s.due) {
			s.member.Guard(func() { results[s] = e.look(s, now) })
			rewatch = true
		}
	}
	var unwatched map[string]bool
	if rewatch {
		unwatched = e.watch(rescan)
	}
	for s, result := range results {
		s.member.Send(result)
		for dir := range s.interests {
			if unwatched[dir] {
				s.due = now // It may have changed between the look and the watch.
			}
		}
	}
	next := e.rescanAt
	for _, s := range e.searches {
		next = async.Earlier(next, s.due)
	}
	return next
}

func (s *search) concerns(hints map[hint]struct{}) bool {
	for h := range hints {
		if s.interests[h.dir].covers(h.name) {
			return true
		}
	}
	return false
}

func (s *search) noteEvent(now time.Time) {
	if s.firstEvent.IsZero() {
		s.firstEvent = now
	}
	s.due = now
	hasGroups := slices.ContainsFunc(s.member.Query.groups, func(g group) bool { return len(g) > 1 })
	if s.interests != nil && now.Sub(s.firstEvent) < maxSettle && hasGroups {
		s.due = now.Add(settle)
	}
}

func (e *engine) look(s *search, now time.Time) discovery.Result {
	s.due, s.firstEvent = e.rescanAt, time.Time{}
	l := newLook(e.root, s.member.Query, s.facts)
	result := l.run()
	s.facts, s.interests = l.facts, make(map[string]*interest, len(l.interests))
	if errors.Is(result.Err, errTooBroad) {
		return result // Watching that much would only repeat the work.
	}
	if result.Err != nil {
		s.due = now.Add(retryDelay)
	}
	for dir, interest := range l.interests {
		s.interests[e.root.Local(dir)] = interest
	}
	return result
}

// watch covers the directories of all searches, and returns those that it did not cover before.
func (e *engine) watch(always bool) (added map[string]bool) {
	wanted, added := map[string]bool{}, map[string]bool{}
	for _, s := range e.searches {
		for dir := range s.interests {
			wanted[dir] = true
			if !e.watched[dir] {
				added[dir] = true
			}
		}
	}
	if always || !maps.Equal(wanted, e.watched) {
		e.watched = wanted
		e.watcher.Set(slices.Collect(maps.Keys(wanted))...)
	}
	return added
}
