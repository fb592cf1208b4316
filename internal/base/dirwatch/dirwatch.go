// Package dirwatch tells of changes to paths that may come and go. It polls where inotify fails.
//
// It does not use fsnotify, which always asks for IN_MODIFY: in /dev that would wake the agent at
// each write to a terminal or to /dev/null.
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
)

// DefaultPoll is the gap between looks at a path that inotify does not cover.
const DefaultPoll = 250 * time.Millisecond

// Options configure a Watcher.
type Options struct {
	// Changed is told that the entry name of a watched folder changed, or with an empty name that
	// anything about path may have. It must not block or call the Watcher.
	Changed func(path, name string)
	// Writes adds writes to files. Without it only names, owners and modes count.
	Writes bool
	// Poll is DefaultPoll if zero.
	Poll time.Duration
	// NoInotify makes the Watcher poll from the start.
	NoInotify bool
	// Log is told once if polling is needed. It may be nil.
	Log *slog.Logger
}

// Watcher holds at most one inotify instance. Run must be called, and releases it.
type Watcher struct {
	options Options
	kernel  *inotify // Nil if there is none.
	missing error    // Why there is none.

	mu      sync.Mutex
	paths   map[string]*watched
	folders map[int32][]string // A folder may be known under several names.
	polling bool
	warned  bool
}

type watched struct {
	polled bool
	seen   fs.FileInfo
	// recent marks a time stamp so new that a further change might not move it.
	recent bool
}

type event struct {
	watch int32
	name  string
	// overflow means that events were lost; gone that the folder was removed, moved or unmounted.
	overflow, gone bool
}

// New returns a Watcher of no paths.
func New(options Options) *Watcher {
	options.Poll = cmp.Or(options.Poll, DefaultPoll)
	w := &Watcher{options: options, missing: errors.New("inotify is turned off")}
	if !options.NoInotify {
		w.kernel, w.missing = openInotify(options.Writes)
	}
	return w
}

// Set replaces the watched files and folders, which need not exist. Later changes are told, so look
// at a new path after Set. Calling it again also mends watches that a moved ancestor has broken.
func (w *Watcher) Set(paths ...string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	next := make(map[string]*watched, len(paths))
	for _, path := range paths {
		next[path] = cmp.Or(w.paths[path], &watched{})
	}
	w.paths = next
	w.arm()
	if w.polling && w.kernel != nil {
		w.kernel.interrupt()
	}
}

// Run delivers changes until ctx ends.
func (w *Watcher) Run(ctx context.Context) error {
	if w.kernel == nil {
		ticker := time.NewTicker(w.options.Poll)
		defer ticker.Stop()
		for {
			select {
			case <-ctx.Done():
				return nil
			case <-ticker.C:
				w.poll()
			}
		}
	}
	defer w.kernel.close()
	defer context.AfterFunc(ctx, w.kernel.close)()
	var due time.Time
	for {
		due = w.schedule(due)
		events, err := w.kernel.read()
		if ctx.Err() != nil {
			return nil
		}
		if errors.Is(err, os.ErrDeadlineExceeded) {
			due = time.Time{}
			w.poll()
		} else if err != nil {
			return err
		}
		w.dispatch(events)
	}
}

// schedule makes the next read end in time for a poll, if any path needs one.
func (w *Watcher) schedule(due time.Time) time.Time {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !w.polling {
		due = time.Time{}
	} else if due.IsZero() {
		due = time.Now().Add(w.options.Poll)
	}
	w.kernel.deadline(due)
	return due
}

// arm watches each path that is a folder, and its nearest parent that exists.
func (w *Watcher) arm() {
	folders := map[int32][]string{}
	tried := map[string]error{}
	add := func(folder string) error {
		if w.kernel == nil {
			return w.missing
		}
		err, done := tried[folder]
		if !done {
			var watch int32
			watch, err = w.kernel.add(folder)
			if err == nil {
				folders[watch] = append(folders[watch], folder)
			}
			tried[folder] = err
		}
		return err
	}
	w.polling = false
	for path, state := range w.paths {
		err := descend(path, add, tried)
		if err != nil && !state.polled {
			state.look(path)
		}
		state.polled = err != nil
		w.polling = w.polling || state.polled
		if err != nil && !w.warned && w.options.Log != nil {
			w.warned = true
			w.options.Log.Warn("cannot watch for changes; polling instead", "path", path, "every", w.options.Poll, "error", err)
		}
	}
	for watch := range w.folders {
		if folders[watch] == nil {
			w.kernel.remove(watch)
		}
	}
	w.folders = folders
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
		for _, folder := range w.folders[e.watch] {
			if e.name == "" && !e.gone {
				continue
			}
			if e.name != "" && w.paths[folder] != nil {
				w.options.Changed(folder, e.name)
			}
			subject := filepath.Join(folder, e.name)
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
		if state.polled && state.look(path) {
			w.options.Changed(path, "")
		}
	}
}

func (s *watched) look(path string) (changed bool) {
	const clockTick = 20 * time.Millisecond
	before, doubt := s.seen, s.recent
	s.seen, _ = os.Stat(path) // Whoever is told will meet the error too.
	s.recent = s.seen != nil && time.Since(s.seen.ModTime()).Abs() < clockTick
	if before == nil || s.seen == nil {
		return (before == nil) != (s.seen == nil)
	}
	return doubt || !os.SameFile(before, s.seen) || !before.ModTime().Equal(s.seen.ModTime()) || before.Size() != s.seen.Size()
}
