package deviceplugin

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"

	"github.com/fsnotify/fsnotify"

	"github.com/petiole/petiole/internal/base/async"
)

// dirWatch tells when the plugin directory deserves a look. Without inotify it stays silent.
type dirWatch struct {
	server  *Server
	watcher *fsnotify.Watcher // nil without inotify
	changed async.Signal
	moved   atomic.Bool // the watches may be on the wrong directories

	watched fs.FileInfo // nil while the directory is not watched
	lastErr error
}

func (s *Server) watchDir() *dirWatch {
	w := &dirWatch{server: s, changed: async.NewSignal()}
	if s.options.NoInotify {
		return w
	}
	watcher, err := fsnotify.NewWatcher()
	if err != nil {
		w.complain(err)
		return w
	}
	w.watcher = watcher
	w.moved.Store(true)
	s.spawn("", func() { w.read(watcher.Events, watcher.Errors) })
	return w
}

func (w *dirWatch) close() {
	if w.watcher != nil {
		_ = w.watcher.Close()
	}
}

func (w *dirWatch) read(events <-chan fsnotify.Event, errs <-chan error) {
	for {
		select {
		case event, open := <-events:
			if !open {
				return
			}
			w.server.safely("", func() { w.handle(event) })
		case _, open := <-errs:
			if !open {
				return
			}
			// Events were lost, and any of them may have mattered.
			w.moved.Store(true)
			w.changed.Raise()
		}
	}
}

func (w *dirWatch) handle(event fsnotify.Event) {
	const separator = string(filepath.Separator)
	dir, path := w.server.dir, filepath.Clean(event.Name)
	gone := event.Has(fsnotify.Remove | fsnotify.Rename)
	switch {
	case !gone && !event.Has(fsnotify.Create):
	case strings.HasPrefix(dir+separator, path+separator):
		w.moved.Store(true)
		w.changed.Raise()
	case filepath.Dir(path) != dir:
	case filepath.Base(path) == kubeletSocket:
		w.changed.Raise()
	case gone:
		w.server.socketGone(filepath.Base(path))
	}
}

// refresh moves the watches if need be, and reports whether the directory is watched.
func (w *dirWatch) refresh() bool {
	if w.watcher == nil {
		return false
	}
	dir := w.server.dir
	now, statErr := os.Stat(dir)
	asBefore := statErr != nil && w.watched == nil || statErr == nil && w.watched != nil && os.SameFile(now, w.watched)
	if !w.moved.Swap(false) && asBefore {
		return w.watched != nil
	}

	for _, path := range w.watcher.WatchList() {
		_ = w.watcher.Remove(path)
	}
	// Only a parent sees a directory appear, or go while sockets are bound in it.
	for parent := filepath.Dir(dir); errors.Is(w.watcher.Add(parent), fs.ErrNotExist) && parent != filepath.Dir(parent); {
		parent = filepath.Dir(parent)
	}
	w.watched = nil
	now, err := os.Stat(dir)
	if err == nil {
		err = w.watcher.Add(dir)
	}
	if err == nil {
		w.watched = now
	} else if !errors.Is(err, fs.ErrNotExist) {
		w.complain(err)
	}
	return w.watched != nil
}

func (w *dirWatch) complain(err error) {
	if !sameError(err, w.lastErr) {
		w.server.log.Warn("Cannot watch the device plugin directory; polling it", "dir", w.server.dir, "error", err)
	}
	w.lastErr = err
}
