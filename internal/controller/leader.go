package controller

import (
	"cmp"
	"context"
	"log/slog"
	"sync"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/petiole/petiole/internal/base/async"
	"github.com/petiole/petiole/internal/controller/pass"
	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/kube"
)

const (
	leaseName            = "petiole-controller"
	defaultLeaseDuration = 15 * time.Second
)

// elector competes for a Lease. client-go's leaderelection imports the whole clientset, whichever lock
// it is given, and that makes this program half as large again, in the image that every node pulls.
//
// It trusts no other machine's clock: a lease has expired when it has not been seen to change for its duration.
type elector struct {
	leases   kube.Resource[coordinationv1.Lease]
	key      api.Key
	identity string
	duration time.Duration
	log      *slog.Logger

	// lease is as it was last read or written, and changedAt when that differed from before.
	lease         *coordinationv1.Lease
	changedAt     time.Time
	refusalLogged bool
}

func newElector(options Options) *elector {
	return &elector{
		leases:   kube.NewResource[coordinationv1.Lease](options.Client, coordinationv1.SchemeGroupVersion.WithResource("leases")),
		key:      api.Key{Namespace: options.Namespace, Name: leaseName},
		identity: options.Identity, duration: cmp.Or(options.LeaseDuration, defaultLeaseDuration), log: options.Log,
	}
}

// run calls lead whenever it gets the lease, and cancels it when the lease is lost. When ctx ends, it
// waits for lead to return and then releases the lease, so that a successor can start at once.
func (e *elector) run(ctx context.Context, lead func(context.Context)) {
	for ctx.Err() == nil {
		began := time.Now()
		acquired := e.acquire(ctx)
		if acquired && ctx.Err() == nil {
			e.renewWhile(ctx, began, lead)
		}
		async.Sleep(ctx, e.retryPeriod(), nil)
	}
	if e.leader() == e.identity {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), e.retryPeriod())
		defer cancel()
		e.write(ctx, "")
	}
}

func (e *elector) retryPeriod() time.Duration { return e.duration / 7 }

func (e *elector) leader() string {
	if e.lease == nil {
		return ""
	}
	return ptr.Deref(e.lease.Spec.HolderIdentity, "")
}

// renewWhile cancels lead when only a third of the lease is left, so that its term is over before another begins.
func (e *elector) renewWhile(ctx context.Context, acquiredAt time.Time, lead func(context.Context)) {
	ctx, cancel := context.WithCancel(ctx)
	var leading sync.WaitGroup
	defer leading.Wait()
	defer cancel()
	renewDeadline := e.duration * 2 / 3
	expiry := time.AfterFunc(renewDeadline-time.Since(acquiredAt), cancel)
	defer expiry.Stop()
	leading.Go(func() { lead(ctx) })
	for e.leader() == e.identity && async.Sleep(ctx, e.retryPeriod(), nil) {
		began := time.Now()
		renewed := e.write(ctx, e.identity) || e.acquire(ctx)
		if renewed {
			expiry.Reset(renewDeadline - time.Since(began))
		}
	}
}

// acquire reads the lease, and writes it if it is free, has expired or is ours.
func (e *elector) acquire(ctx context.Context) bool {
	lease, err := e.leases.Get(ctx, e.key)
	deleted := apierrors.IsNotFound(err)
	if err != nil && !deleted {
		e.logRefusal(err)
		return false
	}
	if !deleted && (e.lease == nil || e.lease.ResourceVersion != lease.ResourceVersion) {
		e.lease, e.changedAt = lease, time.Now()
	}
	// Deleting a lease does not stop its leader, so even then it has to expire.
	if leader := e.leader(); leader != "" && leader != e.identity &&
		time.Since(e.changedAt) < time.Duration(ptr.Deref(e.lease.Spec.LeaseDurationSeconds, 0))*time.Second {
		return false
	}
	if deleted {
		e.lease = nil
	}
	return e.write(ctx, e.identity)
}

// write succeeds only if the lease is still as it was last seen.
func (e *elector) write(ctx context.Context, leader string) bool {
	next, send := &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Namespace: e.key.Namespace, Name: e.key.Name}}, e.leases.Create
	if e.lease != nil {
		next, send = e.lease.DeepCopy(), e.leases.Update
	}
	now := metav1.NowMicro()
	if leader != e.leader() {
		next.Spec.AcquireTime = &now
	}
	next.TypeMeta = metav1.TypeMeta{APIVersion: coordinationv1.SchemeGroupVersion.String(), Kind: "Lease"}
	next.Spec.HolderIdentity, next.Spec.RenewTime = &leader, &now
	next.Spec.LeaseDurationSeconds = new(int32((e.duration + time.Second - 1) / time.Second)) //nolint:gosec // A few seconds.
	lease, err := send(ctx, next)
	if err != nil {
		e.logRefusal(err)
		return false
	}
	e.lease, e.changedAt, e.refusalLogged = lease, time.Now(), false
	return true
}

func (e *elector) logRefusal(err error) {
	if pass.IsRefusal(err) && !e.refusalLogged {
		e.refusalLogged = true
		e.log.Error("cannot use the lease", "lease", e.key.String(), "error", err)
	}
}
