package apitest_test

import (
	"fmt"
	"slices"
	"testing"
	"testing/synctest"

	"go.uber.org/goleak"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/dynamic"

	"github.com/petiole/petiole/internal/testkit/apitest"
	"github.com/petiole/petiole/pkg/api"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// withClient uses client-go's own client, so that the server is not only held against ours.
func withClient(t *testing.T, resource string, test func(*testing.T, *apitest.Server, dynamic.ResourceInterface)) {
	synctest.Test(t, func(t *testing.T) {
		server := apitest.New(t, apitest.Options{InMemory: true})
		client := must(dynamic.NewForConfig(server.Config()))
		test(t, server, client.Resource(schema.GroupVersionResource{Version: "v1", Resource: resource}).Namespace("plant"))
	})
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func thing(name, node string) *unstructured.Unstructured {
	return &unstructured.Unstructured{Object: map[string]any{
		"apiVersion": "v1", "kind": "Thing", "metadata": map[string]any{"name": name, "namespace": "plant"},
		"spec": map[string]any{"nodeName": node}, "status": map[string]any{"phase": "Made"},
	}}
}

func TestStatusIsApartOnlyWhereItIsASubresource(t *testing.T) {
	for resource, want := range map[string]string{
		apitest.Configurations: "2 map[] map[phase:Patched]",
		apitest.Instances:      "2 map[] map[phase:Main]",
	} {
		withClient(t, resource, func(t *testing.T, _ *apitest.Server, client dynamic.ResourceInterface) {
			must(client.Create(t.Context(), thing("a", "n"), metav1.CreateOptions{}))
			_, err := client.Patch(t.Context(), "a", types.MergePatchType, []byte(`{"status":{"phase":"Patched"}}`), metav1.PatchOptions{}, "status")
			if apierrors.IsNotFound(err) != (resource == apitest.Instances) {
				t.Errorf("patching the status of %s: %v", resource, err)
			}
			patch := []byte(`{"spec":{"nodeName":null},"status":{"phase":"Main"}}`)
			first := must(client.Patch(t.Context(), "a", types.MergePatchType, patch, metav1.PatchOptions{}))
			if got := fmt.Sprint(first.GetGeneration(), first.Object["spec"], first.Object["status"]); got != want {
				t.Errorf("%s: got %s, want %s", resource, got, want)
			}
			if again := must(client.Update(t.Context(), first, metav1.UpdateOptions{})); again.GetResourceVersion() != first.GetResourceVersion() {
				t.Error("an update that changed nothing made a new version")
			}
		})
	}
}

func TestRefusals(t *testing.T) {
	withClient(t, apitest.Instances, func(t *testing.T, server *apitest.Server, client dynamic.ResourceInterface) {
		if _, err := client.Create(t.Context(), thing("Not A Name", ""), metav1.CreateOptions{}); !apierrors.IsInvalid(err) {
			t.Errorf("a bad name: %v", err)
		}
		old := apitest.Put(server, apitest.Instances, thing("a", ""))
		if _, err := client.Update(t.Context(), thing("a", ""), metav1.UpdateOptions{}); !apierrors.IsInvalid(err) {
			t.Errorf("an update without a version: %v", err)
		}
		apitest.Edit(server, apitest.Instances, api.Key{Namespace: "plant", Name: "a"}, func(i *api.Instance) { i.Spec.Capacity = 2 })
		patch := fmt.Appendf(nil, `{"metadata":{"resourceVersion":%q}}`, old.GetResourceVersion())
		if _, err := client.Patch(t.Context(), "a", types.MergePatchType, patch, metav1.PatchOptions{}); !apierrors.IsConflict(err) {
			t.Errorf("a stale patch: %v", err)
		}
		if err := client.Delete(t.Context(), "a", *metav1.NewPreconditionDeleteOptions("other")); !apierrors.IsConflict(err) {
			t.Errorf("a delete of another UID: %v", err)
		}
		if got := apitest.Get[api.Instance](server, apitest.Instances, api.Key{Namespace: "plant", Name: "a"}); got.Spec.Capacity != 2 {
			t.Errorf("got %+v", got)
		}
	})
}

func TestPagesComeFromOneVersion(t *testing.T) {
	withClient(t, apitest.Pods, func(t *testing.T, server *apitest.Server, client dynamic.ResourceInterface) {
		for name, node := range map[string]string{"a": "n", "b": "other", "c": "n", "d": "n"} {
			apitest.Put(server, apitest.Pods, thing(name, node))
		}
		var names []string
		for options := (metav1.ListOptions{Limit: 1, FieldSelector: "spec.nodeName=n"}); len(names) == 0 || options.Continue != ""; {
			page := must(client.List(t.Context(), options))
			names, options.Continue = append(names, page.Items[0].GetName()), page.GetContinue()
			server.Delete(apitest.Pods, api.Key{Namespace: "plant", Name: "c"})
		}
		if !slices.Equal(names, []string{"a", "c", "d"}) {
			t.Errorf("got %v", names)
		}
	})
}

func TestAWatchResumesUntilCompaction(t *testing.T) {
	withClient(t, apitest.Pods, func(t *testing.T, server *apitest.Server, client dynamic.ResourceInterface) {
		from := metav1.ListOptions{ResourceVersion: apitest.Put(server, apitest.Pods, thing("a", "n")).GetResourceVersion()}
		apitest.Put(server, apitest.Pods, thing("a", "m"))
		for _, want := range []watch.EventType{watch.Modified, watch.Error} {
			stream := must(client.Watch(t.Context(), from))
			if event := <-stream.ResultChan(); event.Type != want {
				t.Errorf("got %v, want %s", event, want)
			}
			stream.Stop()
			server.Compact()
		}
	})
}
