package dirwatch

import (
	"errors"
	"io/fs"
	"path/filepath"
	"sync"

	"github.com/fsnotify/fsnotify"

	"github.com/petiole/petiole/internal/base/async"
)

// notifier is the source on fsnotify, which knows directories by name.
type notifier struct {
	watcher *fsnotify.Watcher
	writes  bool
	// failed is raised by any of its errors, after each of which events may be lost.
	failed   async.Signal
	draining sync.WaitGroup

	mu      sync.Mutex
	watches map[string]int32
	last    int32
}

func openFsnotify(writes bool) (source, error) {
	watcher, err := fsnotify.NewWatcher()
	if err != nil {
		return nil, err
	}
	n := &notifier{watcher: watcher, writes: writes, failed: async.NewSignal(), watches: map[string]int32{}}
	// fsnotify may hold its lock while it sends an error, so the goroutine that adds watches cannot be the one to take it.
	n.draining.Go(func() {
		for range watcher.Errors {
			n.failed.Raise()
		}
	})
	return n, nil
}

func (n *notifier) add(dir string) (int32, error) {
	dir = filepath.Clean(dir)
	n.mu.Lock()
	defer n.mu.Unlock()
	err := n.watcher.Add(dir)
	if errors.Is(err, fsnotify.ErrClosed) {
		return 0, fs.ErrNotExist // There is nothing left to watch for, or to warn of.
	}
	if err == nil && n.watches[dir] == 0 {
		n.last++
		n.watches[dir] = n.last
	}
	return n.watches[dir], err
}

func (n *notifier) remove(watch int32) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for dir, number := range n.watches {
		if number == watch {
			delete(n.watches, dir)
			_ = n.watcher.Remove(dir) // It fails only if the watch is gone already.
		}
	}
}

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
		n.mu.Lock()
		defer n.mu.Unlock()
		// It may be about an entry of a watched directory, or about such a directory itself.
		return []event{
			{watch: n.watches[filepath.Dir(e.Name)], name: filepath.Base(e.Name)},
			{watch: n.watches[e.Name], gone: e.Has(fsnotify.Remove | fsnotify.Rename)},
		}, nil
	}
}
