// Package dirwatch reports changes to paths that may come and go. It uses fsnotify, and polls where that fails.
package dirwatch

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/petiole/petiole/internal/base/async"
)

const defaultPoll = 250 * time.Millisecond

// Options configure a Watcher.
type Options struct {
	// Changed gets a watched directory and the name of the entry in it that changed. With an empty name,
	// anything about path may have changed. It must not block or call the Watcher.
	Changed func(path, name string)
	// Writes also reports a file that has been written. Without it only names, owners and modes count.
	Writes bool
	// Busy is for directories in which others write all the time, such as /dev. fsnotify always subscribes to
	// writes, and 75 a second cost about 400 ms of CPU a minute. So inotify is used directly.
	Busy bool
	// Poll is the interval for paths that inotify does not cover. The default is 250 ms.
	Poll time.Duration
	// NoInotify makes the Watcher poll from the start.
	NoInotify bool
	// Log gets one warning if inotify fails. It may be nil.
	Log *slog.Logger
}

// Watcher holds at most one inotify instance. Run must be called, and releases it.
type Watcher struct {
	options Options
	kernel  source // Nil if there is none.
	missing error  // Why there is none.
	// needsPoll is raised while some path is polled, so that an idle Watcher has no timer.
	needsPoll async.Signal

	mu     sync.Mutex
	paths  map[string]*watched
	dirs   map[watchID][]string // A directory may be known under several names.
	warned bool
}

// watchID is how a source knows a directory: inotify by a number, and fsnotify by its name.
type watchID struct {
	number int32
	dir    string
}

// source gives the kernel's events for directories.
type source interface {
	add(dir string) (watch watchID, err error)
	remove(watch watchID)
	// read waits for events, or for close.
	read() ([]event, error)
	close()
}

type watched struct {
	polled bool
	seen   fs.FileInfo
	// recent marks a time stamp so new that a further change might not move it.
	recent bool
}

type event struct {
	watch watchID
	name  string
	// overflow means that events were lost; gone that the directory was removed, moved or unmounted.
	overflow, gone bool
}

// New returns a Watcher of no paths.
func New(options Options) *Watcher {
	options.Poll = cmp.Or(options.Poll, defaultPoll)
	w := &Watcher{options: options, missing: errors.ErrUnsupported, needsPoll: async.NewSignal(), warned: options.NoInotify}
	switch {
	case options.NoInotify:
	case options.Busy:
		w.kernel, w.missing = openInotify(options.Writes)
	default:
		w.kernel, w.missing = openFsnotify(options.Writes)
	}
	return w
}

// Set replaces the watched files and directories, which need not exist. Only later changes are
// reported, so read a new path after Set. Calling it again also fixes watches that a moved ancestor has broken.
func (w *Watcher) Set(paths ...string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	next := make(map[string]*watched, len(paths))
	for _, path := range paths {
		next[path] = cmp.Or(w.paths[path], &watched{})
	}
	w.paths = next
	w.arm()
}

// Run delivers changes until ctx ends.
func (w *Watcher) Run(ctx context.Context) error {
	group, ctx := errgroup.WithContext(ctx)
	if w.kernel != nil {
		group.Go(async.Guarded(func() error { return w.readEvents(ctx) }))
	}
	group.Go(async.Guarded(func() error {
		for w.needsPoll.Wait(ctx) && async.Sleep(ctx, w.options.Poll, nil) {
			w.poll()
		}
		return nil
	}))
	return group.Wait()
}

func (w *Watcher) readEvents(ctx context.Context) error {
	defer w.kernel.close()
	defer context.AfterFunc(ctx, w.kernel.close)()
	for ctx.Err() == nil {
		events, err := w.kernel.read()
		if err != nil && ctx.Err() == nil {
			return err
		}
		w.dispatch(events)
	}
	return nil
}

// arm watches each path that is a directory, and its nearest parent that exists.
func (w *Watcher) arm() {
	dirs := map[watchID][]string{}
	tried := map[string]error{}
	add := func(dir string) error {
		if w.kernel == nil {
			return w.missing
		}
		err, done := tried[dir]
		if !done {
			var watch watchID
			watch, err = w.kernel.add(dir)
			if err == nil {
				dirs[watch] = append(dirs[watch], dir)
			}
			tried[dir] = err
		}
		return err
	}
	for path, state := range w.paths {
		err := descend(path, add, tried)
		if err != nil && !state.polled {
			state.look(path)
			w.needsPoll.Raise()
		}
		state.polled = err != nil
		if err != nil && !w.warned && w.options.Log != nil {
			w.warned = true
			w.options.Log.Warn("cannot watch for changes; polling instead", "path", path, "every", w.options.Poll, "error", err)
		}
	}
	for watch := range w.dirs {
		if dirs[watch] == nil {
			w.kernel.remove(watch)
		}
	}
	w.dirs = dirs
}

// descend watches a parent before it tries the child, so that a child made in between is not missed.
func descend(path string, add func(string) error, tried map[string]error) error {
	parent := filepath.Dir(path)
	err := add(parent)
	if absent(err) && parent != path {
		delete(tried, parent)
		err = descend(parent, add, tried)
	}
	if err == nil {
		err = add(path)
	}
	if absent(err) {
		return nil
	}
	return err
}

func absent(err error) bool { return errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) }

func (w *Watcher) dispatch(events []event) {
	w.mu.Lock()
	defer w.mu.Unlock()
	replaced := map[string]bool{}
	for _, e := range events {
		if e.overflow {
			for path := range w.paths {
				replaced[path] = true
			}
		}
		for _, dir := range w.dirs[e.watch] {
			if e.name == "" && !e.gone {
				continue
			}
			if e.name != "" && w.paths[dir] != nil {
				w.options.Changed(dir, e.name)
			}
			subject := filepath.Join(dir, e.name)
			for path := range w.paths {
				if rest, ok := strings.CutPrefix(path, subject); ok && (rest == "" || rest[0] == filepath.Separator) {
					replaced[path] = true
				}
			}
		}
	}
	if len(replaced) > 0 {
		w.arm()
	}
	for path := range replaced {
		w.options.Changed(path, "")
	}
}

func (w *Watcher) poll() {
	w.mu.Lock()
	defer w.mu.Unlock()
	for path, state := range w.paths {
		if !state.polled {
			continue
		}
		w.needsPoll.Raise()
		changed := state.look(path)
		if changed {
			w.options.Changed(path, "")
		}
	}
}

// look stats the path, and reports whether it may have changed since the last time.
func (s *watched) look(path string) (changed bool) {
	const clockTick = 20 * time.Millisecond
	before, wasRecent := s.seen, s.recent
	s.seen, _ = os.Stat(path) // An error counts as absence; the caller gets it when it reads the path.
	s.recent = s.seen != nil && time.Since(s.seen.ModTime()).Abs() < clockTick
	if before == nil || s.seen == nil {
		return (before == nil) != (s.seen == nil)
	}
	return wasRecent || !os.SameFile(before, s.seen) || !before.ModTime().Equal(s.seen.ModTime()) || before.Size() != s.seen.Size()
}
