// Package path finds devices by their names in the host's file system.
package path

import (
	"cmp"
	"errors"
	"log/slog"
	"time"

	"github.com/petiole/petiole/internal/discovery/fanout"
	"github.com/petiole/petiole/internal/discovery/host/hostfs"
	"github.com/petiole/petiole/pkg/discovery"
)

// Name is the handler's name in a Configuration.
const Name = "path"

// rescanInterval is the gap between looks for what no event told.
const rescanInterval = 30 * time.Second

// Options configure a Handler.
type Options struct {
	// HostRoot is the directory that holds the host's dev, and whatever else can be seen of it. It is required.
	HostRoot string
	// Log is required.
	Log *slog.Logger

	// Tests stretch this.
	rescan time.Duration
}

type handler struct {
	options Options
	root    hostfs.Root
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
	return fanout.New(parse, handler{options, root}.run), nil
}
