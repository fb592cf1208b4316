package agent

import (
	"log/slog"
	"net/http"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/petiole/petiole/pkg/discovery"
)

// idleAgent has no sockets, so it can run on synctest's clock.
func idleAgent(t *testing.T) *Agent {
	t.Helper()
	a, err := New(Options{
		Node: testNode, Early: true, PluginDir: "/unused", PodResourcesDir: "/unused", StateDir: "/unused", LinkDir: "/unused",
		Handlers: discovery.Handlers{"bus": &bus{}}, Log: slog.New(slog.DiscardHandler),
	})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(a.holders.kubelet.Close)
	return a
}

func TestStuckMainLoopFailsLiveness(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := &process{Agent: idleAgent(t)}
		want := func(when string, code int) {
			t.Helper()
			time.Sleep(2 * stuckAfter)
			if got, body := p.get("/healthz"); got != code {
				t.Errorf("%s, /healthz gives %d: %s", when, got, body)
			}
		}
		var running sync.WaitGroup
		t.Cleanup(running.Wait)
		running.Go(func() { p.loop(t.Context()) })
		want("idle", http.StatusOK)
		unstuck := make(chan struct{})
		running.Go(func() { p.tell(t.Context(), func() { <-unstuck }) })
		want("stuck", http.StatusServiceUnavailable)
		close(unstuck)
		want("free again", http.StatusOK)
	})
}
