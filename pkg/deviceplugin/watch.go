package deviceplugin

import (
	"context"
	"sync"

	"github.com/petiole/petiole/internal/base/async"
	"github.com/petiole/petiole/internal/base/dirwatch"
)

// watchDir raises changed when the kubelet's socket or the directory itself may have changed. It handles
// the removal of one of our own sockets itself. The caller must Set the directory, and call stop.
func (s *Server) watchDir(ctx context.Context, changed async.Signal) (watcher *dirwatch.Watcher, stop func()) {
	onChange := func(_, name string) {
		if name == "" || name == kubeletSocket {
			changed.Raise()
		} else {
			s.safely("", func() { s.checkSocket(name) })
		}
	}
	watcher = dirwatch.New(dirwatch.Options{Changed: onChange, Poll: s.timing.poll, NoInotify: s.options.NoInotify, Log: s.log})
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	running.Go(func() {
		if err := watcher.Run(ctx); err != nil {
			s.log.Warn("Cannot watch the device plugin directory", "dir", s.dir, "error", err)
		}
	})
	return watcher, func() { cancel(); running.Wait() }
}
