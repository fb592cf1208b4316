package instances

import (
	"cmp"
	"context"
	"errors"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/petiole/petiole/internal/base/async"
	"github.com/petiole/petiole/internal/base/loop"
	"github.com/petiole/petiole/internal/inventory"
	"github.com/petiole/petiole/pkg/api"
)

// conflictTries is far above what nodes that compete for one device need within a claim's few seconds.
const conflictTries = 50

var errReplaced = errors.New("its Instance is being replaced")

// Claim enters this node's tentative holds in a shared device's Instance, by a conditional write, if they fit.
func (w *Writer) Claim(ctx context.Context, key api.Key) error { return w.shared.claim(ctx, key) }

func (w *sharedWriter) claim(ctx context.Context, key api.Key) error {
	current, standing := w.standing(key)
	if current == nil {
		return errReplaced
	}
	if !standing.Open {
		adds, err := loop.Ask(ctx, w.inventory, func(inv *inventory.Inventory) bool { return inv.ClaimsNewSlot(key) })
		if err != nil || adds {
			return cmp.Or(err, errReplaced)
		}
	}
	_, err := w.edit(ctx, current, func(current *api.Instance) (bool, error) { return w.enter(ctx, key, current, true) })
	return err
}

// edit calls write until it is not beaten by another node. It never goes on to an object that has
// replaced current under the same name.
func (w *sharedWriter) edit(ctx context.Context, current *api.Instance, write func(*api.Instance) (bool, error)) (wrote bool, err error) {
	retry := async.Backoff{Min: time.Millisecond, Max: 50 * time.Millisecond}
	for range conflictTries {
		wrote, err = write(current)
		if !apierrors.IsConflict(err) {
			break
		}
		async.Sleep(ctx, retry.Next(), nil)
		latest, err := w.api.Get(ctx, current.Key())
		if err != nil {
			return false, err
		}
		if latest.UID != current.UID {
			return false, apierrors.NewNotFound(schema.GroupResource{Group: api.Group, Resource: "instances"}, current.Name)
		}
		current = latest
	}
	return wrote, err
}
