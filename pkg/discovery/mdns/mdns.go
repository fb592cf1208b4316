// Package mdns finds services by multicast DNS and DNS-SD (RFC 6762 and 6763).
package mdns

import (
	"context"
	"errors"
	"log/slog"

	"github.com/petiole/petiole/internal/discovery/details"
	"github.com/petiole/petiole/internal/discovery/fanout"
	"github.com/petiole/petiole/pkg/discovery"
)

// Name is the handler's name in a Configuration.
const Name = "mdns"

// Options configure a Handler.
type Options struct {
	// Log is required.
	Log *slog.Logger
}

// Handler reports one shared device for each service instance. All Configurations share its sockets and queries.
type Handler struct {
	log *slog.Logger
	hub *fanout.Hub[*query]
}

// New returns a Handler, which does no I/O until Discover.
func New(options Options) (*Handler, error) {
	if options.Log == nil {
		return nil, errors.New("the mdns handler needs a logger")
	}
	h := &Handler{log: options.Log.With("handler", Name)}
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
	return h.hub.Join(ctx, q, report)
}
