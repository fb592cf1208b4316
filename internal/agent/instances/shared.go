package instances

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/petiole/petiole/internal/base/loop"
	"github.com/petiole/petiole/internal/base/set"
	"github.com/petiole/petiole/internal/base/work"
	"github.com/petiole/petiole/internal/inventory"
	"github.com/petiole/petiole/pkg/api"
)

// sharedWriter keeps this node's own entries in shared Instances true. Its keys are inventory.SharedKey.
// docs/architecture.md has a table of the states.
type sharedWriter struct {
	access
	queue *work.Queue[api.Key]

	mu sync.Mutex
	// joined are the Instances that carry this node's label, by name. It is nil until the first snapshot.
	joined  map[api.Key]map[string]*api.Instance
	tenures map[api.Key]tenure
	// needsConsistentList has the keys whose last list, from the API server's cache, may have been out of date.
	needsConsistentList set.Of[api.Key]
}

// replace takes in a snapshot's shared Instances.
func (w *sharedWriter) replace(ctx context.Context, instances []*api.Instance) {
	w.inventory.Tell(ctx, func(inv *inventory.Inventory) {
		w.mu.Lock()
		first := w.joined == nil
		w.joined = map[api.Key]map[string]*api.Instance{}
		for _, instance := range instances {
			w.store(instance)
		}
		if first {
			w.resumeTenures(inv)
		}
		keys := slices.Collect(maps.Keys(w.joined))
		w.mu.Unlock()
		for _, key := range slices.Concat(keys, inv.SharedKeys()) {
			w.tellInventory(inv, key)
			w.queue.Add(key)
		}
	})
}

// observe takes in one change. Slots that another node took or freed count at once, ahead of any queue.
func (w *sharedWriter) observe(ctx context.Context, before, after *api.Instance) {
	w.inventory.Tell(ctx, func(inv *inventory.Inventory) {
		var keys []api.Key
		w.mu.Lock()
		if before != nil {
			key := inventory.SharedKey(before)
			delete(w.joined[key], before.Name)
			if len(w.joined[key]) == 0 {
				delete(w.joined, key)
			}
			keys = append(keys, key)
		}
		if after != nil {
			keys = append(keys, w.store(after))
		}
		w.mu.Unlock()
		for _, key := range slices.Compact(keys) {
			w.tellInventory(inv, key)
			w.queue.Add(key)
		}
	})
}

func (w *sharedWriter) store(instance *api.Instance) api.Key {
	key := inventory.SharedKey(instance)
	if w.joined[key] == nil {
		w.joined[key] = map[string]*api.Instance{}
	}
	w.joined[key][instance.Name] = instance
	return key
}

func (w *sharedWriter) tellInventory(inv *inventory.Inventory, key api.Key) {
	instance, standing := w.standing(key)
	inv.SetShared(key, instance, standing)
}

func (w *sharedWriter) reconcile(ctx context.Context, key api.Key) (wrote bool, err error) {
	w.mu.Lock()
	joined, synced, t := slices.Collect(maps.Values(w.joined[key])), w.joined != nil, w.tenures[key]
	w.mu.Unlock()
	if !synced {
		return false, nil // The first snapshot queues everything.
	}
	fresh, known, err := w.wanted(ctx, key, joined)
	if err != nil || !known {
		return false, err
	}
	if fresh == nil {
		departed, err := loop.Ask(ctx, w.inventory, func(inv *inventory.Inventory) bool { return inv.HasDeparted(key) })
		if err != nil {
			return false, err
		}
		w.endTenure(key, departed)
		return w.withdraw(ctx, joined, nil)
	}

	candidates, listedAt, stale := joined, time.Time{}, false
	if len(joined) != 1 || joined[0].UID != t.uid || !t.open && !time.Now().Before(t.opensAt) {
		var whole bool
		began := time.Now()
		candidates, whole, err = w.findOrCreate(ctx, key, fresh, joined)
		if err != nil || len(candidates) == 0 {
			return true, err
		}
		if whole {
			listedAt = began
		} else if candidates[0].UID == t.uid { // The list lacks an Instance that this node has been in for a while.
			stale = true
		}
	}
	chosen := slices.MinFunc(candidates, byStanding)
	w.takeOver(ctx, chosen)
	wrote, err = w.join(ctx, key, chosen)
	w.mu.Lock()
	delete(w.needsConsistentList, key)
	if stale || apierrors.IsNotFound(err) || len(candidates) > 1 {
		w.needsConsistentList.Add(key)
	}
	w.mu.Unlock()
	if err != nil {
		return false, fmt.Errorf("writing Instance %s: %w", chosen.Key(), err)
	}
	// It leaves the duplicates last, so that its holds are in some Instance at all times.
	left, err := w.withdraw(ctx, candidates, chosen)
	w.advance(key, chosen, listedAt, len(candidates) == 1)
	w.inventory.Tell(ctx, func(inv *inventory.Inventory) { w.tellInventory(inv, key) })
	if err == nil && len(candidates) > 1 {
		err = fmt.Errorf("%s has %d duplicates, and grants nothing until their nodes have left them", chosen.Key(), len(candidates)-1)
	}
	return wrote || left, err
}

