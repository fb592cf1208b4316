package external

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/petiole/petiole/internal/base/async"
	"github.com/petiole/petiole/internal/discovery/presence"
	"github.com/petiole/petiole/pkg/discovery"
)

// reportGap bounds the rate of results. Of the lists that come within it, the last counts.
const reportGap = 100 * time.Millisecond

// handler unites the endpoints of one name. The Registry's lock guards it.
type handler struct {
	registry *Registry
	name     string
	// endpoints has the oldest first.
	endpoints []*endpoint
	watchers  map[async.Signal]bool
	// goneReason is why the last endpoint was given up.
	goneReason string
}

// Validate passes everything: only the handler can judge its details, and it does so in Discover.
func (h *handler) Validate(string) ([]string, error) { return nil, nil }

// Discover keeps one stream to each endpoint, however often that registers.
func (h *handler) Discover(ctx context.Context, request discovery.Request, report func(discovery.Result)) error {
	u := &union{handler: h, request: request, changed: async.NewSignal(), feeds: map[*endpoint]*feed{}, mayLackDevices: true}
	defer u.running.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	h.locked(func() { h.watchers[u.changed] = true })
	defer h.locked(func() { delete(h.watchers, u.changed) })
	defer time.AfterFunc(h.registry.timing.replaced, func() {
		h.locked(func() { u.mayLackDevices = false })
		u.changed.Raise()
	}).Stop()

	var last *discovery.Result
	for {
		var result *discovery.Result
		h.locked(func() {
			u.follow(ctx)
			result = u.result()
		})
		if result != nil && !reflect.DeepEqual(last, result) {
			last = result
			report(*result)
			async.Sleep(ctx, reportGap, nil)
		}
		if !u.changed.Wait(ctx) {
			return nil
		}
	}
}

func (h *handler) locked(work func()) {
	h.registry.mu.Lock()
	defer h.registry.mu.Unlock()
	work()
}

func (h *handler) notify() {
	for watcher := range h.watchers {
		watcher.Raise()
	}
}

// endpointAt adds the endpoint if there is none at that target.
func (h *handler) endpointAt(at target, registered record) (e *endpoint, isNew bool, err error) {
	if i := slices.IndexFunc(h.endpoints, func(e *endpoint) bool { return e.target == at }); i >= 0 {
		return h.endpoints[i], false, nil
	}
	if len(h.endpoints) >= maxEndpoints {
		// Dead pod addresses go unnoticed while no Configuration uses this handler.
		oldest := slices.IndexFunc(h.endpoints, func(e *endpoint) bool { return e.streams == 0 })
		if oldest < 0 {
			return nil, false, fmt.Errorf("%d endpoints serve this name already, which is the limit", maxEndpoints)
		}
		h.forget(oldest)
	}
	e = &endpoint{record: registered, target: at}
	h.endpoints = append(h.endpoints, e)
	return e, true, nil
}

// forget drops the endpoint at an index.
func (h *handler) forget(i int) {
	h.endpoints[i].conn.release()
	h.endpoints = slices.Delete(h.endpoints, i, i+1)
}

// attempted records a call's outcome, and forgets an endpoint that has been down too long.
// A handler that starts again also registers again.
func (h *handler) attempted(e *endpoint, reached bool) {
	if reached || e.streams > 0 {
		e.downSince = time.Time{}
		return
	}
	if e.downSince.IsZero() {
		e.downSince = time.Now()
	}
	limit := h.registry.timing.abandoned
	if slices.ContainsFunc(h.endpoints, func(other *endpoint) bool { return other.streams > 0 || other.downSince.IsZero() }) {
		limit = h.registry.timing.replaced
	} else if e.awaitsRegistration() {
		return // Its handler may be running, so its devices stay until another endpoint replaces it.
	}
	if i := slices.Index(h.endpoints, e); i >= 0 && time.Since(e.downSince) >= limit {
		h.forget(i)
		h.goneReason = fmt.Sprintf("no handler %q is running on this node: %s could not be reached for %s", h.name, e.Endpoint, limit)
		h.registry.options.Log.Info("An external handler's endpoint is forgotten", "name", h.name, "endpoint", e.Endpoint)
		h.registry.wake.Raise()
		h.notify()
	}
}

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
