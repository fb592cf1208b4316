package instances

import (
	"cmp"
	"context"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/petiole/petiole/internal/inventory"
	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/kube"
)

// byStanding sorts the Instance that is to remain first: one with holders, else the oldest.
func byStanding(a, b *api.Instance) int {
	held := func(i *api.Instance) int { return min(1, len(i.Status.Holders)) }
	return cmp.Or(cmp.Compare(held(b), held(a)), a.CreationTimestamp.Compare(b.CreationTimestamp.Time), cmp.Compare(a.Name, b.Name))
}

// findOrCreate lists the device's Instances, and creates one if there is none. An empty result means
// that the device was renamed, and will be queued again. whole is false if duplicates may be missing.
//
// A cached list will do, since one that has an Instance has all older ones too. So the later of two
// duplicates is never seen alone, and never grants.
func (w *sharedWriter) findOrCreate(ctx context.Context, key api.Key, fresh *api.Instance, joined []*api.Instance) (found []*api.Instance, whole bool, err error) {
	found, err = w.list(ctx, key)
	if err != nil || len(found) > 0 {
		return found, true, err
	}
	for _, instance := range joined {
		if instance.Labels[api.IdentityLabel] != key.Name { // Edited by hand. It still has the holders.
			return joined, true, nil
		}
	}
	other, err := w.api.Create(ctx, fresh)
	if apierrors.IsAlreadyExists(err) {
		other, err = w.api.Get(ctx, fresh.Key())
	}
	if err != nil {
		return nil, false, fmt.Errorf("creating Instance %s: %w", fresh.Key(), err)
	}
	madeByAkri := other.Status.Identity.Port == "" && other.Spec.CDIName == fresh.Spec.CDIName
	if other.Spec.Shared && (madeByAkri || inventory.SharedKey(other) == key) {
		return []*api.Instance{other}, false, nil
	}
	return nil, false, w.yield(ctx, other)
}

func (w *sharedWriter) list(ctx context.Context, key api.Key) ([]*api.Instance, error) {
	instances := w.api
	w.mu.Lock()
	if !w.needsConsistentList.Has(key) {
		instances = instances.Cached()
	}
	w.mu.Unlock()
	listed, err := instances.List(ctx, kube.Selector{Namespace: key.Namespace, Labels: api.IdentityLabel + "=" + key.Name})
	var found []*api.Instance
	for i := range listed {
		if listed[i].Spec.Shared && inventory.SharedKey(&listed[i]) == key {
			found = append(found, &listed[i])
		}
	}
	return found, err
}
