package kube

import (
	"context"
	"net/http"
	"testing"
	"time"

	"github.com/petiole/petiole/internal/testkit/apitest"
)

// sendAway refuses matching requests with a Retry-After, and notes when they came.
func (f *fixture) sendAway(match apitest.Match, code int, retryAfter string) (times *journal[time.Time], undo func()) {
	times = &journal[time.Time]{}
	return times, f.server.Intercept(match, func(w http.ResponseWriter, _ *http.Request, _ http.Handler) {
		times.add(time.Now())
		w.Header().Set("Retry-After", retryAfter)
		w.WriteHeader(code)
	})
}

func (f *fixture) timeGet(ctx context.Context) time.Duration {
	began := time.Now()
	if _, err := f.client.Instances().Get(ctx, key("a")); err == nil || IsUnanswered(err) {
		f.Errorf("got %v, want the server's refusal", err)
	}
	return time.Since(began)
}

func TestRetryAfterDelaysTheNextCall(t *testing.T) {
	for _, c := range []struct {
		code       int
		retryAfter string
		want       time.Duration
	}{
		{http.StatusTooManyRequests, "3", 3 * time.Second},
		{http.StatusServiceUnavailable, "2", 2 * time.Second},
		{http.StatusServiceUnavailable, "Sat, 01 Jan 2000 00:00:04 GMT", 4 * time.Second}, // The simulated clock starts at midnight.
		{http.StatusTooManyRequests, "3600", retryMax},
		{http.StatusTooManyRequests, "99999999999999999999", retryMax},
		{http.StatusTooManyRequests, "-1", 0},
		{http.StatusTooManyRequests, "soon", 0},
		{http.StatusForbidden, "3", 0},
	} {
		simulate(t, apitest.Options{}, func(f *fixture) {
			f.sendAway(apitest.Match{}, c.code, c.retryAfter)
			equal(f, "the first call", f.timeGet(f.Context()), 0)
			equal(f, "the call after "+c.retryAfter, f.timeGet(f.Context()), c.want)
		})
	}
}

func TestRetryAfterSparesOtherKindsAndUrgentCalls(t *testing.T) {
	simulate(t, apitest.Options{}, func(f *fixture) {
		f.sendAway(apitest.Match{Resource: apitest.Instances}, http.StatusTooManyRequests, "5")
		f.timeGet(f.Context())
		began := time.Now()
		_, err := f.client.Configurations().List(f.Context(), Selector{})
		f.must(err)
		equal(f, "another kind", time.Since(began), 0)
		urgent, cancel := context.WithTimeout(f.Context(), 3*time.Second)
		defer cancel()
		equal(f, "a call with 3 s left", f.timeGet(urgent), 1500*time.Millisecond)
	})
}

func TestWatchesHonourRetryAfterAndRecoverInTime(t *testing.T) {
	for verb, lists := range map[string]int{"list": 7, "watch": 1} {
		simulate(t, apitest.Options{}, func(f *fixture) {
			times, undo := f.sendAway(apitest.Match{Verb: verb}, http.StatusTooManyRequests, "60")
			events := f.watch()
			f.pass(31 * time.Second)
			equal(f, verb+" tries, 5 s apart", len(times.all()), 7)
			equal(f, "lists", f.server.Count(apitest.Match{Verb: "list"}), lists)
			undo()
			f.changeEverything(0)
			f.within(10*time.Second, "in step", f.inStep(events))
		})
	}
}

func TestAWatchThatIsTurnedAwayListsOnceAMinute(t *testing.T) {
	simulate(t, apitest.Options{}, func(f *fixture) {
		f.server.Fail(apitest.Match{Verb: "watch"}, http.StatusTooManyRequests)
		f.watch()
		f.pass(150 * time.Second)
		equal(f, "lists", f.server.Count(apitest.Match{Verb: "list"}), 3)
	})
}

func TestAWatchHonoursTheDelayInAnErrorEvent(t *testing.T) {
	simulate(t, apitest.Options{}, func(f *fixture) {
		events := f.watch()
		f.server.SendLine(apitest.Configurations, `{"type":"ERROR","object":{"code":429,"details":{"retryAfterSeconds":3}}}`)
		f.pass(2900 * time.Millisecond)
		equal(f, "before the delay's end", story(events), "Restarted")
		f.pass(200 * time.Millisecond)
		equal(f, "after it", story(events), "Restarted Restarted")
	})
}

func FuzzRetryAfterIsBounded(f *testing.F) {
	f.Add("3")
	f.Add("Fri, 31 Dec 9999 23:59:59 GMT")
	f.Fuzz(func(t *testing.T, header string) {
		if delay := parseRetryAfter(header); delay < 0 || delay > retryMax {
			t.Errorf("%q gives %s", header, delay)
		}
	})
}
