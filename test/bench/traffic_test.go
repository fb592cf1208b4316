//go:build e2e

package bench

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"
)

// traffic counts what agents send, at their end: the audit log lacks what an outage swallows.
type traffic struct {
	mu         sync.Mutex
	byKind     map[string]int
	bySecond   map[int64]int
	writes     int
	watchBytes int
	// lastChange is the time of the latest request that was not a probe.
	lastChange time.Time
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

func (t *traffic) wrap(next http.RoundTripper) http.RoundTripper {
	return countingTransport{next, roundTripper(func(request *http.Request) (*http.Response, error) {
		response, err := next.RoundTrip(request)
		kind := kindOf(request)
		if err != nil {
			kind += " (no answer)"
		} else if response.StatusCode >= http.StatusBadRequest {
			kind += fmt.Sprintf(" (%d)", response.StatusCode)
		} else if strings.HasPrefix(kind, "watch") {
			response.Body = countingBody{response.Body, t}
		}
		t.mu.Lock()
		defer t.mu.Unlock()
		t.byKind[kind]++
		t.bySecond[time.Now().Unix()]++
		if request.Method != http.MethodGet {
			t.writes++
		}
		if kind != "probe" {
			t.lastChange = time.Now()
		}
		return response, err
	})}
}

// countingTransport lets the client reach the connection pool below it.
type countingTransport struct {
	pool http.RoundTripper
	roundTripper
}

func (c countingTransport) WrappedRoundTripper() http.RoundTripper { return c.pool }

func kindOf(request *http.Request) string {
	resource := "other"
	for _, known := range []string{"configurations", "instances", "agentstatuses", "nodes", "pods", "events", "resourceslices", "resourceclaims"} {
		if slices.Contains(strings.Split(request.URL.Path, "/"), known) {
			resource = known
		}
	}
	switch query := request.URL.Query(); {
	case query.Has("watch"):
		return "watch " + resource
	case query.Get("limit") == "1":
		return "probe"
	case query.Has("limit"):
		return "list " + resource
	}
	return strings.ToLower(request.Method) + " " + resource
}

type countingBody struct {
	io.ReadCloser
	traffic *traffic
}

func (b countingBody) Read(buffer []byte) (int, error) {
	n, err := b.ReadCloser.Read(buffer)
	b.traffic.mu.Lock()
	defer b.traffic.mu.Unlock()
	b.traffic.watchBytes += n
	return n, err
}

func (t *traffic) reset() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.byKind, t.bySecond, t.writes, t.watchBytes = map[string]int{}, map[int64]int{}, 0, 0
}

func (t *traffic) quietFor() time.Duration {
	t.mu.Lock()
	defer t.mu.Unlock()
	return time.Since(t.lastChange)
}

// report adds the counts since reset to the table, divided by per, and starts afresh.
func (t *traffic) report(name string, per float64, unit string) {
	defer t.reset()
	t.mu.Lock()
	defer t.mu.Unlock()
	total, peak := 0, 0
	for _, n := range t.bySecond {
		total, peak = total+n, max(peak, n)
	}
	results.add(petiole, figure{name + ": requests", float64(total) / per, unit, none})
	results.add(petiole, figure{name + ": writes among them", float64(t.writes) / per, unit, none})
	results.add(petiole, figure{name + ": watch traffic", float64(t.watchBytes) / 1024 / per, "KiB " + unit, none})
	results.add(petiole, figure{name + ": the busiest second", float64(peak), "requests in all", none})
	for _, kind := range slices.SortedFunc(maps.Keys(t.byKind), func(a, b string) int { return cmp.Compare(t.byKind[b], t.byKind[a]) }) {
		fmt.Printf("        %6d %s\n", t.byKind[kind], kind)
	}
}
