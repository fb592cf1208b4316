package kube

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"time"
	"weak"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/petiole/petiole/internal/testkit/apitest"
	"github.com/petiole/petiole/pkg/api"
)

const undecodable = `{"metadata":{"namespace":"plant","name":"bad"},"spec":{"capacity":"many"}}`

func TestWatchStartsFromAConsistentList(t *testing.T) {
	simulate(t, apitest.Options{}, func(f *fixture) {
		f.put("a", 1)
		events := f.watch()
		f.put("b", 1)
		f.put("a", 2)
		f.server.Delete(apitest.Configurations, key("b"))
		f.within(0, "in step", f.inStep(events))
		equal(f, "events", story(events), "Restarted Applied:b Applied:a Deleted:b")
		equal(f, "first capacity", *events.all()[0].Snapshot[0].Object.Spec.Capacity, 1)
		equal(f, "later capacity", *events.all()[2].Item.Object.Spec.Capacity, 2)
		f.server.Down()
		f.server.Up()
		f.pass(time.Second)
		lists := f.server.Requests(apitest.Match{Verb: "list"})
		equal(f, "lists", len(lists), 2)
		for _, list := range lists {
			equal(f, "asks for a version", list.Query.Has("resourceVersion"), false)
		}
	})
}

func TestACachedWatchListsConsistentlyOnceItIsToldToListAgain(t *testing.T) {
	simulate(t, apitest.Options{}, func(f *fixture) {
		f.start(func(ctx context.Context) {
			f.client.Instances().Cached().Watch(ctx, Selector{}, func(Event[api.Instance]) {})
		})
		for i, step := range []struct {
			disturb func()
			version string
		}{
			{func() {}, "0"},
			{func() { f.server.SendLine(apitest.Instances, "nonsense") }, "0"},
			{func() { f.client.watches.restartOlderThan(time.Now()) }, ""},
			{func() { f.server.SendLine(apitest.Instances, "nonsense") }, ""},
		} {
			step.disturb()
			f.pass(2 * retryMax)
			lists := f.server.Requests(apitest.Match{Verb: "list"})
			equal(f, "lists", len(lists), i+1)
			equal(f, "the version asked for", lists[i].Query.Get("resourceVersion"), step.version)
		}
	})
}

func TestCachedLeavesTheResourceThatItCameFromConsistent(t *testing.T) {
	simulate(t, apitest.Options{}, func(f *fixture) {
		instances := f.client.Instances()
		for _, resource := range []Resource[api.Instance]{instances.Cached(), instances} {
			if _, err := resource.List(f.Context(), Selector{}); err != nil {
				f.Fatal(err)
			}
		}
		lists := f.server.Requests(apitest.Match{Verb: "list"})
		equal(f, "the cached list's version", lists[0].Query.Get("resourceVersion"), "0")
		equal(f, "the other asks for a version", lists[1].Query.Has("resourceVersion"), false)
	})
}

func TestWatchFollowsItsSelector(t *testing.T) {
	simulate(t, apitest.Options{}, func(f *fixture) {
		events := &journal[Event[api.Configuration]]{}
		f.start(func(ctx context.Context) {
			f.client.Configurations().Watch(ctx, Selector{Namespace: "plant", Labels: "seen=yes"}, events.add)
		})
		f.pass(0)
		for _, step := range [][2]string{{"plant", "no"}, {"plant", "yes"}, {"other", "yes"}, {"plant", "no"}} {
			object := configuration("a", 1)
			object.Namespace, object.Labels = step[0], map[string]string{"seen": step[1]}
			apitest.Put(f.server, apitest.Configurations, object)
		}
		f.pass(0)
		equal(f, "events", story(events), "Restarted Applied:a Deleted:a")
	})
}

func TestEndedWatchesResumeAndLoseNothing(t *testing.T) {
	onBothProtocols(t, func(f *fixture) {
		events := f.watch()
		for i := range 20 {
			f.pass(2 * time.Second)
			f.server.EndWatches("")
			f.put("a", i)
		}
		f.pass(21 * time.Minute) // The server's timeout ends some more.
		equal(f, "events", story(events), "Restarted"+strings.Repeat(" Applied:a", 20))
		equal(f, "open watches", f.server.Watches(""), 1)
		equal(f, "log lines", len(f.log.all()), 0)
	})
}

