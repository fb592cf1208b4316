package work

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

	"github.com/petiole/petiole/internal/testkit/apitest"
	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/kube"
)

func inBackground(t *testing.T, work func(context.Context)) {
	var done sync.WaitGroup
	done.Go(func() { work(t.Context()) })
	t.Cleanup(done.Wait)
}

func TestFlappingKeyCostsBoundedWritesAndEndsUpTrue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var truth, written, writes atomic.Int64
		q := NewQueue(Options{}, func(context.Context, string) (bool, error) {
			written.Store(truth.Load())
			writes.Add(1)
			return true, nil
		})
		inBackground(t, q.Run)
		for range 6000 {
			truth.Add(1)
			q.Add("flapper")
			time.Sleep(10 * time.Millisecond)
		}
		time.Sleep(time.Hour)
		if bound := int64(defaultBurst + time.Minute/defaultInterval + 1); writes.Load() > bound || written.Load() != truth.Load() {
			t.Errorf("%d writes (at most %d) left %d of %d", writes.Load(), bound, written.Load(), truth.Load())
		}
		q.mu.Lock()
		defer q.mu.Unlock()
		if q.limiters != nil || len(q.delayed) > 0 {
			t.Errorf("the queue still keeps %v and %v", q.limiters, q.delayed)
		}
	})
}

func TestFailingKeyIsRetriedForEverAndHoldsUpNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var tries, served atomic.Int64
		var failing atomic.Bool
		q := NewQueue(Options{OnPanic: func(error) {}, OnFailing: func(err error) { failing.Store(err != nil) }}, func(_ context.Context, key string) (bool, error) {
			if key == "good" {
				served.Add(1)
			} else if tries.Add(1)%2 == 0 {
				panic("boom")
			} else {
				return false, errors.New("no")
			}
			return false, nil
		})
		inBackground(t, q.Run)
		q.Add("bad")
		time.Sleep(time.Hour)
		q.Add("good")
		time.Sleep(failurePause + time.Millisecond)
		if n := tries.Load(); served.Load() != 1 || n < int64(time.Hour/LastRetry) || n > 2*int64(time.Hour/LastRetry)+10 || !failing.Load() {
			t.Errorf("%d tries, %d served, and failing is %v", n, served.Load(), failing.Load())
		}
	})
}

func TestAddingAFailingKeyDoesNotShortenItsBackoff(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var tries atomic.Int64
		q := NewQueue(Options{Workers: 4}, func(context.Context, string) (bool, error) {
			tries.Add(1)
			return false, errors.New("no")
		})
		inBackground(t, q.Run)
		for range 6000 {
			q.Add("bad")
			time.Sleep(10 * time.Millisecond)
		}
		if n := tries.Load(); n > 2*int64(time.Minute/LastRetry)+10 || q.Failing()["bad"] == nil {
			t.Errorf("%d tries in a minute, and the failing keys are %v", n, q.Failing())
		}
	})
}

func TestParkedAndScheduledKeysWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var served atomic.Int64
		q := NewQueue(Options{}, func(context.Context, string) (bool, error) {
			served.Add(1)
			return false, nil
		})
		inBackground(t, q.Run)
		expectAfter := func(span time.Duration, want int64) {
			t.Helper()
			time.Sleep(span)
			synctest.Wait()
			if got := served.Load(); got != want {
				t.Fatalf("%d keys were served, want %d", got, want)
			}
		}
		q.Park("parked")
		q.AddAfter("scheduled", time.Second)
		q.AddAfter("scheduled", time.Minute)
		expectAfter(time.Minute-time.Second, 0)
		expectAfter(time.Second, 1)
		q.Unpark()
		expectAfter(0, 2)
		q.Unpark()
		expectAfter(time.Hour, 2)
	})
}

func TestOutageCostsTheSameForManyKeysAsForOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var tries atomic.Int64
		var reported atomic.Bool
		q := NewQueue(Options{OnFailing: func(err error) { reported.Store(err != nil) }}, func(context.Context, int) (bool, error) {
			tries.Add(1)
			return false, apierrors.NewServiceUnavailable("away")
		})
		inBackground(t, q.Run)
		for key := range 1000 {
			q.Add(key)
		}
		time.Sleep(StallTime)
		if reported.Load() {
			t.Error("it is reported before a probe could tell")
		}
		time.Sleep(time.Minute - StallTime)
		if !reported.Load() {
			t.Error("it is never reported")
		}
		if n := tries.Load(); n < 10 || n > 2*int64(time.Minute/LastRetry)+10 {
			t.Errorf("%d requests in a minute", n)
		}
	})
}

func TestIsOutageKnowsTheClientsOwnErrors(t *testing.T) {
	server := apitest.New(t, apitest.Options{})
	client, err := kube.NewClient(server.Config(), slog.New(slog.DiscardHandler))
	if err != nil {
		t.Fatal(err)
	}
	defer client.Close()
	want := func(what string, outage bool) {
		t.Helper()
		if _, err := client.Instances().Get(t.Context(), api.Key{Namespace: "default", Name: "none"}); err == nil || IsOutage(err) != outage {
			t.Errorf("%s gave %v; want an outage to be %v", what, err, outage)
		}
	}
	for code, outage := range map[int]bool{401: true, 403: false, 404: false, 409: false, 429: true, 500: false, 503: true, 504: true} {
		undo := server.Fail(apitest.Match{}, code)
		want(http.StatusText(code), outage)
		undo()
	}
	server.Down()
	want("a broken connection", true)
	want("a refused connection", true)
}
