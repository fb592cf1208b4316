// Package path finds devices by their names in the host's file system.
package path

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/petiole/petiole/internal/discovery/details"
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
	// HostRoot is the folder that holds the host's dev, and whatever else can be seen of it. It is required.
	HostRoot string
	// Log is required.
	Log *slog.Logger

	// Tests stretch this.
	rescan time.Duration
}

// Handler serves all Configurations with one inotify instance, which exists only while one of them is served.
type Handler struct {
	options Options
	root    hostfs.Root
	hub     *fanout.Hub[[]group]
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
	options.rescan = cmp.Or(options.rescan, rescanInterval)
	h := &Handler{options: options, root: root}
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
	groups, _, err := parse(request.Details, details.Lenient)
	if err != nil {
		return err
	}
	return h.hub.Join(ctx, groups, report)
}
