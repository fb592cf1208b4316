package kube

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/petiole/petiole/internal/testkit/apitest"
	"github.com/petiole/petiole/pkg/api"
)

func (f *fixture) recorder() *Recorder {
	recorder, err := NewRecorder(f.client, RecorderOptions{Component: "petiole-agent", Node: "node1"})
	if err != nil {
		f.Fatal(err)
	}
	f.start(recorder.Run)
	return recorder
}

func (f *fixture) events(reason string) []corev1.Event {
	return slices.DeleteFunc(apitest.List[corev1.Event](f.server, apitest.Events), func(e corev1.Event) bool { return e.Reason != reason })
}

func (f *fixture) event(reason string) corev1.Event {
	f.Helper()
	f.within(10*time.Second, "one Event for "+reason, func() bool { return len(f.events(reason)) == 1 })
	return f.events(reason)[0]
}

func notice(reason, message string) Notice {
	return Notice{About: Reference{Kind: api.KindConfiguration, Namespace: "plant", Name: "a", UID: "u"}, Reason: reason, Message: message}
}

func TestAnEventAboutANode(t *testing.T) {
	simulate(t, apitest.Options{}, func(f *fixture) {
		about := Reference{APIVersion: "v1", Kind: "Node", Name: "node1", UID: "u"}
		f.recorder().Record(Notice{About: about, Warning: true, Reason: "Lost", Message: strings.Repeat("é", 9000)})
		event := f.event("Lost")
		equal(f, "namespace", event.Namespace, "default")
		equal(f, "object", event.InvolvedObject, corev1.ObjectReference{APIVersion: "v1", Kind: "Node", Name: "node1", UID: "u"})
		equal(f, "source", event.Source, corev1.EventSource{Component: "petiole-agent", Host: "node1"})
		equal(f, "type", event.Type, corev1.EventTypeWarning)
		equal(f, "message", event.Message, strings.Repeat("é", 510)+"…")
	})
}

func TestEventsWaitOutAnOutage(t *testing.T) {
	all := outages()
	all[len(all)-1] = outage{name: "a proxy's 404", begin: func(s *apitest.Server) func() { return s.RemoveCRD(apitest.Events) }}
	for _, o := range all {
		t.Run(o.name, func(t *testing.T) {
			simulate(t, apitest.Options{}, func(f *fixture) {
				recorder, end, began := f.recorder(), o.begin(f.server), time.Now()
				for range 3 {
					recorder.Record(notice("Failed", "again"))
					f.pass(time.Minute)
				}
				end()
				f.pass(forbiddenPause)
				event := f.event("Failed")
				equal(f, "count", event.Count, 3)
				equal(f, "first", event.FirstTimestamp.Sub(began), 0)
				equal(f, "last", event.LastTimestamp.Sub(began), 2*time.Minute)
				equal(f, "log lines", len(f.log.all()), 1)
			})
		})
	}
}

func TestFlappingIsBoundedAndHidesNothing(t *testing.T) {
	for name, message := range map[string]func(int) string{
		"the same message": func(int) string { return "gone" },
		"ever new ones":    func(i int) string { return fmt.Sprint("gone ", i) },
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, apitest.Options{}, func(f *fixture) {
				recorder := f.recorder()
				for i := range 600 {
					recorder.Record(notice("DeviceLost", message(i)))
					f.pass(time.Second)
				}
				if writes := f.server.Count(apitest.Match{}); writes > topicBurst+10 {
					f.Errorf("%d writes in ten minutes", writes)
				}
				recorder.Record(notice("DiscoveryFailed", "news"))
				f.pass(eventGap)
				equal(f, "Events of a new kind", len(f.events("DiscoveryFailed")), 1)

				recorder.Record(notice("DeviceLost", "the last word"))
				f.pass(topicRefill)
				equal(f, "the latest message is shown", slices.ContainsFunc(f.events("DeviceLost"), func(e corev1.Event) bool {
					return strings.HasSuffix(e.Message, "the last word")
				}), true)
				f.pass(topicBurst * topicRefill)
				var total int32
				for _, event := range f.events("DeviceLost") {
					total += event.Count
				}
				equal(f, "total count", total, 601)
				equal(f, "verbs other than create and patch", f.server.Count(apitest.Match{})-
					f.server.Count(apitest.Match{Verb: "create"})-f.server.Count(apitest.Match{Verb: "patch"}), 0)
			})
		})
	}
}

