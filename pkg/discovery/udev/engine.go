package udev

import (
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/petiole/petiole/internal/base/async"
	"github.com/petiole/petiole/internal/base/dirwatch"
	"github.com/petiole/petiole/internal/discovery/fanout"
	"github.com/petiole/petiole/internal/discovery/host/sysfs"
	"github.com/petiole/petiole/internal/discovery/host/uevent"
	"github.com/petiole/petiole/pkg/discovery"
)

const (
	// slice is how long a sweep runs before events are handled again.
	slice = 2 * time.Millisecond
	// Beyond maxSweeps, new searches wait and then share one sweep and its reads.
	maxSweeps = 4
	// A scan is followed by a rest of restFactor times its length, and at least minRest.
	restFactor = 10
	minRest    = 100 * time.Millisecond
	retryDelay = time.Second
	// sysfsPoll is the gap between scans of a real sysfs whose events cannot be heard.
	sysfsPoll = 2 * time.Second
)

// hint names a device that may have changed, by one of its fields.
type hint struct{ devpath, record string }

// sweep judges every entry for some searches, a slice at a time.
type sweep struct {
	entries  []*sysfs.Entry
	searches []*search
}

// engine is one session's state. One goroutine owns it.
type engine struct {
	*handler
	session  *fanout.Session[*query]
	hints    *fanout.Hints[hint]
	watcher  *dirwatch.Watcher
	index    *sysfs.Index
	settler  settler
	searches map[*fanout.Member[*query]]*search
	sweeps   []*sweep
	waiting  []*search

	// hearsKernel is true if uevents arrive for this sysfs. pollsSysfs is true for a real sysfs without them.
	hearsKernel, pollsSysfs bool
	// failure is set from a failed read until a scan succeeds.
	failure error
	// rescanAt is when to scan and judge all again; pollAt when only to look for new and gone devices.
	rescanAt, pollAt, restUntil time.Time
}

func (h *handler) run(ctx context.Context, session *fanout.Session[*query]) error {
	e := &engine{
		handler: h, session: session, hints: fanout.NewHints[hint](), index: sysfs.NewIndex(h.root),
		settler: settler{quiet: h.options.settle}, searches: map[*fanout.Member[*query]]*search{},
	}
	e.listen()
	timer := time.NewTimer(0)
	defer timer.Stop()
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-timer.C:
		case <-session.Changed():
		case <-e.hints.Ready():
			if !session.Pace() {
				return nil
			}
		}
		timer.Reset(time.Until(e.pass()))
	}
}

// listen subscribes before the first scan, so that nothing falls between the two.
func (e *engine) listen() {
	changed := func(_, name string) {
		if name == "" {
			e.hints.Lose()
		} else if !strings.HasPrefix(name, ".") {
			e.hints.Add(hint{record: name})
		}
	}
	e.watcher = dirwatch.New(dirwatch.Options{Busy: true, Writes: true, NoInotify: e.noInotify, Log: e.options.Log, Changed: changed})
	e.session.Go(e.watcher.Run)

	realSysfs := uevent.Describes(e.root.Local("/sys"))
	kernel, err := e.openKernel()
	e.hearsKernel, e.pollsSysfs = realSysfs && err == nil, realSysfs && err != nil
	if e.pollsSysfs {
		e.options.Log.Warn("cannot hear kernel uevents; scanning sysfs instead", "every", sysfsPoll, "error", err)
	}
	if err != nil {
		return
	}
	e.session.Go(func(ctx context.Context) error {
		return kernel.Run(ctx, func(event uevent.Event) {
			e.hints.Add(hint{devpath: event.Devpath})
			if event.OldDevpath != "" {
				e.hints.Add(hint{devpath: event.OldDevpath})
			}
		}, e.hints.Lose)
	})
}

// pass does a short piece of work, and returns when the next is due.
func (e *engine) pass() time.Time {
	e.admit()
	reader := e.update()
	if e.failure == nil {
		e.advance(reader)
		e.fail(reader.Err())
	}
	due := async.Earlier(e.rescanAt, e.pollAt)
	now := time.Now()
	for member, s := range e.searches {
		if e.failure == nil && s.ready && (s.dirty || !s.retryAt.IsZero() && !now.Before(s.retryAt)) {
			member.Guard(func() {
				result := s.result(view{Reader: reader, settler: &e.settler, now: now})
				e.fail(reader.Err())
				if e.failure == nil {
					member.Send(result)
				}
			})
		}
		due = async.Earlier(due, s.retryAt)
	}
	if e.failure != nil {
		for member := range e.searches {
			member.Send(discovery.Result{Err: e.failure})
		}
		return e.rescanAt
	}
	if len(e.sweeps)+len(e.waiting) > 0 {
		return now
	}
	return due
}

