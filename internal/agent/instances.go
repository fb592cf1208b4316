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

	"github.com/petiole/petiole/internal/base/work"
	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/kube"
)

const instanceWorkers = 4

// instanceWriter keeps this node's local Instances as the inventory wants them.
type instanceWriter struct {
	agent *Agent
	api   kube.Resource[api.Instance]
	label string
	queue *work.Queue[api.Key]
	// shared gets the shared Instances that the one watch brings.
	shared *sharedWriter
	// recalled is closed once the inventory has seen the first snapshot.
	recalled chan struct{}

	mu sync.Mutex
	// observed comes from the watch alone, and is nil until its first snapshot.
	observed map[api.Key]*api.Instance
}

func newInstanceWriter(a *Agent, shared *sharedWriter) *instanceWriter {
	w := &instanceWriter{
		agent: a, api: a.options.Client.Instances(), label: api.SeenByLabel(a.options.Node),
		recalled: make(chan struct{}), shared: shared,
	}
	w.queue = work.NewQueue(a.refusals.options(a, "instances", checkInstances, work.Options{Workers: instanceWorkers}), w.reconcile)
	return w
}

func (w *instanceWriter) watch(ctx context.Context) {
	w.api.Cached().Watch(ctx, kube.Selector{Labels: w.label}, func(event kube.Event[api.Instance]) {
		if event.Kind == kube.Restarted {
			w.replace(ctx, event.Snapshot)
			return
		}
		after := instanceOf(event.Item)
		key := after.Key()
		w.mu.Lock()
		before := w.observed[key]
		w.observed[key] = after
		if event.Kind == kube.Deleted {
			after = nil
			delete(w.observed, key)
		}
		w.mu.Unlock()
		if before, after := ifShared(before), ifShared(after); before != nil || after != nil {
			w.shared.observe(ctx, before, after)
		}
		if ifShared(after) == nil {
			w.queue.Add(key)
		}
	})
}

func ifShared(instance *api.Instance) *api.Instance {
	if instance == nil || !instance.Spec.Shared {
		return nil
	}
	return instance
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
	var shared []*api.Instance
	for _, item := range snapshot {
		instance := instanceOf(item)
		observed[instance.Key()] = instance
		if instance.Spec.Shared {
			shared = append(shared, instance)
		}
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
	w.shared.replace(ctx, shared)
	w.mu.Lock()
	keys := slices.Collect(maps.Keys(observed))
	w.observed = observed
	w.mu.Unlock()
	// What was written while the watch was down, and is gone again, is in neither snapshot.
	wanted, _ := ask(ctx, w.agent, w.agent.inventory.InstanceKeys)
	for _, key := range slices.Concat(keys, wanted) {
		w.queue.Add(key)
	}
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
		current, err = w.api.Get(ctx, key)
		if apierrors.IsNotFound(err) {
			current, err = nil, nil
		}
		if err == nil {
			w.agent.inherit(ctx, current)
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
	case !w.isOurs(current) && want == nil:
		return false, nil
	case !w.isOurs(current):
		return false, w.agent.yield(ctx, current)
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
		w.queue.Park(key) // Within the main loop, so that no change can slip in before it.
		return current
	})
}

func (w *instanceWriter) isOurs(instance *api.Instance) bool {
	_, labelled := instance.Labels[w.label]
	return !instance.Spec.Shared && (labelled || slices.Equal(instance.Spec.Nodes, []string{w.agent.options.Node}))
}

// yield makes way for another device that has the same digest.
func (a *Agent) yield(ctx context.Context, theirs *api.Instance) error {
	renamed, err := ask(ctx, a, func() bool { return a.inventory.Rename(theirs.Key()) })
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
