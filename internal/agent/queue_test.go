package agent

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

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

func inBackground(t *testing.T, work func(context.Context)) {
	var done sync.WaitGroup
	done.Go(func() { work(t.Context()) })
	t.Cleanup(done.Wait)
}

func TestFlappingKeyCostsBoundedWritesAndEndsUpTrue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var truth, written, writes atomic.Int64
		q := newQueue(idleAgent(t), queueOptions{}, func(context.Context, string) (bool, error) {
			written.Store(truth.Load())
			writes.Add(1)
			return true, nil
		})
		inBackground(t, q.run)
		for range 6000 {
			truth.Add(1)
			q.add("flapper")
			time.Sleep(10 * time.Millisecond)
		}
		time.Sleep(time.Hour)
		if bound := int64(defaultBurst + time.Minute/defaultInterval + 1); writes.Load() > bound || written.Load() != truth.Load() {
			t.Errorf("%d writes (at most %d) left %d of %d", writes.Load(), bound, written.Load(), truth.Load())
		}
		q.mu.Lock()
		defer q.mu.Unlock()
		if len(q.items) > 0 {
			t.Errorf("the queue still keeps %v", q.items)
		}
	})
}

func TestFailingKeyIsRetriedForEverAndHoldsUpNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var tries, served atomic.Int64
		a := idleAgent(t)
		q := newQueue(a, queueOptions{check: checkLinks}, func(_ context.Context, key string) (bool, error) {
			if key == "good" {
				served.Add(1)
			} else if tries.Add(1)%2 == 0 {
				panic("boom")
			} else {
				return false, errors.New("no")
			}
			return false, nil
		})
		inBackground(t, q.run)
		q.add("bad")
		time.Sleep(time.Hour)
		q.add("good")
		time.Sleep(failurePause + time.Millisecond)
		if n := tries.Load(); served.Load() != 1 || n < int64(time.Hour/lastRetry) || n > 2*int64(time.Hour/lastRetry)+10 || a.health.get(checkLinks).passed() {
			t.Errorf("%d tries, %d served, and the check is %+v", n, served.Load(), a.health.get(checkLinks))
		}
	})
}

func TestOutageCostsTheSameForManyKeysAsForOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var tries atomic.Int64
		q := newQueue(idleAgent(t), queueOptions{}, func(context.Context, int) (bool, error) {
			tries.Add(1)
			return false, apierrors.NewServiceUnavailable("away")
		})
		inBackground(t, q.run)
		for key := range 1000 {
			q.add(key)
		}
		time.Sleep(time.Minute)
		if n := tries.Load(); n < 10 || n > 2*int64(time.Minute/lastRetry)+10 {
			t.Errorf("%d requests in a minute", n)
		}
	})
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
		inBackground(t, p.loop)
		want("idle", http.StatusOK)
		unstuck := make(chan struct{})
		inBackground(t, func(ctx context.Context) { p.tell(ctx, func() { <-unstuck }) })
		want("stuck", http.StatusServiceUnavailable)
		close(unstuck)
		want("free again", http.StatusOK)
	})
}
