package kube

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/petiole/petiole/internal/testkit/apitest"
	"github.com/petiole/petiole/pkg/api"
)

func (f *fixture) answer(code int, body string) (undo func()) {
	return f.server.Intercept(apitest.Match{}, func(w http.ResponseWriter, _ *http.Request, _ http.Handler) {
		w.WriteHeader(code)
		fmt.Fprint(w, body)
	})
}

func TestAnObjectsLife(t *testing.T) {
	onBothProtocols(t, func(f *fixture) {
		ctx, configurations := f.Context(), f.client.Configurations()
		created, err := configurations.Create(ctx, configuration("a", 1))
		f.must(err)
		_, err = configurations.Create(ctx, configuration("a", 1))
		equal(f, "already exists", apierrors.IsAlreadyExists(err), true)

		created.Spec.Capacity = new(2)
		updated, err := configurations.Update(ctx, created)
		f.must(err)
		equal(f, "generation", updated.Generation, 2)
		_, err = configurations.Update(ctx, created)
		equal(f, "stale update conflicts", apierrors.IsConflict(err), true)

		f.must(configurations.MergePatch(ctx, key("a"), []byte(`{"status":{"resourceName":"akri.sh/a"},"spec":{"capacity":9}}`), "status"))
		got, err := configurations.Get(ctx, key("a"))
		f.must(err)
		equal(f, "status", got.Status.ResourceName, "akri.sh/a")
		equal(f, "capacity", *got.Spec.Capacity, 2)

		err = configurations.Delete(ctx, key("a"), metav1.Preconditions{ResourceVersion: &updated.ResourceVersion})
		equal(f, "stale delete conflicts", apierrors.IsConflict(err), true)
		f.must(configurations.Delete(ctx, key("a"), metav1.Preconditions{UID: &got.UID}))
		_, err = configurations.Get(ctx, key("a"))
		equal(f, "not found", apierrors.IsNotFound(err), true)
	})
}

func TestListIsPagedAndWholeOrNothing(t *testing.T) {
	simulate(t, apitest.Options{}, func(f *fixture) {
		for i := range pageSize + 1 {
			f.server.PutJSON(apitest.Nodes, fmt.Sprintf(`{"metadata":{"name":"n%d"}}`, i))
		}
		nodes, err := f.client.Nodes().List(f.Context(), Selector{})
		f.must(err)
		equal(f, "nodes", len(nodes), pageSize+1)
		equal(f, "pages", f.server.Count(apitest.Match{}), 2)

		f.server.Intercept(apitest.Match{}, func(w http.ResponseWriter, r *http.Request, next http.Handler) {
			next.ServeHTTP(w, r)
			f.put("churn", 1)
			f.server.Compact()
		})
		nodes, err = f.client.Nodes().List(f.Context(), Selector{})
		equal(f, "expired", apierrors.IsResourceExpired(err), true)
		equal(f, "nodes of a broken list", len(nodes), 0)
	})
}

func TestListNamesAnUndecodableObject(t *testing.T) {
	simulate(t, apitest.Options{}, func(f *fixture) {
		f.server.PutJSON(apitest.Configurations, undecodable)
		f.put("good", 1)
		objects, err := f.client.Configurations().List(f.Context(), Selector{})
		mentions(f, err, "plant/bad")
		equal(f, "the others", len(objects), 1)
	})
}

func TestNonsenseIsNeverAnEmptyList(t *testing.T) {
	simulate(t, apitest.Options{}, func(f *fixture) {
		const meta = `{"metadata":{"resourceVersion":"1"}`
		for _, body := range []string{
			"", "{}", "null", "<html>", `{"items":[]}`, meta + "}", meta + `,"items":[`, meta + `,"items":[]`, meta + `,"items":{}}`,
			meta + `,"items":[null]}`, `{"metadata":{"resourceVersion":"1","continue":"again"},"items":[]}`,
		} {
			undo := f.answer(http.StatusOK, body)
			if _, err := f.client.Pods().List(f.Context(), Selector{}); err == nil {
				f.Errorf("%q passed for a list", body)
			}
			undo()
		}
	})
}

