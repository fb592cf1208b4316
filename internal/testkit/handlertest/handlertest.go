// Package handlertest runs a discovery handler in a test.
package handlertest

import (
	"context"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/petiole/petiole/internal/base/async"
	"github.com/petiole/petiole/pkg/discovery"
)

const patience = 10 * time.Second

// Run is one Discover call.
type Run struct {
	tb      testing.TB
	cancel  context.CancelFunc
	done    chan struct{}
	err     error
	arrived async.Signal

	mu      sync.Mutex
	results []discovery.Result
}

// Start calls Discover until Stop or the end of the test.
func Start(tb testing.TB, handler discovery.Handler, details string) *Run {
	return StartRequest(tb, handler, discovery.Request{Details: details})
}

// StartRequest is Start for a request with properties.
func StartRequest(tb testing.TB, handler discovery.Handler, request discovery.Request) *Run {
	ctx, cancel := context.WithCancel(context.Background())
	r := &Run{tb: tb, cancel: cancel, done: make(chan struct{}), arrived: async.NewSignal()}
	go func() {
		defer close(r.done)
		r.err = handler.Discover(ctx, request, func(result discovery.Result) {
			r.mu.Lock()
			r.results = append(r.results, result)
			r.mu.Unlock()
			r.arrived.Raise()
		})
	}()
	tb.Cleanup(r.Stop)
	return r
}

// Stop ends the call, and waits for it.
func (r *Run) Stop() {
	r.cancel()
	<-r.done
}

// Err waits for the call to end by itself, and returns its error.
func (r *Run) Err() error {
	r.tb.Helper()
	select {
	case <-r.done:
	case <-time.After(patience):
		r.tb.Fatal("Discover did not return")
	}
	return r.err
}

// Results returns all that has been reported.
func (r *Run) Results() []discovery.Result {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clip(r.results)
}

// Until waits for the latest result to be as wanted.
func (r *Run) Until(what string, wanted func(discovery.Result) bool) discovery.Result {
	r.tb.Helper()
	timeout := time.After(patience)
	for {
		results := r.Results()
		latest := results[max(len(results)-1, 0):]
		if len(latest) > 0 && wanted(latest[0]) {
			return latest[0]
		}
		select {
		case <-r.arrived:
		case <-r.done:
			r.tb.Fatalf("waiting for %s: Discover returned %v", what, r.err)
		case <-timeout:
			r.tb.Fatalf("waiting for %s: the latest result is %+v", what, latest)
		}
	}
}

// First waits for the result of the first scan.
func (r *Run) First() discovery.Result {
	r.tb.Helper()
	scanned := func(result discovery.Result) bool { return !result.Pending }
	r.Until("a result", func(discovery.Result) bool { return slices.ContainsFunc(r.Results(), scanned) })
	results := r.Results()
	return results[slices.IndexFunc(results, scanned)]
}

// Count waits for a good result with n devices.
func (r *Run) Count(n int) discovery.Result {
	r.tb.Helper()
	return r.Until(strconv.Itoa(n)+" devices", func(result discovery.Result) bool { return result.Err == nil && len(result.Devices) == n })
}

// Nodes waits for a good result whose device files are paths, in any order.
func (r *Run) Nodes(paths ...string) discovery.Result {
	r.tb.Helper()
	want := slices.Sorted(slices.Values(paths))
	return r.Until("nodes "+strings.Join(want, " "), func(result discovery.Result) bool {
		return result.Err == nil && slices.Equal(slices.Sorted(slices.Values(Paths(result.Devices...))), want)
	})
}

// Paths returns the paths of the devices' device files, in their order.
func Paths(devices ...discovery.Device) []string {
	var paths []string
	for _, device := range devices {
		for _, file := range device.Nodes {
			paths = append(paths, file.Path)
		}
	}
	return paths
}
