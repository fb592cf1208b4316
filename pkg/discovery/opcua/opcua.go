// Package opcua finds OPC UA servers by asking them, or a discovery server, to describe themselves.
package opcua

import (
	"context"
	"errors"
	"log/slog"
	"reflect"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/petiole/petiole/internal/base/async"
	"github.com/petiole/petiole/internal/discovery/details"
	"github.com/petiole/petiole/pkg/discovery"
)

// Name is the handler's name in a Configuration.
const Name = "opcua"

const (
	// gather lets the answers of one scan arrive together.
	gather = 20 * time.Millisecond
	// firstWait is how long the first list waits for all URLs. If two lead to one server, its identity
	// must not depend on which answers first.
	firstWait = time.Second
)

// Options configure a Handler.
type Options struct {
	Log *slog.Logger
}

type handler struct {
	details.Parser[*settings]
	log     *slog.Logger
	network network
	replies replies
}

// New returns a handler that reports one device for each OPC UA server that this node can reach.
// It does no I/O until Discover.
func New(options Options) (discovery.Handler, error) {
	if options.Log == nil {
		return nil, errors.New("the opcua handler needs a logger")
	}
	return &handler{Parser: parse, log: options.Log, network: hostNetwork{}}, nil
}

// Discover implements [discovery.Handler].
func (h *handler) Discover(ctx context.Context, request discovery.Request, report func(discovery.Result)) error {
	wanted, err := h.Parse(request)
	if err != nil {
		return err
	}
	ctx, stop := context.WithCancel(ctx)
	scanners, scanning := errgroup.WithContext(ctx)
	defer func() { // In case report panics.
		stop()
		_ = scanners.Wait()
	}()
	seen := newView(wanted, h.log)
	for i, asked := range wanted.urls {
		s := &scanner{handler: h, settings: wanted, asked: asked, source: seen.sources[i]}
		scanners.Go(async.Guarded(func() error { return s.run(scanning) }))
	}
	defer time.AfterFunc(firstWait, seen.stopWaiting).Stop()
	var last *discovery.Result
	for {
		if result, known := seen.result(); known && !reflect.DeepEqual(last, &result) {
			last = &result
			report(result)
		}
		if !seen.changed.Wait(scanning) || !async.Sleep(scanning, gather, nil) {
			return scanners.Wait()
		}
	}
}
