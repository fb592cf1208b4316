package agent

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"

	"github.com/petiole/petiole/internal/inventory"
	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/kube"
)

// podWatch knows this node's pods, by the UID that each has in the kubelet.
type podWatch struct {
	agent *Agent

	mu sync.Mutex
	// pods is nil until the first list.
	pods map[string]*kube.Pod
}

func (a *Agent) ownPods() kube.Selector {
	return kube.Selector{Fields: "spec.nodeName=" + a.options.Node}
}

func kubeletUID(pod *kube.Pod) string { return cmp.Or(pod.Annotations.Mirror, string(pod.UID)) }

func podOf(pod *kube.Pod) inventory.Pod {
	return inventory.Pod{Key: api.Key{Namespace: pod.Namespace, Name: pod.Name}, Finished: pod.Finished(), Request: pod.Request, Runs: pod.Runs}
}

func (w *podWatch) run(ctx context.Context) {
	w.agent.options.Client.Pods().Watch(ctx, w.agent.ownPods(), func(event kube.Event[kube.Pod]) {
		w.take(event)
		w.agent.holders.wake()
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
func (w *podWatch) snapshot() map[string]inventory.Pod {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.pods == nil {
		return nil
	}
	pods := make(map[string]inventory.Pod, len(w.pods))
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

// unfinishedPods is a consistent list of this node's pods that could still use a resource.
func (a *Agent) unfinishedPods(ctx context.Context) ([]kube.Pod, error) {
	pods, err := a.options.Client.Pods().List(ctx, a.ownPods())
	return slices.DeleteFunc(pods, kube.Pod.Finished), err
}
