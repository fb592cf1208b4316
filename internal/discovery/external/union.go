package external

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/petiole/petiole/internal/base/async"
	"github.com/petiole/petiole/internal/discovery/presence"
	"github.com/petiole/petiole/pkg/discovery"
)

// union merges the lists of a name's endpoints, for one Discover call. Its methods need the Registry's lock.
type union struct {
	handler *handler
	request discovery.Request
	changed async.Signal
	running sync.WaitGroup
	feeds   map[*endpoint]*feed
	// mayLackDevices is true at first, while an endpoint that has not answered may have devices that the agent knows.
	mayLackDevices bool
	departures     presence.Departures
}

// follow gives each endpoint one feed.
func (u *union) follow(ctx context.Context) {
	for e, f := range u.feeds {
		if !slices.Contains(u.handler.endpoints, e) {
			f.stop()
			delete(u.feeds, e)
		}
	}
	for _, e := range u.handler.endpoints {
		switch f := u.feeds[e]; {
		case f == nil:
			feeding, stop := context.WithCancel(ctx)
			f = &feed{
				handler: u.handler, endpoint: e, request: u.request, changed: u.changed,
				redial: async.NewSignal(), stop: stop, registrations: e.registrations,
			}
			u.feeds[e] = f
			u.running.Go(func() { f.run(feeding) })
		case f.registrations != e.registrations:
			f.registrations = e.registrations
			f.redial.Raise()
		}
	}
}

// result is nil until some endpoint has answered or failed.
func (u *union) result() *discovery.Result {
	h := u.handler
	if len(h.endpoints) == 0 {
		return &discovery.Result{Misses: []string{h.goneReason}, Warnings: []string{h.goneReason}}
	}
	var current, stale []*feed
	var failures []error
	incomplete := false
	// Of two endpoints that list one ID, the newer counts.
	for _, e := range slices.Backward(h.endpoints) {
		f := u.feeds[e]
		if f.err != nil {
			failures = append(failures, fmt.Errorf("handler %q at %s: %w", h.name, e.Endpoint, f.err))
		}
		switch {
		case f.list == nil:
			incomplete = incomplete || u.mayLackDevices && e.HadDevices
		case f.err == nil:
			current = append(current, f)
		default:
			stale = append(stale, f)
		}
	}
	if len(current) == 0 {
		if len(failures) == 0 {
			return nil
		}
		return &discovery.Result{Err: errors.Join(failures...)}
	}

	result := &discovery.Result{Partial: incomplete}
	for _, failure := range failures {
		result.Warnings = append(result.Warnings, failure.Error())
	}
	seen := map[string]bool{}
	for _, f := range append(current, stale...) {
		for _, refusal := range f.list.refusals {
			result.Warnings = append(result.Warnings, fmt.Sprintf("handler %q at %s: %s", h.name, f.endpoint.Endpoint, refusal))
		}
		for _, device := range f.list.devices {
			if !seen[device.ID] {
				seen[device.ID], device.Shared = true, f.endpoint.Shared
				result.Devices = append(result.Devices, device)
			}
		}
	}
	slices.SortFunc(result.Devices, func(a, b discovery.Device) int { return strings.Compare(a.ID, b.ID) })
	u.departures.Mark(result)
	if len(result.Devices) == 0 {
		result.Misses = append(slices.Clone(result.Warnings), fmt.Sprintf("handler %q lists no usable device", h.name))
	}
	return result
}
