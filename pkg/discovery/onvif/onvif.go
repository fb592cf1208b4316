// Package onvif finds ONVIF cameras by WS-Discovery.
package onvif

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/petiole/petiole/internal/discovery/details"
	"github.com/petiole/petiole/internal/discovery/fanout"
	"github.com/petiole/petiole/pkg/discovery"
)

// Name is the handler's name in a Configuration.
const Name = "onvif"

// Options configure a Handler.
type Options struct {
	// Log is required.
	Log *slog.Logger
}

// Handler reports one shared device for each camera. All Configurations share its sockets and scans.
type Handler struct {
	log *slog.Logger
	hub *fanout.Hub[*query]
	// interval is the time between scans, unless the details choose one.
	interval time.Duration
}

// New returns a Handler, which does no I/O until Discover.
func New(options Options) (*Handler, error) {
	if options.Log == nil {
		return nil, errors.New("the onvif handler needs a logger")
	}
	h := &Handler{log: options.Log.With("handler", Name), interval: 10 * time.Second}
	h.hub = fanout.New(h.run)
	return h, nil
}

// Validate implements [discovery.Handler].
func (h *Handler) Validate(source string) ([]string, error) { return details.AsText(h.Check(source)) }

// Check is Validate, with warnings that keep their positions.
func (h *Handler) Check(source string) ([]error, error) {
	_, warnings, err := parse(source, details.Strict, h.interval)
	return warnings, err
}

// Discover implements [discovery.Handler].
func (h *Handler) Discover(ctx context.Context, request discovery.Request, report func(discovery.Result)) error {
	q, _, err := parse(request.Details, details.Lenient, h.interval)
	if err != nil {
		return err
	}
	q.logins, q.loginWarnings = readLogins(request.Properties)
	return h.hub.Join(ctx, q, report)
}
