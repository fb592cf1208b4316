package kube

import (
	"context"
	"net/http"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/petiole/petiole/internal/testkit/apitest"
	"github.com/petiole/petiole/pkg/api"
)

func statuses(changes *journal[Availability]) string {
	var words []string
	for _, change := range changes.all() {
		words = append(words, string(change.Status))
	}
	return strings.Join(words, " ")
}

func (f *fixture) untilNextProbe() {
	before := f.server.Count(apitest.Match{Verb: "list"})
	f.within(35*time.Second, "a probe", func() bool { return f.server.Count(apitest.Match{Verb: "list"}) > before })
}

func TestFailuresWithinTheGraceChangeNothing(t *testing.T) {
	simulate(t, apitest.Options{}, func(f *fixture) {
		changes := f.probe(ProbeOptions{})
		for range 3 {
			end := f.server.Fail(apitest.Match{}, http.StatusInternalServerError)
			f.untilNextProbe()
			f.pass(9 * time.Second)
			end()
			f.pass(10 * time.Second)
		}
		equal(f, "changes", statuses(changes), "True")
	})
}

func TestOneLongFailureIsABlip(t *testing.T) {
	simulate(t, apitest.Options{}, func(f *fixture) {
		end := f.server.Intercept(apitest.Match{}, func(_ http.ResponseWriter, r *http.Request, _ http.Handler) { <-r.Context().Done() })
		changes := f.probe(ProbeOptions{Grace: time.Nanosecond})
		end()
		f.pass(9 * time.Second)
		equal(f, "changes before any answer", statuses(changes), "")
		f.pass(time.Minute)
		equal(f, "changes", statuses(changes), "True")
	})
}

func TestAnOutageKeepsItsStartAndFirstCause(t *testing.T) {
	simulate(t, apitest.Options{}, func(f *fixture) {
		start := time.Now()
		f.server.Down()
		changes := f.probe(ProbeOptions{})
		f.pass(time.Minute)
		end := f.server.Fail(apitest.Match{}, http.StatusForbidden)
		f.server.Up()
		f.pass(time.Minute)
		end()
		f.pass(retryMax)
		equal(f, "changes", statuses(changes), "False False True")
		all := changes.all()
		equal(f, "since", all[1].Since, start)
		equal(f, "the cause moves on", strings.Contains(all[1].Cause, "forbidden"), true)
		ended := all[2].Ended
		if !ended.Start.Time.Equal(start) || ended.Cause != all[0].Cause || ended.Duration.Duration < 2*time.Minute || ended.Duration.Duration > 2*time.Minute+retryMax {
			f.Errorf("got %+v", ended)
		}
	})
}

func TestAnOutageFromBeforeARestart(t *testing.T) {
	t.Run("goes on", func(t *testing.T) {
		simulate(t, apitest.Options{}, func(f *fixture) {
			start := time.Now().Add(-time.Hour)
			f.server.Down()
			changes := f.probe(ProbeOptions{OutageStart: start, OutageCause: "earlier"})
			f.pass(9 * time.Second)
			equal(f, "changes within this process's grace", statuses(changes), "")
			f.pass(time.Minute)
			equal(f, "since", changes.last().Since, start)
			f.server.Up()
			f.pass(retryMax)
			equal(f, "cause", changes.last().Ended.Cause, "earlier")
		})
	})
	for ago, want := range map[time.Duration]time.Duration{time.Hour: time.Hour, -time.Hour: 0} {
		simulate(t, apitest.Options{}, func(f *fixture) {
			changes := f.probe(ProbeOptions{OutageStart: time.Now().Add(-ago)})
			equal(f, "changes", statuses(changes), "True")
			equal(f, "duration", changes.last().Ended.Duration.Duration, want)
		})
	}
}

func TestAFailedRequestBringsTheProbeForward(t *testing.T) {
	simulate(t, apitest.Options{}, func(f *fixture) {
		f.probe(ProbeOptions{Interval: time.Hour})
		f.server.Fail(apitest.Match{Verb: "get"}, http.StatusBadGateway)
		for range 120 {
			f.pass(500 * time.Millisecond)
			_, err := f.client.Instances().Get(f.Context(), key("a"))
			equal(f, "failure", classify(err), failureServer)
		}
		if probes := f.server.Count(apitest.Match{Verb: "list"}); probes < 10 || probes > 13 {
			f.Errorf("%d probes in a minute, want one every 5 s", probes)
		}
	})
}

// A fleet that listed again, and past the server's cache, would keep the overload going.
func TestAWatchThatSyncedDuringAnOverloadDoesNotListAgain(t *testing.T) {
	simulate(t, apitest.Options{}, func(f *fixture) {
		probes := apitest.Match{Resource: apitest.Configurations}
		f.server.Down()
		changes := f.probe(ProbeOptions{})
		events := &journal[Event[api.Instance]]{}
		f.start(func(ctx context.Context) { f.client.Instances().Cached().Watch(ctx, Selector{}, events.add) })
		f.pass(30 * time.Second)

		end := f.server.Fail(probes, http.StatusTooManyRequests)
		f.server.Up()
		f.pass(20 * time.Second)
		equal(f, "the watch while probes are turned away", story(events), "Restarted")
		end()
		end = f.server.Intercept(probes, func(_ http.ResponseWriter, r *http.Request, _ http.Handler) { <-r.Context().Done() })
		f.pass(40 * time.Second)
		end()
		f.within(20*time.Second, "available", func() bool { return changes.last().Status == metav1.ConditionTrue })
		f.pass(time.Minute)
		equal(f, "the watch afterwards", story(events), "Restarted")
	})
}

func TestALongCauseIsCut(t *testing.T) {
	simulate(t, apitest.Options{}, func(f *fixture) {
		f.answer(http.StatusInternalServerError, `{"kind":"Status","status":"Failure","message":"`+strings.Repeat("語", 20_000)+`"}`)
		changes := f.probe(ProbeOptions{})
		f.pass(20 * time.Second)
		if cause := changes.last().Cause; len(cause) > api.MaxMessageBytes || len(cause) < api.MaxMessageBytes-3 || !utf8.ValidString(cause) {
			f.Errorf("got a cause of %d bytes", len(cause))
		}
	})
}

func TestProbeOutlivesAPanicInOnChange(t *testing.T) {
	simulate(t, apitest.Options{}, func(f *fixture) {
		changes := &journal[Availability]{}
		probe, err := NewProbe(f.client, ProbeOptions{OnChange: func(a Availability) { changes.add(a); panic("boom") }})
		f.must(err)
		f.start(probe.Run)
		f.pass(0)
		f.server.Down()
		f.within(time.Minute, "unavailable", func() bool { return changes.last().Status == metav1.ConditionFalse })
	})
}
