// Package mdns finds services by multicast DNS and DNS-SD (RFC 6762 and 6763).
package mdns

import (
	"errors"
	"log/slog"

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

// New returns a handler that reports one shared device for each service instance. All Configurations share
// its sockets and queries. It does no I/O until Discover.
func New(options Options) (discovery.Handler, error) {
	if options.Log == nil {
		return nil, errors.New("the mdns handler needs a logger")
	}
	return fanout.New(parse, options.run), nil
}