func TestAWatchResumesFromTheLastBookmark(t *testing.T) {
	simulate(t, apitest.Options{}, func(f *fixture) {
		events := f.watch()
		f.server.SendLine(apitest.Configurations, `{"type":"BOOKMARK","object":{"metadata":{"resourceVersion":"77"}}}`)
		f.pass(2 * time.Second)
		equal(f, "events", story(events), "Restarted")
		f.server.EndWatches("")
		f.pass(0)
		equal(f, "the version resumed from", f.server.Requests(apitest.Match{Verb: "watch"})[1].Query.Get("resourceVersion"), "77")
	})
}

func TestAWatchThatEndsAtOnceWithoutEventsIsNotResumed(t *testing.T) {
	simulate(t, apitest.Options{}, func(f *fixture) {
		events := f.watch()
		f.server.EndWatches("")
		f.pass(time.Second)
		equal(f, "events", story(events), "Restarted Restarted")
		equal(f, "log lines", len(f.log.all()), 0)
	})
}

func TestCompactionIsNoFailure(t *testing.T) {
	simulate(t, apitest.Options{}, func(f *fixture) {
		events := f.watch()
		f.pass(time.Minute)
		f.server.Intercept(apitest.Match{Verb: "watch"}, func(w http.ResponseWriter, r *http.Request, next http.Handler) {
			f.put("missed", 1)
			f.server.Compact()
			next.ServeHTTP(w, r)
		})
		f.server.EndWatches("")
		f.pass(time.Second)
		f.within(0, "in step", f.inStep(events))
		equal(f, "events", story(events), "Restarted Restarted")
		equal(f, "log lines", len(f.log.all()), 0)
	})
}

func TestNonsenseInAStreamLeadsToAFreshList(t *testing.T) {
	for _, line := range []string{
		`{"type":"ADDED","object":null}`, `{"type":"DELETED"}`, `{"type":"ADDED","object":{"metadata":{"name":"x"}}}`,
		`{"type":"BOOKMARK","object":{}}`, `{"type":"WHAT","object":{}}`, `null`, `<html>`,
		`{"type":"ERROR","object":null}`, `{"type":"ERROR","object":{"kind":"Status","code":500}}`,
		`{"type":"ERROR","object":{"kind":"Status","code":429}}`,
	} {
		t.Run(line, func(t *testing.T) {
			simulate(t, apitest.Options{}, func(f *fixture) {
				events := f.watch()
				f.put("before", 1)
				f.server.SendLine(apitest.Configurations, line)
				f.put("after", 1)
				f.within(time.Second, "in step", f.inStep(events))
				equal(f, "events", story(events), "Restarted Applied:before Restarted")
				equal(f, "open watches", f.server.Watches(""), 1)
			})
		})
	}
}

func TestWatchesThatEndAtOnceDoNotSpin(t *testing.T) {
	for _, body := range []string{"", `{"type":"BOOKMARK","object":{"metadata":{"resourceVersion":"1"}}}`, "{"} {
		simulate(t, apitest.Options{}, func(f *fixture) {
			f.server.Intercept(apitest.Match{Verb: "watch"}, func(w http.ResponseWriter, _ *http.Request, _ http.Handler) {
				fmt.Fprint(w, body)
			})
			f.watch()
			f.pass(time.Minute)
			if requests := f.server.Count(apitest.Match{}); requests > 125 {
				f.Errorf("%d requests in a minute, with the body %q", requests, body)
			}
			if lines := f.log.all(); len(lines) > 3 {
				f.Errorf("%d log lines with the body %q", len(lines), body)
			}
		})
	}
}

