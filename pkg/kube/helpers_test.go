package kube

import (
	"context"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/petiole/petiole/internal/testkit/apitest"
	"github.com/petiole/petiole/pkg/api"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// fixture is a client and its server. On synctest's clock, the real timers cost no real time.
type fixture struct {
	*testing.T
	server *apitest.Server
	client *Client
	log    *journal[string]
}

func simulate(t *testing.T, options apitest.Options, test func(f *fixture)) {
	t.Helper()
	options.InMemory = true
	synctest.Test(t, func(t *testing.T) {
		server := apitest.New(t, options)
		test(connect(t, server, server.Config()))
	})
}

func onBothProtocols(t *testing.T, test func(f *fixture)) {
	t.Helper()
	t.Run("HTTP2", func(t *testing.T) { simulate(t, apitest.Options{}, test) })
	t.Run("HTTP1", func(t *testing.T) { simulate(t, apitest.Options{HTTP1: true}, test) })
}

func connect(t *testing.T, server *apitest.Server, config *rest.Config) *fixture {
	t.Helper()
	f := &fixture{T: t, server: server, log: &journal[string]{}}
	var err error
	f.client, err = NewClient(config, slog.New(slog.NewTextHandler(logWriter{f.log}, nil)))
	f.must(err)
	t.Cleanup(f.client.Close)
	return f
}

func (f *fixture) must(err error) {
	f.Helper()
	if err != nil {
		f.Fatal(err)
	}
}

// start runs work until stop is called or the test ends.
func (f *fixture) start(work func(context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { work(ctx) })
	stop = func() { cancel(); running.Wait() }
	f.Cleanup(stop)
	return stop
}

// pass lets simulated time go by.
func (f *fixture) pass(span time.Duration) {
	time.Sleep(span)
	synctest.Wait()
}

func (f *fixture) within(limit time.Duration, what string, condition func() bool) {
	f.Helper()
	for deadline := time.Now().Add(limit); ; time.Sleep(100 * time.Millisecond) {
		synctest.Wait()
		if condition() {
			return
		}
		if !time.Now().Before(deadline) {
			f.Fatalf("not within %s: %s\nlog:\n%s", limit, what, strings.Join(f.log.all(), ""))
		}
	}
}

func (f *fixture) logged(words string) int {
	return len(slices.DeleteFunc(f.log.all(), func(line string) bool { return !strings.Contains(line, words) }))
}

func key(name string) api.Key { return api.Key{Namespace: "plant", Name: name} }

func configuration(name string, capacity int) *api.Configuration {
	return &api.Configuration{
		TypeMeta:   metav1.TypeMeta{APIVersion: api.APIVersion, Kind: api.KindConfiguration},
		ObjectMeta: metav1.ObjectMeta{Namespace: "plant", Name: name},
		Spec:       api.ConfigurationSpec{Capacity: &capacity},
	}
}

func (f *fixture) put(name string, capacity int) {
	apitest.Put(f.server, apitest.Configurations, configuration(name, capacity))
}

func (f *fixture) watch() *journal[Event[api.Configuration]] {
	events := &journal[Event[api.Configuration]]{}
	f.start(func(ctx context.Context) { f.client.Configurations().Watch(ctx, Selector{}, events.add) })
	synctest.Wait()
	return events
}

func (f *fixture) probe(options ProbeOptions) *journal[Availability] {
	changes := &journal[Availability]{}
	options.OnChange = changes.add
	probe, err := NewProbe(f.client, options)
	f.must(err)
	f.start(probe.Run)
	synctest.Wait()
	return changes
}

// inStep reports whether the events add up to what the server holds, and the watch says so.
func (f *fixture) inStep(events *journal[Event[api.Configuration]]) func() bool {
	identity := func(meta metav1.ObjectMeta) string { return string(meta.UID) + "@" + meta.ResourceVersion }
	return func() bool {
		seen, stored := map[string]string{}, map[string]string{}
		for _, event := range events.all() {
			switch event.Kind {
			case Applied:
				seen[event.Item.Meta.Name] = identity(event.Item.Meta)
			case Deleted:
				delete(seen, event.Item.Meta.Name)
			case Restarted:
				clear(seen)
				for _, item := range event.Snapshot {
					seen[item.Meta.Name] = identity(item.Meta)
				}
			}
		}
		for _, object := range apitest.List[metav1.PartialObjectMetadata](f.server, apitest.Configurations) {
			stored[object.Name] = identity(object.ObjectMeta)
		}
		return maps.Equal(seen, stored) && len(f.client.WatchErrors()) == 0
	}
}

// story sums events up, as in "Restarted Applied:a".
func story[T any](events *journal[Event[T]]) string {
	kinds := map[EventKind]string{Applied: "Applied", Deleted: "Deleted", Restarted: "Restarted"}
	var words []string
	for _, event := range events.all() {
		words = append(words, strings.TrimSuffix(kinds[event.Kind]+":"+event.Item.Meta.Name, ":"))
	}
	return strings.Join(words, " ")
}

func equal[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func mentions(t testing.TB, err error, words string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), words) {
		t.Errorf("got the error %v, want one with %q", err, words)
	}
}

type journal[T any] struct {
	mu      sync.Mutex
	entries []T
}

func (j *journal[T]) add(entry T) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.entries = append(j.entries, entry)
}

func (j *journal[T]) all() []T {
	j.mu.Lock()
	defer j.mu.Unlock()
	return slices.Clone(j.entries)
}

func (j *journal[T]) last() (entry T) {
	if entries := j.all(); len(entries) > 0 {
		return entries[len(entries)-1]
	}
	return entry
}

type logWriter struct{ lines *journal[string] }

func (w logWriter) Write(line []byte) (int, error) {
	w.lines.add(string(line))
	return len(line), nil
}
