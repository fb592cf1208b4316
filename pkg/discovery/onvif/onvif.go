// Package onvif finds ONVIF cameras by WS-Discovery.
package onvif

import (
	"errors"
	"log/slog"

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

// New returns a handler that reports one shared device for each camera. All Configurations share its
// sockets and scans. It does no I/O until Discover.
func New(options Options) (discovery.Handler, error) {
	if options.Log == nil {
		return nil, errors.New("the onvif handler needs a logger")
	}
	return fanout.New(parse, options.run), nil
}