func (e *engine) admit() {
	joined, left := fanout.Track(e.session, e.searches, newSearch)
	for _, s := range left {
		s.ended = true
	}
	e.waiting = append(e.waiting, joined...)
	switch {
	case e.failure != nil:
		e.waiting = nil // The sweep after the next good scan covers all.
	case len(e.waiting) > 0 && len(e.sweeps) < maxSweeps:
		e.sweeps, e.waiting = append(e.sweeps, &sweep{entries: e.index.All(), searches: e.waiting}), nil
	}
}

// update brings the index and the searches into line with the hints, or with a scan if one is due.
func (e *engine) update() *sysfs.Reader {
	first, hadFailed := e.rescanAt.IsZero(), e.failure != nil
	hints, lost := e.hints.Take()
	devpaths, unplaced := e.locate(hints)
	if !first && (lost || unplaced) {
		e.rescanAt = async.Earlier(e.rescanAt, e.restUntil)
	}
	var changes sysfs.Changes
	var err error
	switch now := time.Now(); {
	case !now.Before(e.rescanAt):
		changes, err = e.rescan()
	case e.failure != nil:
	case len(devpaths) > 0:
		changes, err = e.index.Refresh(devpaths)
	case e.pollsSysfs && !now.Before(e.pollAt):
		changes, err = e.scan()
	}
	e.fail(err)
	reader := e.index.Reader()
	if first {
		return reader // Devices that were there at the start need no settling, and the sweep will judge them.
	}
	if !hadFailed {
		e.settler.note(changes, time.Now())
	}
	if len(changes.Touched)+len(changes.Removed) > 0 {
		for member, s := range e.searches {
			member.Guard(func() { s.update(reader, changes) })
		}
	}
	return reader
}

// locate turns hints into devpaths. unplaced is true if only a scan can find one of them.
func (e *engine) locate(hints map[hint]struct{}) (devpaths []string, unplaced bool) {
	for h := range hints {
		if h.devpath != "" {
			devpaths = append(devpaths, h.devpath)
			continue
		}
		found := e.index.Locate(h.record)
		devpaths = append(devpaths, found...)
		unplaced = unplaced || len(found) == 0 && !e.hearsKernel && e.index.Recorded(h.record)
	}
	return devpaths, unplaced
}

func (e *engine) scan() (sysfs.Changes, error) {
	start := time.Now()
	changes, err := e.index.Scan()
	e.restUntil = time.Now().Add(max(minRest, restFactor*time.Since(start)))
	if e.pollsSysfs {
		e.pollAt = time.Now().Add(max(sysfsPoll, time.Until(e.restUntil)))
	}
	return changes, err
}

func (e *engine) rescan() (sysfs.Changes, error) {
	e.watcher.Set(e.root.Local(sysfs.DatabasePath))
	changes, err := e.scan()
	e.rescanAt = time.Now().Add(max(e.options.rescan, time.Until(e.restUntil)))
	if err != nil {
		e.rescanAt = time.Now().Add(retryDelay)
		return changes, err
	}
	if e.failure != nil {
		e.options.Log.Info("the host's devices can be read again")
		e.failure = nil
	}
	// The new sweep replaces all but the one nearest its end. Otherwise frequent scans could keep any sweep from ending.
	e.sweeps = slices.DeleteFunc(e.sweeps, func(w *sweep) bool { return len(w.entries) == 0 })
	if len(e.sweeps) > 1 {
		e.sweeps = []*sweep{slices.MinFunc(e.sweeps, func(a, b *sweep) int { return len(a.entries) - len(b.entries) })}
	}
	e.waiting = nil
	e.sweeps = append(e.sweeps, &sweep{entries: e.index.All(), searches: slices.Collect(maps.Values(e.searches))})
	return changes, nil
}

// fail stops all reports but err, until a scan has succeeded and been judged.
func (e *engine) fail(err error) {
	if err == nil {
		return
	}
	if e.failure == nil {
		e.options.Log.Error("cannot read the host's devices", "error", err)
	}
	e.failure, e.sweeps = err, nil
	e.rescanAt = async.Earlier(e.rescanAt, time.Now().Add(retryDelay))
	for _, s := range e.searches {
		s.ready, s.retryAt = false, time.Time{}
	}
}

// advance gives one slice to the next sweep in turn, so that a costly one delays no other for long.
func (e *engine) advance(reader *sysfs.Reader) {
	if len(e.sweeps) == 0 {
		return
	}
	w := e.sweeps[0]
	e.sweeps = slices.Delete(e.sweeps, 0, 1)
	w.searches = slices.DeleteFunc(w.searches, func(s *search) bool { return s.ended })
	for start := time.Now(); len(w.entries) > 0 && len(w.searches) > 0; w.entries = w.entries[1:] {
		if time.Since(start) > slice {
			e.sweeps = append(e.sweeps, w)
			return
		}
		if entry := w.entries[0]; !entry.Gone() {
			for _, s := range w.searches {
				s.member.Guard(func() { s.sweep(reader, entry) })
			}
		}
	}
	for _, s := range w.searches {
		s.swept()
	}
}
