package fanout

import (
	"context"
	"errors"
	"io"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"github.com/petiole/petiole/internal/base/async"
	"github.com/petiole/petiole/internal/discovery/details"
	"github.com/petiole/petiole/pkg/discovery"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func parseDetails(_ *details.Reader, request discovery.Request) string { return request.Details }

func TestOneMemberHarmsOnlyItself(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		hub := New(parseDetails, func(ctx context.Context, session *Session[string]) error {
			members := map[*Member[string]]*Member[string]{}
			for {
				select {
				case <-ctx.Done():
					return nil
				case <-session.Changed():
				}
				joined, _ := Track(session, members, func(member *Member[string]) *Member[string] { return member })
				for _, member := range joined {
					member.Guard(func() {
						if member.Query == "bad" {
							panic("boom")
						}
						for i := range 100 {
							member.Send(discovery.Result{Misses: []string{strconv.Itoa(i)}})
						}
					})
				}
			}
		})
		ctx, cancel := context.WithCancel(t.Context())
		slow, ended := make(chan string), make(chan error)
		go func() {
			ended <- hub.Discover(ctx, discovery.Request{Details: "slow"}, func(r discovery.Result) { slow <- r.Misses[0] })
		}()
		synctest.Wait()
		if err := hub.Discover(ctx, discovery.Request{Details: "bad"}, nil); async.Panicked(err) == nil {
			t.Errorf("got %v", err)
		}
		if first := <-slow; first != "99" && <-slow != "99" {
			t.Error("a slow receiver did not get the latest result next")
		}
		cancel()
		if err := <-ended; err != nil {
			t.Errorf("got %v", err)
		}
	})
}

func TestPaceBoundsFlapping(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		hub := New(parseDetails, func(_ context.Context, session *Session[string]) error {
			for range 2 { // A rest restores the burst.
				start := time.Now()
				for range paceBurst + 50 {
					session.Pace()
				}
				if took := time.Since(start); took.Round(time.Millisecond) != time.Second {
					t.Errorf("took %v", took)
				}
				time.Sleep(time.Hour)
			}
			return io.EOF
		})
		if err := hub.Discover(t.Context(), discovery.Request{}, nil); !errors.Is(err, io.EOF) {
			t.Errorf("got %v", err)
		}
	})
}

func TestHintsAreBounded(t *testing.T) {
	hints := NewHints[int]()
	for i := range 10 * maxHints {
		hints.Add(i % 2)
	}
	if keys, lost := hints.Take(); len(keys) != 2 || lost {
		t.Errorf("got %d keys, lost %v", len(keys), lost)
	}
	for i := range 10 * maxHints {
		hints.Add(i)
	}
	if keys, lost := hints.Take(); len(keys) != 0 || !lost {
		t.Errorf("got %d keys, lost %v", len(keys), lost)
	}
}
