package agent

import (
	"net/http"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/petiole/petiole/internal/base/loop"
)

func TestStuckMainLoopFailsLiveness(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		mainLoop := loop.New(func() {}, func(err error) { t.Error(err) })
		p := &process{Agent: &Agent{handler: newHandler(newMetrics().registry, nil, mainLoop)}}
		want := func(when string, code int) {
			t.Helper()
			time.Sleep(2 * stuckAfter)
			if got, body := p.get("/healthz"); got != code {
				t.Errorf("%s, /healthz gives %d: %s", when, got, body)
			}
		}
		var running sync.WaitGroup
		t.Cleanup(running.Wait)
		running.Go(func() { mainLoop.Run(t.Context()) })
		want("idle", http.StatusOK)
		unstuck := make(chan struct{})
		running.Go(func() { loop.Own(mainLoop, unstuck).Tell(t.Context(), func(release chan struct{}) { <-release }) })
		want("stuck", http.StatusServiceUnavailable)
		close(unstuck)
		want("free again", http.StatusOK)
	})
}
