// Package udev finds local devices by udev rules or USB ids. It reads sysfs and the udev database
// itself, so it needs neither cgo nor a running udevd.
package udev

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/petiole/petiole/internal/discovery/details"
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
	// HostRoot is the folder that holds the host's sys, dev and run/udev. It is required.
	HostRoot string
	// Log is required.
	Log *slog.Logger

	// Tests shorten or stretch these.
	rescan, settle time.Duration
}

// Handler serves all Configurations from one index, which exists only while one of them is served.
type Handler struct {
	options Options
	root    hostfs.Root
	hub     *fanout.Hub[*query]

	// Tests replace these, to cause faults.
	openKernel func() (kernelEvents, error)
	noInotify  bool
}

type kernelEvents interface {
	Run(ctx context.Context, heard func(uevent.Event), lost func()) error
}

// New returns a Handler. It does no I/O.
func New(options Options) (*Handler, error) {
	root, err := hostfs.NewRoot(options.HostRoot)
	switch {
	case err != nil:
		return nil, err
	case options.Log == nil:
		return nil, errors.New("a logger is required")
	}
	options.rescan, options.settle = cmp.Or(options.rescan, rescanInterval), cmp.Or(options.settle, settleTime)
	h := &Handler{options: options, root: root, openKernel: func() (kernelEvents, error) { return uevent.Open() }}
	h.hub = fanout.New(h.run)
	return h, nil
}

// Validate implements [discovery.Handler].
func (h *Handler) Validate(source string) ([]string, error) { return details.AsText(h.Check(source)) }

// Check is Validate, with warnings that keep their positions.
func (*Handler) Check(source string) ([]error, error) {
	_, warnings, err := parse(source, details.Strict)
	return warnings, err
}

// Discover implements [discovery.Handler].
func (h *Handler) Discover(ctx context.Context, request discovery.Request, report func(discovery.Result)) error {
	q, _, err := parse(request.Details, details.Lenient)
	if err != nil {
		return err
	}
	if err := q.readProperties(request.Properties); err != nil {
		return err
	}
	return h.hub.Join(ctx, q, report)
}
