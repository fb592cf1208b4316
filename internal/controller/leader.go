package controller

import (
	"cmp"
	"context"
	"sync"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/petiole/petiole/internal/base/async"
	"github.com/petiole/petiole/internal/base/work"
	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/kube"
)

const (
	leaseName            = "petiole-controller"
	defaultLeaseDuration = 15 * time.Second
)

// elector holds a Lease by the rules of client-go's, which would link the whole typed clientset.
// It trusts no other machine's clock: a lease runs out when it has not been seen to change for its duration.
type elector struct {
	*Controller
	leases   kube.Resource[coordinationv1.Lease]
	key      api.Key
	duration time.Duration

	// lease is as it was last read or written, and changedAt when that differed from before.
	lease     *coordinationv1.Lease
	changedAt time.Time
	refused   bool
}

// campaign leads whenever it can get the lease. Losing it only means standing by.
func (c *Controller) campaign(ctx context.Context) {
	e := &elector{
		Controller: c, key: api.Key{Namespace: c.options.Namespace, Name: leaseName}, duration: cmp.Or(c.options.LeaseDuration, defaultLeaseDuration),
		leases: kube.NewResource[coordinationv1.Lease](c.options.Client, coordinationv1.SchemeGroupVersion.WithResource("leases")),
	}
	for ctx.Err() == nil {
		if began := time.Now(); e.take(ctx) {
			e.hold(ctx, began)
		}
		async.Sleep(ctx, e.retry(), nil)
	}
	e.resign(context.WithoutCancel(ctx))
}

func (e *elector) retry() time.Duration { return e.duration / 7 }

func (e *elector) holder() string {
	if e.lease == nil {
		return ""
	}
	return ptr.Deref(e.lease.Spec.HolderIdentity, "")
}

// hold leads until a third of the lease is left unrenewed, so that the term is over before another begins.
func (e *elector) hold(ctx context.Context, taken time.Time) {
	ctx, end := context.WithCancel(ctx)
	var leading sync.WaitGroup
	defer leading.Wait()
	defer end()
	safeFor := e.duration * 2 / 3
	expiry := time.AfterFunc(safeFor-time.Since(taken), end)
	defer expiry.Stop()
	leading.Go(func() { e.lead(ctx) })
	for async.Sleep(ctx, e.retry(), nil) {
		if began := time.Now(); e.write(ctx, e.options.Identity) || e.take(ctx) {
			expiry.Reset(safeFor - time.Since(began))
		} else if e.holder() != e.options.Identity {
			return
		}
	}
}

// take reads the lease, and writes it if it is free, has run out or is ours.
func (e *elector) take(ctx context.Context) bool {
	lease, err := e.leases.Get(ctx, e.key)
	switch {
	case apierrors.IsNotFound(err) && (e.holder() == "" || e.holder() == e.options.Identity || time.Since(e.changedAt) >= e.duration):
		e.lease = nil
	case err != nil: // A deleted lease's holder, too, goes on until it has run out.
		return e.note(err)
	case e.lease == nil || e.lease.ResourceVersion != lease.ResourceVersion:
		e.lease, e.changedAt = lease, time.Now()
	}
	if holder := e.holder(); holder != "" && holder != e.options.Identity &&
		time.Since(e.changedAt) < time.Duration(ptr.Deref(e.lease.Spec.LeaseDurationSeconds, 0))*time.Second {
		return false
	}
	return e.write(ctx, e.options.Identity)
}

// write is conditional on the lease being as it was last seen.
func (e *elector) write(ctx context.Context, holder string) bool {
	next, send := &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Namespace: e.key.Namespace, Name: e.key.Name}}, e.leases.Create
	if e.lease != nil {
		next, send = e.lease.DeepCopy(), e.leases.Update
	}
	now := metav1.NowMicro()
	if holder != e.holder() {
		next.Spec.AcquireTime = &now
	}
	next.TypeMeta = metav1.TypeMeta{APIVersion: coordinationv1.SchemeGroupVersion.String(), Kind: "Lease"}
	next.Spec.HolderIdentity, next.Spec.RenewTime = &holder, &now
	next.Spec.LeaseDurationSeconds = new(int32((e.duration + time.Second - 1) / time.Second)) //nolint:gosec // A few seconds.
	lease, err := send(ctx, next)
	if err == nil {
		e.lease, e.changedAt, e.refused = lease, time.Now(), false
	}
	return e.note(err)
}

// resign lets a successor start at once.
func (e *elector) resign(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, e.retry())
	defer cancel()
	if e.holder() == e.options.Identity {
		e.write(ctx, "")
	}
}

func (e *elector) note(err error) (succeeded bool) {
	if isRefusal(err) && !e.refused {
		e.refused = true
		e.log.Error("cannot use the lease", "lease", e.key.String(), "error", err)
	}
	return err == nil
}

// lead starts from fresh lists, so nothing that another leader did can be missed.
func (c *Controller) lead(ctx context.Context) {
	if ctx.Err() != nil {
		return
	}
	c.log.Info("leading")
	t := newTerm(c)
	c.leading.Store(t)
	var running sync.WaitGroup
	for _, task := range t.tasks() {
		work.Spawn(ctx, &running, task, c.panicked)
	}
	running.Wait()
	c.leading.Store(nil)
	c.log.Info("standing by")
}