func (w *sharedWriter) wanted(ctx context.Context, key api.Key, joined []*api.Instance) (*api.Instance, bool, error) {
	type plan struct {
		instance *api.Instance
		known    bool
	}
	owner := ""
	if len(joined) > 0 {
		owner = joined[0].Spec.ConfigurationName
	}
	result, err := loop.Ask(ctx, w.inventory, func(inv *inventory.Inventory) (p plan) {
		p.instance, p.known = inv.NewSharedInstance(key, owner)
		if !p.known {
			w.queue.Park(key)
		}
		return p
	})
	return result.instance, result.known, err
}

// join makes this node's entries true. It writes nothing if they are.
func (w *sharedWriter) join(ctx context.Context, key api.Key, current *api.Instance) (wrote bool, err error) {
	return w.edit(ctx, current, func(current *api.Instance) (bool, error) { return w.enter(ctx, key, current, false) })
}

func (w *sharedWriter) enter(ctx context.Context, key api.Key, current *api.Instance, claiming bool) (wrote bool, err error) {
	type draft struct {
		next         *api.Instance
		failedClaims uint64
		err          error
	}
	composed, err := loop.Ask(ctx, w.inventory, func(inv *inventory.Inventory) (d draft) {
		d.next, d.err = inv.WithThisNode(key, current, claiming)
		d.failedClaims = inv.FailedClaims()
		return d
	})
	err = errors.Join(err, composed.err)
	if err != nil || sameContent(current, composed.next) {
		return false, err
	}
	_, err = w.api.Update(ctx, composed.next)
	if err == nil && !claiming {
		w.inventory.Tell(ctx, func(inv *inventory.Inventory) { inv.WriteLanded(key, composed.failedClaims) })
	}
	return true, err
}

// withdraw takes this node out of each of instances but keep, and deletes those that it leaves empty.
func (w *sharedWriter) withdraw(ctx context.Context, instances []*api.Instance, keep *api.Instance) (wrote bool, err error) {
	for _, instance := range instances {
		if _, in := instance.Labels[api.SeenByLabel(w.node)]; instance == keep || !in {
			continue
		}
		_, err := w.edit(ctx, instance, func(current *api.Instance) (bool, error) {
			next, err := loop.Ask(ctx, w.inventory, func(inv *inventory.Inventory) *api.Instance { return inv.WithoutThisNode(current) })
			switch {
			case err != nil:
			case next == nil:
				err = w.api.Delete(ctx, current.Key(), metav1.Preconditions{UID: &current.UID, ResourceVersion: &current.ResourceVersion})
			default:
				_, err = w.api.Update(ctx, next)
			}
			return true, err
		})
		wrote = true
		if err != nil && !apierrors.IsNotFound(err) {
			return wrote, fmt.Errorf("leaving Instance %s: %w", instance.Key(), err)
		}
	}
	return wrote, nil
}