func TestAnUndecodableObjectStallsNothing(t *testing.T) {
	simulate(t, apitest.Options{}, func(f *fixture) {
		f.server.PutJSON(apitest.Configurations, undecodable)
		f.put("good", 1)
		events := f.watch()
		f.server.PutJSON(apitest.Configurations, strings.Replace(undecodable, "many", "more", 1))
		f.server.Delete(apitest.Configurations, key("bad"))
		f.put("good", 2)
		f.pass(0)
		equal(f, "events", story(events), "Restarted Applied:bad Deleted:bad Applied:good")
		all := events.all()
		for _, item := range []Item[api.Configuration]{all[0].Snapshot[0], all[1].Item, all[2].Item} {
			mentions(f, item.Err, "capacity")
			if item.Object != nil || item.Meta.Name != "bad" || item.Meta.UID == "" || item.Meta.CreationTimestamp.IsZero() {
				f.Errorf("got %+v, want metadata alone", item)
			}
		}
		f.must(all[0].Snapshot[1].Err)
	})
}

func TestAPanicInDeliverIsMadeGood(t *testing.T) {
	simulate(t, apitest.Options{}, func(f *fixture) {
		var broken atomic.Bool
		events := &journal[Event[api.Configuration]]{}
		f.start(func(ctx context.Context) {
			f.client.Configurations().Watch(ctx, Selector{}, func(event Event[api.Configuration]) {
				if broken.Load() && event.Item.Meta.Name != "good" {
					panic("boom")
				}
				events.add(event)
			})
		})
		f.pass(0)
		broken.Store(true)
		f.put("poison", 1)
		f.put("good", 1)
		f.pass(0)
		equal(f, "events", story(events), "Restarted Applied:good")
		f.pass(5 * time.Minute)
		mentions(f, f.client.WatchErrors()["configurations"], "boom")
		equal(f, "log lines", len(f.log.all()), 1)
		broken.Store(false)
		f.within(36*time.Second, "in step", f.inStep(events))
	})
}

func TestWatchErrorsChangeOnlyWithTheirKind(t *testing.T) {
	simulate(t, apitest.Options{}, func(f *fixture) {
		seen := &journal[error]{}
		f.client.OnWatchChange(func() { seen.add(f.client.WatchErrors()["configurations"]) })
		// Lists succeed all the while, which must not pass for recovery.
		end := f.server.Fail(apitest.Match{Verb: "watch"}, http.StatusForbidden)
		events := f.watch()
		f.pass(time.Minute)
		end()
		f.within(10*time.Second, "in step", f.inStep(events))
		errs := seen.all()
		if len(errs) != 3 || !errors.Is(errs[0], ErrNotSynced) || classify(errs[1]) != failureForbidden || errs[2] != nil {
			f.Errorf("got %v, want not synced, forbidden and nil", errs)
		}
	})
}

func TestWatchReturnsAtOnce(t *testing.T) {
	for _, o := range append(outages(), outage{name: "well", begin: func(*apitest.Server) func() { return nil }}) {
		simulate(t, apitest.Options{}, func(f *fixture) {
			o.begin(f.server)
			stop := f.start(func(ctx context.Context) {
				f.client.Configurations().Watch(ctx, Selector{}, func(Event[api.Configuration]) {})
			})
			f.pass(7 * time.Second)
			began := time.Now()
			stop()
			equal(f, o.name+": time to stop", time.Since(began), 0)
			equal(f, o.name+": errors left", len(f.client.WatchErrors()), 0)
		})
	}
}

func TestWatchKeepsNoObjects(t *testing.T) {
	simulate(t, apitest.Options{}, func(f *fixture) {
		object := configuration("a", 1)
		object.ManagedFields = []metav1.ManagedFieldsEntry{{Manager: "kubectl", Operation: metav1.ManagedFieldsOperationUpdate}}
		apitest.Put(f.server, apitest.Configurations, object)
		delivered := &journal[weak.Pointer[api.Configuration]]{}
		f.start(func(ctx context.Context) {
			f.client.Configurations().Watch(ctx, Selector{}, func(event Event[api.Configuration]) {
				item := append(event.Snapshot, event.Item)[0]
				equal(f, "managed fields", len(item.Meta.ManagedFields)+len(item.Object.ManagedFields), 0)
				delivered.add(weak.Make(item.Object))
			})
		})
		f.pass(0)
		f.put("a", 2)
		f.pass(0)
		runtime.GC()
		equal(f, "objects delivered", len(delivered.all()), 2)
		for i, pointer := range delivered.all() {
			equal(f, fmt.Sprint("object ", i, " is kept"), pointer.Value() != nil, false)
		}
	})
}
