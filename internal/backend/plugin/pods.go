package plugin

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"

	"github.com/petiole/petiole/internal/backend/plugin/offer"
	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/kube"
)

// podWatch knows this node's pods, by the UID that each has in the kubelet.
type podWatch struct {
	client *kube.Client
	onNode kube.Selector

	mu sync.Mutex
	// pods is nil until the first list.
	pods map[string]*kube.Pod
}

func newPodWatch(client *kube.Client, node string) *podWatch {
	return &podWatch{client: client, onNode: kube.Selector{Fields: "spec.nodeName=" + node}}
}

func kubeletUID(pod *kube.Pod) string { return cmp.Or(pod.Annotations.Mirror, string(pod.UID)) }

func podOf(pod *kube.Pod) offer.Pod {
	return offer.Pod{Key: api.Key{Namespace: pod.Namespace, Name: pod.Name}, Finished: pod.Finished(), Request: pod.Request, Runs: pod.Runs}
}

func (w *podWatch) run(ctx context.Context, changed func()) {
	w.client.Pods().Watch(ctx, w.onNode, func(event kube.Event[kube.Pod]) {
		w.take(event)
		changed()
	})
}

func (w *podWatch) take(event kube.Event[kube.Pod]) {
	w.mu.Lock()
	defer w.mu.Unlock()
	items := []kube.Item[kube.Pod]{event.Item}
	if event.Kind == kube.Restarted {
		w.pods, items = map[string]*kube.Pod{}, event.Snapshot
	}
	for _, item := range items {
		// One that cannot be decoded still lives.
		pod := cmp.Or(item.Object, &kube.Pod{PodMeta: kube.PodMeta{Namespace: item.Meta.Namespace, Name: item.Meta.Name, UID: item.Meta.UID}})
		if event.Kind == kube.Deleted {
			delete(w.pods, kubeletUID(pod))
		} else {
			w.pods[kubeletUID(pod)] = pod
		}
	}
}

// snapshot returns a copy, or nil before the first list.
func (w *podWatch) snapshot() map[string]offer.Pod {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.pods == nil {
		return nil
	}
	pods := make(map[string]offer.Pod, len(w.pods))
	for uid, pod := range w.pods {
		pods[uid] = podOf(pod)
	}
	return pods
}

func (w *podWatch) anyArriving(offered func(resource string) bool) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.ContainsFunc(slices.Collect(maps.Values(w.pods)), func(pod *kube.Pod) bool { return isArriving(pod, offered) })
}

// listUnfinished is a consistent list of this node's pods that could still use a resource.
func (w *podWatch) listUnfinished(ctx context.Context) ([]kube.Pod, error) {
	pods, err := w.client.Pods().List(ctx, w.onNode)
	return slices.DeleteFunc(pods, kube.Pod.Finished), err
}
