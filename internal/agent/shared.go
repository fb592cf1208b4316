package agent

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

	"github.com/petiole/petiole/internal/base/work"
	"github.com/petiole/petiole/internal/inventory"
	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/kube"
)

// Releases are writes too, and another node's pod may be waiting for one.
const sharedBurst, sharedInterval = 30, time.Second

// sharedWriter keeps this node's own entries in shared Instances true. Its keys are inventory.SharedKey.
type sharedWriter struct {
	agent *Agent
	api   kube.Resource[api.Instance]
	queue *work.Queue[api.Key]

	mu sync.Mutex
	// joined are the Instances that carry this node's label, by name. It is nil until the first snapshot.
	joined  map[api.Key]map[string]*api.Instance
	tenures map[api.Key]tenure
	// misled are the keys whose last list may have been out of date. Their next is consistent.
	misled map[api.Key]bool
}

func newSharedWriter(a *Agent) *sharedWriter {
	w := &sharedWriter{agent: a, api: a.options.Client.Instances(), tenures: map[api.Key]tenure{}, misled: map[api.Key]bool{}}
	w.queue = work.NewQueue(a.refusals.options(a, "shared instances", checkShared, work.Options{Workers: instanceWorkers, Burst: sharedBurst, Interval: sharedInterval}), w.reconcile)
	return w
}

// replace takes in a snapshot's shared Instances.
func (w *sharedWriter) replace(ctx context.Context, instances []*api.Instance) {
	w.agent.tell(ctx, func() {
		w.mu.Lock()
		w.joined = map[api.Key]map[string]*api.Instance{}
		for _, instance := range instances {
			w.store(instance)
		}
		keys := slices.Collect(maps.Keys(w.joined))
		w.mu.Unlock()
		for _, key := range slices.Concat(keys, w.agent.inventory.SharedKeys()) {
			w.publish(key)
			w.queue.Add(key)
		}
	})
}

// observe takes in one change. Slots that another node took or freed count at once, ahead of any queue.
func (w *sharedWriter) observe(ctx context.Context, before, after *api.Instance) {
	w.agent.tell(ctx, func() {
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
			w.publish(key)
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

// publish runs in the main loop.
func (w *sharedWriter) publish(key api.Key) {
	instance, open := w.standing(key)
	w.agent.inventory.SetShared(key, instance, open)
}

func (w *sharedWriter) reconcile(ctx context.Context, key api.Key) (wrote bool, err error) {
	w.mu.Lock()
	joined, synced, t := slices.Collect(maps.Values(w.joined[key])), w.joined != nil, w.tenures[key]
	w.mu.Unlock()
	if !synced {
		return false, nil // The first snapshot queues everything.
	}
	founding, known, err := w.founding(ctx, key, joined)
	if err != nil || !known {
		return false, err
	}
	if founding == nil {
		departed, err := ask(ctx, w.agent, func() bool { return w.agent.inventory.HasDeparted(key) })
		if err != nil {
			return false, err
		}
		w.endTenure(key, departed)
		return w.withdraw(ctx, joined, nil)
	}

	candidates, surveyed, misled := joined, time.Time{}, false
	if len(joined) != 1 || joined[0].UID != t.uid || !t.open && !time.Now().Before(t.opensAt) {
		var whole bool
		began := time.Now()
		candidates, whole, err = w.survey(ctx, key, founding, joined)
		if err != nil || len(candidates) == 0 {
			return true, err
		}
		if whole {
			surveyed = began
		} else if candidates[0].UID == t.uid { // The list lacks an Instance that this node has been in for a while.
			misled = true
		}
	}
	chosen := slices.MinFunc(candidates, byStanding)
	w.agent.inherit(ctx, chosen)
	wrote, err = w.join(ctx, key, chosen)
	w.mu.Lock()
	delete(w.misled, key)
	if misled || apierrors.IsNotFound(err) || len(candidates) > 1 {
		w.misled[key] = true
	}
	w.mu.Unlock()
	if err != nil {
		return false, fmt.Errorf("writing Instance %s: %w", chosen.Key(), err)
	}
	// Only now, so that this node's claims are on record at all times.
	left, err := w.withdraw(ctx, candidates, chosen)
	w.advance(key, chosen, surveyed, len(candidates) == 1)
	w.agent.tell(ctx, func() { w.publish(key) })
	if err == nil && len(candidates) > 1 {
		err = fmt.Errorf("%s has %d duplicates, and grants nothing until their nodes have left them", chosen.Key(), len(candidates)-1)
	}
	return wrote || left, err
}

func (w *sharedWriter) founding(ctx context.Context, key api.Key, joined []*api.Instance) (*api.Instance, bool, error) {
	type plan struct {
		instance *api.Instance
		known    bool
	}
	owner := ""
	if len(joined) > 0 {
		owner = joined[0].Spec.ConfigurationName
	}
	result, err := ask(ctx, w.agent, func() (p plan) {
		p.instance, p.known = w.agent.inventory.Founding(key, owner)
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
		next *api.Instance
		mark inventory.Mark
		err  error
	}
	inv := w.agent.inventory
	composed, err := ask(ctx, w.agent, func() (d draft) {
		d.next, d.err = inv.Joined(key, current, claiming)
		d.mark = inv.Mark()
		return d
	})
	err = errors.Join(err, composed.err)
	if err != nil || sameContent(current, composed.next) {
		return false, err
	}
	_, err = w.api.Update(ctx, composed.next)
	if err == nil && !claiming {
		w.agent.tell(ctx, func() { inv.Settled(key, composed.mark) })
	}
	return true, err
}

// withdraw takes this node out of each of instances but keep, and deletes those that it leaves empty.
func (w *sharedWriter) withdraw(ctx context.Context, instances []*api.Instance, keep *api.Instance) (wrote bool, err error) {
	for _, instance := range instances {
		if _, in := instance.Labels[api.SeenByLabel(w.agent.options.Node)]; instance == keep || !in {
			continue
		}
		_, err := w.edit(ctx, instance, func(current *api.Instance) (bool, error) {
			next, err := ask(ctx, w.agent, func() *api.Instance { return w.agent.inventory.Withdrawn(current) })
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
