// Package udev finds local devices by udev rules or USB ids. It reads sysfs and the udev database
// itself, so it needs neither cgo nor a running udevd.
package udev

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/petiole/petiole/internal/discovery/fanout"
	"github.com/petiole/petiole/internal/discovery/host/hostfs"
	"github.com/petiole/petiole/internal/discovery/host/uevent"
	"github.com/petiole/petiole/pkg/discovery"
)

// Name is the handler's name in a Configuration.
const Name = "udev"

const (
	// rescanInterval is the gap between full scans, which find what no event told.
	rescanInterval = 15 * time.Minute
	// settleTime is how long a device of several parts must stay unchanged before it is offered.
	settleTime = 100 * time.Millisecond
)

// Options configure a Handler.
type Options struct {
	// HostRoot is the directory that holds the host's sys, dev and run/udev. It is required.
	HostRoot string
	// Log is required.
	Log *slog.Logger

	// Tests shorten or stretch these.
	rescan, settle time.Duration
}

type handler struct {
	*fanout.Hub[*query]
	options Options
	root    hostfs.Root

	// Tests replace these, to cause faults.
	openKernel func() (kernelEvents, error)
	noInotify  bool
}

type kernelEvents interface {
	Run(ctx context.Context, heard func(uevent.Event), lost func()) error
}

// New returns a handler that serves all Configurations from one index, which exists only while one of them is served.
func New(options Options) (discovery.Handler, error) {
	root, err := hostfs.NewRoot(options.HostRoot)
	switch {
	case err != nil:
		return nil, err
	case options.Log == nil:
		return nil, errors.New("a logger is required")
	}
	options.rescan, options.settle = cmp.Or(options.rescan, rescanInterval), cmp.Or(options.settle, settleTime)
	h := &handler{options: options, root: root, openKernel: func() (kernelEvents, error) { return uevent.Open() }}
	h.Hub = fanout.New(parse, h.run)
	return h, nil
}
