package agent

import (
	"context"
	"errors"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/petiole/petiole/internal/base/async"
	"github.com/petiole/petiole/pkg/api"
)

const (
	// claimDeadline is short because the kubelet admits no other pod meanwhile.
	claimDeadline = 3 * time.Second
	// conflictTries is far above what nodes that compete for one device need within claimDeadline.
	conflictTries = 50
)

// claimShared completes a grant of shared devices with a conditional write to each one's Instance.
// The inventory grants none in an agent that has no API client.
func (a *Agent) claimShared(ctx context.Context, resource string, ids []string, devices []api.Key) error {
	writeCtx, cancelWrites := context.WithTimeout(ctx, claimDeadline)
	defer cancelWrites()
	var err error
	for _, key := range devices {
		if err = a.cluster.shared.claim(writeCtx, key); err != nil {
			err = fmt.Errorf("node %s could not claim %v: %w", a.options.Node, ids, err)
			break
		}
	}
	// The inventory must learn the outcome even if the kubelet has stopped waiting.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), claimDeadline)
	defer cancel()
	return askErr(ctx, a, func() error {
		if err == nil {
			err = a.inventory.Confirm(resource, ids)
		}
		if err != nil {
			a.inventory.Revoke(resource, ids, err)
		}
		return err
	})
}

func (w *sharedWriter) claim(ctx context.Context, key api.Key) error {
	current, open := w.standing(key)
	if !open {
		return errors.New("its Instance is being replaced")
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
