package dirwatch

import (
	"errors"
	"io/fs"
	"path/filepath"
	"sync"

	"github.com/fsnotify/fsnotify"

	"github.com/petiole/petiole/internal/base/async"
)

// notifier is the source on fsnotify.
type notifier struct {
	watcher *fsnotify.Watcher
	writes  bool
	// failed is raised by any of its errors, after each of which events may be lost.
	failed   async.Signal
	draining sync.WaitGroup
}

func openFsnotify(writes bool) (source, error) {
	watcher, err := fsnotify.NewWatcher()
	if err != nil {
		return nil, err
	}
	n := &notifier{watcher: watcher, writes: writes, failed: async.NewSignal()}
	// fsnotify may hold its lock while it sends an error, so the goroutine that adds watches cannot be the one to take it.
	n.draining.Go(func() {
		for range watcher.Errors {
			n.failed.Raise()
		}
	})
	return n, nil
}

func (n *notifier) add(dir string) (watchID, error) {
	err := n.watcher.Add(dir)
	if errors.Is(err, fsnotify.ErrClosed) {
		err = fs.ErrNotExist // There is nothing left to watch for, or to warn of.
	}
	return watchID{dir: filepath.Clean(dir)}, err
}

// remove fails only if the watch is gone already.
func (n *notifier) remove(watch watchID) { _ = n.watcher.Remove(watch.dir) }

func (n *notifier) close() {
	_ = n.watcher.Close()
	n.draining.Wait()
}

func (n *notifier) read() ([]event, error) {
	select {
	case <-n.failed:
		return []event{{overflow: true}}, nil
	case e, open := <-n.watcher.Events:
		if !open {
			return nil, fsnotify.ErrClosed
		}
		if e.Op == fsnotify.Write && !n.writes {
			return nil, nil
		}
		// It may be about an entry of a watched directory, or about such a directory itself.
		return []event{
			{watch: watchID{dir: filepath.Dir(e.Name)}, name: filepath.Base(e.Name)},
			{watch: watchID{dir: e.Name}, gone: e.Has(fsnotify.Remove | fsnotify.Rename)},
		}, nil
	}
}
