package instances

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/petiole/petiole/internal/base/loop"
	"github.com/petiole/petiole/internal/base/work"
	"github.com/petiole/petiole/internal/inventory"
	"github.com/petiole/petiole/pkg/api"
)

// localWriter keeps this node's local Instances as the inventory wants them.
type localWriter struct {
	access
	queue *work.Queue[api.Key]

	mu sync.Mutex
	// observed comes from the watch alone, and is nil until its first snapshot.
	observed map[api.Key]*api.Instance
}

// replace takes in a snapshot, shared Instances included, since their names are taken too.
func (w *localWriter) replace(ctx context.Context, instances []*api.Instance) {
	observed := make(map[api.Key]*api.Instance, len(instances))
	for _, instance := range instances {
		observed[instance.Key()] = instance
	}
	keys := slices.Collect(maps.Keys(observed))
	w.mu.Lock()
	w.observed = observed
	w.mu.Unlock()
	// What was written while the watch was down, and is gone again, is in neither snapshot.
	wanted, _ := loop.Ask(ctx, w.inventory, (*inventory.Inventory).InstanceKeys)
	for _, key := range slices.Concat(keys, wanted) {
		w.queue.Add(key)
	}
}

// observe takes in one Instance, or nil for its deletion. It returns the one before.
func (w *localWriter) observe(key api.Key, instance *api.Instance) (before *api.Instance) {
	w.mu.Lock()
	defer w.mu.Unlock()
	before = w.observed[key]
	w.observed[key] = instance
	if instance == nil {
		delete(w.observed, key)
	}
	return before
}

func (w *localWriter) reconcile(ctx context.Context, key api.Key) (wrote bool, err error) {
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
			w.takeOver(ctx, current)
			wrote, err = w.write(ctx, key, current)
		}
	}
	if err != nil {
		return false, fmt.Errorf("writing Instance %s: %w", key, err)
	}
	return wrote, nil
}

func (w *localWriter) write(ctx context.Context, key api.Key, current *api.Instance) (wrote bool, err error) {
	want, err := w.wanted(ctx, key, current)
	switch {
	case err != nil || want == current:
		return false, err
	case current == nil:
		_, err = w.api.Create(ctx, want)
	case !w.isOurs(current) && want == nil:
		return false, nil
	case !w.isOurs(current):
		return false, w.yield(ctx, current)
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
func (w *localWriter) wanted(ctx context.Context, key api.Key, current *api.Instance) (*api.Instance, error) {
	owner := ""
	if current != nil {
		owner = current.Spec.ConfigurationName
	}
	return loop.Ask(ctx, w.inventory, func(inv *inventory.Inventory) *api.Instance {
		want, known := inv.Instance(key, owner)
		if known {
			return want
		}
		w.queue.Park(key) // Within the main loop, so that no change can slip in before it.
		return current
	})
}

func (w *localWriter) isOurs(instance *api.Instance) bool {
	_, labelled := instance.Labels[api.SeenByLabel(w.node)]
	return !instance.Spec.Shared && (labelled || slices.Equal(instance.Spec.Nodes, []string{w.node}))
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