func TestALostReplyOrAnExpiredEventDoesNoHarm(t *testing.T) {
	simulate(t, apitest.Options{}, func(f *fixture) {
		undo := f.server.Intercept(apitest.Match{}, func(w http.ResponseWriter, r *http.Request, next http.Handler) {
			next.ServeHTTP(httptest.NewRecorder(), r)
			w.WriteHeader(http.StatusBadGateway)
		})
		recorder := f.recorder()
		recorder.Record(notice("Failed", "again"))
		f.pass(0)
		undo()
		recorder.Record(notice("Failed", "again"))
		f.pass(time.Second)
		equal(f, "count", f.event("Failed").Count, 2)
		f.server.Delete(apitest.Events, key(f.event("Failed").Name))
		recorder.Record(notice("Failed", "again"))
		equal(f, "count after expiry", f.event("Failed").Count, 3)
	})
}

func TestARefusedEventHoldsUpNoOther(t *testing.T) {
	for code, retried := range map[int]bool{http.StatusNotFound: false, http.StatusUnprocessableEntity: false, http.StatusForbidden: true, http.StatusInternalServerError: true} {
		simulate(t, apitest.Options{}, func(f *fixture) {
			tries := &journal[int]{}
			f.server.Intercept(apitest.Match{}, func(w http.ResponseWriter, r *http.Request, next http.Handler) {
				if strings.Contains(r.URL.Path, "/closed/") {
					tries.add(code)
					w.WriteHeader(code)
					fmt.Fprint(w, `{"kind":"Status","status":"Failure"}`)
					return
				}
				next.ServeHTTP(w, r)
			})
			recorder := f.recorder()
			const refused = 8
			for i := range refused {
				recorder.Record(Notice{About: Reference{Namespace: "closed", Name: fmt.Sprint(i)}, Reason: "Refused"})
			}
			for i := range 3 {
				f.pass(time.Minute)
				recorder.Record(notice(fmt.Sprint("Fine", i), ""))
				f.event(fmt.Sprint("Fine", i))
			}
			f.pass(time.Minute)
			equal(f, fmt.Sprint(code, " is retried"), len(tries.all()) > refused, retried)
			equal(f, fmt.Sprint(code, ": log lines"), len(f.log.all()), 1)
		})
	}
}

func TestAFullBacklogKeepsWarningsAndTheNewest(t *testing.T) {
	b, now := backlog{topics: map[topic]*series{}}, time.Now()
	warning := topic{warning: true, reason: "Failed"}
	b.add(warning, "", now)
	for i := range maxEntries + 100 {
		b.add(topic{reason: fmt.Sprint(i)}, "", now)
	}
	equal(t, "topics", len(b.topics), maxEntries)
	equal(t, "lost", b.lost, 101)
	equal(t, "the warning is kept", b.topics[warning] != nil, true)
	equal(t, "the newest is kept", b.topics[topic{reason: fmt.Sprint(maxEntries + 99)}] != nil, true)

	for w, _ := b.next(now); w != nil; w, _ = b.next(now) {
		b.finish(w, true, now)
	}
	b.next(now.Add(2 * topicMemory))
	equal(t, "left after a quiet time", len(b.topics)+b.entries+len(b.order), 0)
}

func TestATopicThatIsDroppedDuringItsWriteStaysDropped(t *testing.T) {
	b, now := backlog{topics: map[topic]*series{}}, time.Now()
	about := topic{reason: "Failed"}
	b.add(about, "first", now)
	inFlight, _ := b.next(now)
	b.forget(inFlight.series)
	b.add(about, "second", now)
	b.postpone(inFlight, now.Add(time.Hour))
	b.finish(inFlight, true, now)

	equal(t, "series in line", len(b.order), 1)
	w, _ := b.next(now)
	equal(t, "the next message", w.message, "second")
}

func TestEventNamesAreValid(t *testing.T) {
	for _, object := range []string{"", "a", "system:node", "Ü", strings.Repeat("a", 253), strings.Repeat("a.", 126) + "a", "a" + strings.Repeat("a-", 126)} {
		if faults := validation.IsDNS1123Subdomain(eventName(object, time.Now())); len(faults) > 0 {
			t.Errorf("%q: %v", object, faults)
		}
	}
}

func TestARecorderNeedsAClient(t *testing.T) {
	if _, err := NewRecorder(nil, RecorderOptions{}); err == nil {
		t.Error("a recorder was made without a client")
	}
}
