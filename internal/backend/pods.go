package backend

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"

	"github.com/petiole/petiole/pkg/kube"
)

// Pods knows this node's pods, by the UID that each has in the kubelet. It is safe for concurrent use.
type Pods struct {
	client *kube.Client
	onNode kube.Selector

	mu sync.Mutex
	// pods is nil until the first list.
	pods      map[string]*kube.Pod
	listeners []func()
}

// NewPods returns Pods that know nothing until Run. client is nil in an early agent, which never calls that.
func NewPods(client *kube.Client, node string) *Pods {
	return &Pods{client: client, onNode: kube.Selector{Fields: "spec.nodeName=" + node}}
}

// KubeletUID differs from the API server's for a static pod.
func KubeletUID(pod *kube.Pod) string { return cmp.Or(pod.Annotations.Mirror, string(pod.UID)) }

// OnChange has changed called after each event. It must return at once.
func (p *Pods) OnChange(changed func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.listeners = append(p.listeners, changed)
}

// Run watches until ctx ends.
func (p *Pods) Run(ctx context.Context) { p.client.Pods().Watch(ctx, p.onNode, p.take) }

func (p *Pods) take(event kube.Event[kube.Pod]) {
	p.mu.Lock()
	defer p.mu.Unlock()
	items := []kube.Item[kube.Pod]{event.Item}
	if event.Kind == kube.Restarted {
		p.pods, items = map[string]*kube.Pod{}, event.Snapshot
	}
	for _, item := range items {
		// One that cannot be decoded still lives.
		pod := cmp.Or(item.Object, &kube.Pod{PodMeta: kube.PodMeta{Namespace: item.Meta.Namespace, Name: item.Meta.Name, UID: item.Meta.UID}})
		if event.Kind == kube.Deleted {
			delete(p.pods, KubeletUID(pod))
		} else {
			p.pods[KubeletUID(pod)] = pod
		}
	}
	for _, changed := range p.listeners {
		changed()
	}
}

// Snapshot returns a copy, or nil before the first list. The pods must not be changed.
func (p *Pods) Snapshot() map[string]*kube.Pod {
	p.mu.Lock()
	defer p.mu.Unlock()
	return maps.Clone(p.pods)
}

// ListUnfinished is a consistent list of this node's pods that could still use a device.
func (p *Pods) ListUnfinished(ctx context.Context) ([]kube.Pod, error) {
	pods, err := p.client.Pods().List(ctx, p.onNode)
	return slices.DeleteFunc(pods, kube.Pod.Finished), err
}
