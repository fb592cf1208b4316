//go:build e2e

package outage

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/petiole/petiole/internal/agent"
	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/discovery"
)

// touchy panics in the method that the details name, until it is calmed.
type touchy struct {
	calm             atomic.Bool
	checks, searches atomic.Int32
}

func (h *touchy) Validate(details string) ([]string, error) {
	if details == "Validate" && !h.calm.Load() {
		h.checks.Add(1)
		panic("boom in Validate")
	}
	return nil, nil
}

func (h *touchy) Discover(ctx context.Context, request discovery.Request, report func(discovery.Result)) error {
	if request.Details == "Discover" && !h.calm.Load() {
		h.searches.Add(1)
		panic("boom in Discover")
	}
	report(discovery.Result{Devices: []discovery.Device{{ID: "a"}}})
	<-ctx.Done()
	return nil
}

// The agent runs in this process, since no shipped handler can be made to panic. It runs alone,
// since it lacks the handlers of other tests' Configurations, and their agents lack its own.
func TestAPanicHarmsOnlyItsConfiguration(t *testing.T) {
	a := newSide(t, cluster.Serial(t))
	s, handler := a.Scenario, &touchy{}
	node, err := agent.New(agent.Options{
		HostRoot: "/",
		Node:     a.Node, PluginDir: a.kubelet.PluginDir(), PodResourcesDir: a.kubelet.PodResourcesDir(), StateDir: a.dir + "/state", LinkDir: a.dir + "/links",
		Client: a.client(), Handlers: discovery.Handlers{"touchy": handler}, Log: slog.New(slog.DiscardHandler),
	})
	s.Must(err)
	ctx, stop := context.WithCancel(s.Context())
	ended := make(chan error, 1)
	go func() { ended <- node.Run(ctx) }()
	s.Cleanup(func() error { stop(); return <-ended })

	name := func(details string) string { return s.Namespace + "-" + strings.ToLower(details) }
	for _, details := range []string{"Validate", "Discover", "Nowhere"} {
		s.Configure(name(details), 1, api.DiscoveryHandler{Name: "touchy", DiscoveryDetails: details})
	}
	waitOffers(s, a, map[string]int{name("Nowhere"): 1})
	_, err = a.kubelet.Admit(api.Key{Namespace: s.Namespace, Name: "pod"}, api.PooledResource(name("Nowhere")), 1)
	s.Must(err)
	for details, reason := range map[string]api.Reason{"Validate": api.ReasonInvalid, "Discover": api.ReasonDiscoveryFailed} {
		s.WaitEvent("Warning", name(details), "boom in "+details)
		waitReport(s, name(details), reason)
	}
	s.Eventually("both to be tried again and again", func() error {
		if checks, searches := handler.checks.Load(), handler.searches.Load(); min(checks, searches) < 5 {
			return fmt.Errorf("they were tried %d and %d times", checks, searches)
		}
		return nil
	})
	for path, want := range map[string][]string{"/healthz": {"ok"}, "/metrics": {`petiole_panics_total{where="configuration"}`, `petiole_panics_total{where="discovery"}`}} {
		answer := httptest.NewRecorder()
		node.Handler().ServeHTTP(answer, httptest.NewRequest(http.MethodGet, path, nil))
		for _, text := range want {
			if answer.Code != http.StatusOK || !strings.Contains(answer.Body.String(), text) {
				t.Errorf("%s answers %d, and should have %s", path, answer.Code, text)
			}
		}
	}

	handler.calm.Store(true)
	waitOffers(s, a, map[string]int{name("Validate"): 1, name("Discover"): 1, name("Nowhere"): 1})
}
