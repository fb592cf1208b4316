package agent

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/kube"
)

const instanceWorkers = 4

// instanceWriter keeps this node's Instances as the inventory wants them.
type instanceWriter struct {
	agent *Agent
	api   kube.Resource[api.Instance]
	label string
	queue *queue[api.Key]
	// recalled is closed once the inventory has seen the first snapshot.
	recalled chan struct{}

	mu sync.Mutex
	// observed comes from the watch alone, and is nil until its first snapshot.
	observed map[api.Key]*api.Instance
	// undecided are the keys that the inventory could not judge yet.
	undecided map[api.Key]struct{}
}

func newInstanceWriter(a *Agent) *instanceWriter {
	w := &instanceWriter{
		agent: a, api: a.options.Client.Instances(), label: api.SeenByLabel(a.options.Node),
		recalled: make(chan struct{}), undecided: map[api.Key]struct{}{},
	}
	w.queue = newQueue(a, queueOptions{name: "instances", workers: instanceWorkers, check: checkInstances}, w.reconcile)
	return w
}

func (w *instanceWriter) watch(ctx context.Context) {
	w.api.Watch(ctx, kube.Selector{Labels: w.label}, func(event kube.Event[api.Instance]) {
		if event.Kind == kube.Restarted {
			w.replace(ctx, event.Snapshot)
			return
		}
		instance := instanceOf(event.Item)
		w.mu.Lock()
		if event.Kind == kube.Deleted {
			delete(w.observed, instance.Key())
		} else {
			w.observed[instance.Key()] = instance
		}
		w.mu.Unlock()
		w.queue.add(instance.Key())
	})
}

// instanceOf gives an undecodable Instance an empty body, so that it gets overwritten.
func instanceOf(item kube.Item[api.Instance]) *api.Instance {
	if item.Object == nil {
		return &api.Instance{ObjectMeta: item.Meta}
	}
	return item.Object
}

func (w *instanceWriter) replace(ctx context.Context, snapshot []kube.Item[api.Instance]) {
	observed := make(map[api.Key]*api.Instance, len(snapshot))
	for _, item := range snapshot {
		instance := instanceOf(item)
		observed[instance.Key()] = instance
	}
	select {
	case <-w.recalled:
	default:
		w.agent.tell(ctx, func() {
			for _, item := range snapshot {
				w.agent.inventory.Recall(instanceOf(item))
			}
		})
		close(w.recalled)
		w.agent.holders.wake()
	}
	w.mu.Lock()
	keys := slices.Collect(maps.Keys(observed))
	w.observed = observed
	w.mu.Unlock()
	// What was written while the watch was down, and is gone again, is in neither snapshot.
	wanted, _ := ask(ctx, w.agent, w.agent.inventory.InstanceKeys)
	for _, key := range slices.Concat(keys, wanted) {
		w.queue.add(key)
	}
}

// reconsider looks again at the Instances that were left alone for want of knowledge.
func (w *instanceWriter) reconsider() {
	w.mu.Lock()
	defer w.mu.Unlock()
	for key := range w.undecided {
		w.queue.add(key)
	}
	clear(w.undecided)
}

func (w *instanceWriter) reconcile(ctx context.Context, key api.Key) (wrote bool, err error) {
	w.mu.Lock()
	current, synced := w.observed[key], w.observed != nil
	w.mu.Unlock()
	if !synced {
		return false, nil // The first snapshot queues everything.
	}
	wrote, err = w.write(ctx, key, current)
	if apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) || current != nil && apierrors.IsNotFound(err) {
		// The watch is behind, or the object lacks our label.
		if current, err = w.api.Get(ctx, key); apierrors.IsNotFound(err) {
			current, err = nil, nil
		}
		if err == nil {
			wrote, err = w.write(ctx, key, current)
		}
	}
	if err != nil {
		return false, fmt.Errorf("writing Instance %s: %w", key, err)
	}
	return wrote, nil
}

func (w *instanceWriter) write(ctx context.Context, key api.Key, current *api.Instance) (wrote bool, err error) {
	want, err := w.wanted(ctx, key, current)
	switch {
	case err != nil || want == current:
		return false, err
	case current == nil:
		_, err = w.api.Create(ctx, want)
	case !w.isOurs(current):
		return false, w.yield(ctx, want, current)
	case want == nil && current.DeletionTimestamp != nil:
		return false, nil
	case want == nil:
		err = w.api.Delete(ctx, key, metav1.Preconditions{UID: &current.UID, ResourceVersion: &current.ResourceVersion})
	default:
		next := merged(current, want)
		if sameContent(current, next) {
			return false, nil
		}
		_, err = w.api.Update(ctx, next)
	}
	return true, err
}

// wanted returns the Instance that must exist: nil for none, and current itself if that is unknown.
func (w *instanceWriter) wanted(ctx context.Context, key api.Key, current *api.Instance) (*api.Instance, error) {
	owner := ""
	if current != nil {
		owner = current.Spec.ConfigurationName
	}
	return ask(ctx, w.agent, func() *api.Instance {
		want, known := w.agent.inventory.Instance(key, owner)
		if known {
			return want
		}
		// Noted within the main loop, so that no change can slip in before it.
		w.mu.Lock()
		defer w.mu.Unlock()
		w.undecided[key] = struct{}{}
		return current
	})
}

func (w *instanceWriter) isOurs(instance *api.Instance) bool {
	_, labelled := instance.Labels[w.label]
	return labelled || slices.Equal(instance.Spec.Nodes, []string{w.agent.options.Node})
}

// yield makes way for another node's device that has the same digest.
func (w *instanceWriter) yield(ctx context.Context, want, theirs *api.Instance) error {
	if want == nil {
		return nil
	}
	renamed, err := ask(ctx, w.agent, func() bool { return w.agent.inventory.Rename(want.Key()) })
	if err == nil && !renamed {
		return fmt.Errorf("the name belongs to a device of %v, and ours cannot be renamed while a pod holds it", theirs.Spec.Nodes)
	}
	return err
}

// merged keeps the labels, annotations and finalizers that others gave to current.
func merged(current, want *api.Instance) *api.Instance {
	next := *want
	next.ObjectMeta = *current.DeepCopy()
	next.OwnerReferences = want.OwnerReferences
	if next.Labels == nil {
		next.Labels = map[string]string{}
	}
	maps.Copy(next.Labels, want.Labels)
	return &next
}

func sameContent(a, b *api.Instance) bool {
	same := equality.Semantic.DeepEqual
	return same(a.ObjectMeta, b.ObjectMeta) && same(a.Spec, b.Spec) && same(a.Status, b.Status)
}
