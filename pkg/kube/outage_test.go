package kube

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/petiole/petiole/internal/testkit/apitest"
	"github.com/petiole/petiole/pkg/api"
)

type outage struct {
	name  string
	begin func(*apitest.Server) (end func())
	cause string
	limit time.Duration
}

func outages() []outage {
	status := func(code int) func(*apitest.Server) func() {
		return func(s *apitest.Server) func() {
			defer s.EndWatches("")
			return s.Fail(apitest.Match{}, code)
		}
	}
	return []outage{
		{"refused", func(s *apitest.Server) func() { s.Down(); return s.Up }, "no answer from the API server", 10 * time.Second},
		{"black hole", func(s *apitest.Server) func() { s.BlackHole(); return s.Up }, "no answer from the API server", 20 * time.Second},
		{"401", status(http.StatusUnauthorized), "credentials", 10 * time.Second},
		{"403", status(http.StatusForbidden), "RBAC", 10 * time.Second},
		{"429", status(http.StatusTooManyRequests), "overloaded", 10 * time.Second},
		{"503", status(http.StatusServiceUnavailable), "failing", 10 * time.Second},
		{"no CRD", func(s *apitest.Server) func() { return s.RemoveCRD(apitest.Configurations) }, "the CRD configurations.akri.sh is not installed", 10 * time.Second},
	}
}

func (f *fixture) changeEverything(round int) {
	f.put(fmt.Sprint("created-", round), 1)
	f.put("edited", 2+round)
	f.server.Delete(apitest.Configurations, key(fmt.Sprint("created-", round-1)))
	f.server.Delete(apitest.Configurations, key("recreated"))
	f.put("recreated", 1)
	f.server.Compact()
}

func TestOutagesAreToldOnceAndMadeGoodInTime(t *testing.T) {
	for _, o := range outages() {
		t.Run(o.name, func(t *testing.T) {
			onBothProtocols(t, func(f *fixture) {
				// The first round is an outage at start, the second a later one.
				end := o.begin(f.server)
				events, changes := f.watch(), f.probe(ProbeOptions{})
				for round := range 2 {
					delivered, requests := len(events.all()), f.server.Count(apitest.Match{})
					f.pass(80 * time.Second)
					mentions(f, f.client.WatchErrors()["configurations"], o.cause)
					equal(f, "status", changes.last().Status, metav1.ConditionFalse)
					mentions(f, errors.New(changes.last().Cause), o.cause)
					if round == 0 {
						equal(f, "events without a list", len(events.all()), delivered)
					}
					if tries := f.server.Count(apitest.Match{}) - requests; tries > 75 {
						f.Errorf("%d requests in 80 s", tries)
					}
					f.changeEverything(round)
					recovered := f.client.Recovered()
					end()
					f.within(o.limit, "in step and available", func() bool {
						return f.inStep(events)() && changes.last().Ended != nil && isClosed(recovered)
					})
					equal(f, "lines on the watch", f.logged("out of step"), round+1)
					equal(f, "lines on the outage", f.logged("unavailable"), round+1)
					f.pass(10 * time.Second)
					end = o.begin(f.server)
				}
			})
		})
	}
}

func isClosed(signal <-chan struct{}) bool {
	select {
	case <-signal:
		return true
	default:
		return false
	}
}

// The watch must manage without a probe: the controller has none.
func TestOnlyTheOldConnectionsAreDead(t *testing.T) {
	for limit, options := range map[time.Duration]apitest.Options{20 * time.Second: {}, 60 * time.Second: {HTTP1: true}} {
		simulate(t, options, func(f *fixture) {
			events := f.watch()
			for round := range 8 {
				f.fillPool()
				f.pass(time.Duration(6+5*round) * time.Second)
				f.server.BlackHole()
				f.server.Up()
				f.changeEverything(round)
				f.within(limit, "in step", f.inStep(events))
			}
		})
	}
}

// fillPool leaves several idle connections behind, over HTTP/1.1.
func (f *fixture) fillPool() {
	defer f.server.Intercept(apitest.Match{Verb: "get"}, func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		time.Sleep(time.Second)
		next.ServeHTTP(w, r)
	})()
	for range 6 {
		f.start(func(ctx context.Context) { _, _ = f.client.Instances().Get(ctx, key("any")) })
	}
	f.pass(2 * time.Second)
}

