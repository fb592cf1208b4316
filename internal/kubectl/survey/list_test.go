package survey

import (
	"context"
	"log/slog"
	"net/http"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"github.com/petiole/petiole/internal/base/async"
	"github.com/petiole/petiole/internal/kubectl/diagnose"
	"github.com/petiole/petiole/internal/testkit/apitest"
	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/kube"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func putConfiguration(server *apitest.Server, name, capacity string) {
	server.PutJSON(apitest.Configurations, `{"metadata":{"namespace":"home","name":"`+name+`"},"spec":{"capacity":`+capacity+`}}`)
}

// follow returns a check of whether the Configurations have a gap, once all has settled.
func follow(t *testing.T, server *apitest.Server) (expectGap func(when string, want bool)) {
	client, err := kube.NewClient(server.Config(), slog.New(slog.DiscardHandler))
	if err != nil {
		t.Fatal(err)
	}
	var mu sync.Mutex
	var gaps map[diagnose.Source]diagnose.Gap
	var running sync.WaitGroup
	ctx, cancel := context.WithCancel(context.Background())
	t.Cleanup(func() { cancel(); running.Wait(); client.Close() })
	running.Go(func() {
		err := OfDevices(client, "home", false).Follow(ctx, func(cluster *diagnose.Cluster) error {
			mu.Lock()
			defer mu.Unlock()
			gaps = cluster.Gaps
			return nil
		})
		if ctx.Err() == nil {
			t.Errorf("it ended: %v", err)
		}
	})
	return func(when string, want bool) {
		t.Helper()
		time.Sleep(10 * time.Second) // On the simulated clock.
		mu.Lock()
		defer mu.Unlock()
		if _, got := gaps[diagnose.Configurations]; got != want {
			t.Errorf("%s: the gaps are %+v", when, gaps)
		}
	}
}

func TestAGapLastsAsLongAsItsCause(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const undecodable = `"many"`
		server := apitest.New(t, apitest.Options{InMemory: true})
		putConfiguration(server, "good", "1")
		putConfiguration(server, "a", undecodable)
		expectGap := follow(t, server)
		expectGap("at the start", true)
		putConfiguration(server, "b", undecodable)
		putConfiguration(server, "a", "1")
		expectGap("with one of two fixed", true)
		server.Delete(apitest.Configurations, api.Key{Namespace: "home", Name: "b"})
		expectGap("with the other deleted", false)

		putConfiguration(server, "a", undecodable)
		expectGap("after a bad edit", true)
		allow := server.Fail(apitest.Match{Resource: apitest.Configurations}, http.StatusForbidden)
		server.EndWatches(apitest.Configurations)
		putConfiguration(server, "a", "1")
		expectGap("without the right", true)
		allow()
		expectGap("after a new snapshot", false)
	})
}

func TestAPanicWhileFollowingIsAnError(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client, err := kube.NewClient(apitest.New(t, apitest.Options{InMemory: true}).Config(), slog.New(slog.DiscardHandler))
		if err != nil {
			t.Fatal(err)
		}
		defer client.Close()
		calls := 0
		err = OfDevices(client, "home", false).Follow(t.Context(), func(*diagnose.Cluster) error {
			calls++
			if calls > 1 { // The first call is on the caller's goroutine.
				panic("a bug")
			}
			return nil
		})
		if async.Panicked(err) == nil {
			t.Errorf("it ended with %v", err)
		}
	})
}