func TestBadCallsNeverReachTheServer(t *testing.T) {
	simulate(t, apitest.Options{}, func(f *fixture) {
		for _, bad := range []api.Key{key(""), key(".."), key("a/status"), key("a%2Fb"), {Namespace: "..", Name: "a"}} {
			mentions(f, f.client.Instances().Delete(f.Context(), bad, metav1.Preconditions{}), "cannot delete instances")
		}
		_, err := f.client.Nodes().Update(f.Context(), &Node{ObjectMeta: metav1.ObjectMeta{Name: "n"}})
		mentions(f, err, "lacks most of their fields")
		_, err = f.client.Instances().Create(f.Context(), nil)
		mentions(f, err, "no object")
		f.client.Close()
		_, err = f.client.Instances().Get(f.Context(), key("a"))
		mentions(f, err, "closed")
		equal(f, "requests", f.server.Count(apitest.Match{}), 0)
	})
}

func TestNodesTravelAsMetadata(t *testing.T) {
	simulate(t, apitest.Options{}, func(f *fixture) {
		f.server.PutJSON(apitest.Nodes, `{"metadata":{"name":"n","labels":{"a":"b"}}}`)
		node, err := f.client.Nodes().Get(f.Context(), api.Key{Name: "n"})
		f.must(err)
		equal(f, "label", node.Labels["a"], "b")
		f.must(f.client.Nodes().MergePatch(f.Context(), api.Key{Name: "n"}, []byte(`{"status":{}}`), "status"))
		f.start(func(ctx context.Context) { f.client.Nodes().Watch(ctx, Selector{}, func(Event[Node]) {}) })
		f.pass(0)
		equal(f, "requests", f.server.Count(apitest.Match{}), 4)
		for _, request := range f.server.Requests(apitest.Match{}) {
			equal(f, request.Verb+" asks for metadata", strings.Contains(request.Header.Get("Accept"), "as=PartialObjectMetadata"), true)
		}
	})
}

func TestCallsAreNeitherDelayedNorRepeated(t *testing.T) {
	simulate(t, apitest.Options{}, func(f *fixture) {
		f.server.Fail(apitest.Match{}, http.StatusServiceUnavailable)
		began := time.Now()
		for range 100 {
			_, err := f.client.Instances().Get(f.Context(), key("a"))
			equal(f, "refused", apierrors.IsServiceUnavailable(err), true)
		}
		equal(f, "time", time.Since(began), 0)
		equal(f, "requests", f.server.Count(apitest.Match{}), 100)
	})
}

func TestCallsHaveDeadlines(t *testing.T) {
	onBothProtocols(t, func(f *fixture) {
		f.server.Intercept(apitest.Match{}, func(w http.ResponseWriter, r *http.Request, _ http.Handler) {
			fmt.Fprint(w, "{")
			_ = http.NewResponseController(w).Flush()
			time.Sleep(11 * time.Second)
		})
		for allowed, want := range map[time.Duration]time.Duration{3 * time.Second: 3 * time.Second, time.Hour: requestTimeout} {
			ctx, cancel := context.WithTimeout(f.Context(), allowed)
			began := time.Now()
			_, err := f.client.Instances().Get(ctx, key("a"))
			cancel()
			equal(f, "timed out", errors.Is(err, context.DeadlineExceeded), true)
			equal(f, "time", time.Since(began), want)
		}
		f.pass(11 * time.Second)
	})
}

func TestAWarningIsLoggedOnce(t *testing.T) {
	simulate(t, apitest.Options{}, func(f *fixture) {
		f.server.Intercept(apitest.Match{}, func(w http.ResponseWriter, r *http.Request, next http.Handler) {
			w.Header().Add("Warning", `299 - "unknown field"`)
			next.ServeHTTP(w, r)
		})
		for range 3 {
			_, err := f.client.Pods().List(f.Context(), Selector{})
			f.must(err)
		}
		equal(f, "lines", f.logged("unknown field"), 1)
	})
}