func TestStorageIsRestored(t *testing.T) {
	catchUp := func(f *fixture) {
		for i := range 20 {
			f.put(fmt.Sprint("later-", i), 1)
		}
	}
	storageDown := func(f *fixture) func() { return f.server.Fail(apitest.Match{}, http.StatusInternalServerError) }
	cases := map[string]struct {
		restore func(f *fixture, restore func())
		limit   time.Duration
	}{
		"unnoticed but for the version": {func(_ *fixture, restore func()) { restore() }, 35 * time.Second},
		"unnoticed, and caught up": {func(f *fixture, restore func()) {
			restore()
			for i := range 20 {
				f.server.PutJSON("leases", fmt.Sprintf(`{"metadata":{"name":"l%d"}}`, i))
			}
		}, 38 * time.Second},
		"with a restart, caught up": {func(f *fixture, restore func()) {
			f.server.Down()
			restore()
			catchUp(f)
			f.server.Up()
		}, 10 * time.Second},
		"under an open watch, caught up": {func(f *fixture, restore func()) {
			end := storageDown(f)
			f.pass(40 * time.Second)
			restore()
			catchUp(f)
			end()
		}, 10 * time.Second},
	}
	for name, c := range cases {
		t.Run(name, func(t *testing.T) {
			onBothProtocols(t, func(f *fixture) {
				f.put("kept", 1)
				restore := f.server.Backup()
				events := f.watch()
				f.probe(ProbeOptions{})
				for i := range 10 {
					f.put(fmt.Sprint("lost-", i), 1)
				}
				f.within(0, "in step", f.inStep(events))
				c.restore(f, restore)
				f.within(c.limit, "in step with the backup", f.inStep(events))
				f.pass(time.Minute)
				f.put("kept", 2)
				f.pass(5 * time.Minute)
				equal(f, "the last event", events.last().Kind, Applied)
			})
		})
	}
}

// The version has caught up by the end, and the last change is a new one, so only the failures can tell.
func TestOne429DoesNotHideARestoreForLong(t *testing.T) {
	simulate(t, apitest.Options{}, func(f *fixture) {
		lists := apitest.Match{Verb: "list"}
		f.put("kept", 1)
		restore := f.server.Backup()
		f.put("lost", 1)
		events := f.watch()
		f.probe(ProbeOptions{})
		end := f.server.Fail(lists, http.StatusTooManyRequests)
		f.untilNextProbe()
		end()
		end = f.server.Intercept(lists, func(_ http.ResponseWriter, r *http.Request, _ http.Handler) { <-r.Context().Done() })
		f.pass(2 * time.Minute)
		restore()
		f.put("later", 1)
		f.put("last", 1)
		end()
		f.within(time.Minute, "in step with the backup", f.inStep(events))
	})
}

func TestChangesAreNotMistakenForARestore(t *testing.T) {
	simulate(t, apitest.Options{}, func(f *fixture) {
		f.put("a", 0)
		events := f.watch()
		// Each probe races with a change to the very object that it reads.
		undo := f.server.Intercept(apitest.Match{Verb: "list"}, func(w http.ResponseWriter, r *http.Request, next http.Handler) {
			f.put("a", f.server.Count(apitest.Match{}))
			next.ServeHTTP(w, r)
		})
		f.probe(ProbeOptions{})
		f.pass(70 * time.Second)
		undo()
		f.server.Delete(apitest.Configurations, key("a"))
		f.pass(70 * time.Second)
		equal(f, "events", story(events), "Restarted Applied:a Applied:a Applied:a Deleted:a")
	})
}

func TestIdleTraffic(t *testing.T) {
	simulate(t, apitest.Options{}, func(f *fixture) {
		f.put("a", 1)
		events := f.watch()
		f.start(func(ctx context.Context) {
			f.client.Instances().Watch(ctx, Selector{Labels: "seen"}, func(Event[api.Instance]) {})
		})
		f.start(func(ctx context.Context) {
			f.client.Nodes().Watch(ctx, Selector{Fields: "metadata.name=n"}, func(Event[Node]) {})
		})
		f.recorder()
		f.probe(ProbeOptions{})
		const minutes = 60
		all, lists := f.server.Count(apitest.Match{}), f.server.Count(apitest.Match{Verb: "list"})
		f.pass(minutes * time.Minute)
		all, lists = f.server.Count(apitest.Match{})-all, f.server.Count(apitest.Match{Verb: "list"})-lists
		f.Logf("%d requests in %d minutes, %d of them probes", all, minutes, lists)
		if all > 3*minutes || lists > 2*minutes || lists < minutes {
			f.Error("want at most 3 a minute, and 1 to 2 probes")
		}
		equal(f, "events", story(events), "Restarted")
		equal(f, "log lines", len(f.log.all()), 0)
	})
}

func TestRecoveredWaitsForWhatFailed(t *testing.T) {
	simulate(t, apitest.Options{}, func(f *fixture) {
		configurations, recovered := f.client.Configurations(), f.client.Recovered()
		f.put("a", 1)
		patch := func() error { return configurations.MergePatch(f.Context(), key("a"), []byte(`{}`), "") }
		end := f.server.Fail(apitest.Match{Verb: "patch"}, http.StatusInternalServerError)
		mentions(f, patch(), "injected")
		_, err := configurations.Get(f.Context(), key("a"))
		f.must(err)
		f.pass(time.Minute)
		equal(f, "recovered by a read", isClosed(recovered), false)
		end()
		f.must(patch())
		equal(f, "recovered by a patch", isClosed(recovered), true)

		// A second recovery at once is put off, but not lost.
		recovered, end = f.client.Recovered(), f.server.Fail(apitest.Match{}, http.StatusServiceUnavailable)
		mentions(f, patch(), "unable")
		end()
		f.must(patch())
		equal(f, "recovered again at once", isClosed(recovered), false)
		f.within(time.Second, "recovered again", func() bool { return isClosed(recovered) })
	})
}
