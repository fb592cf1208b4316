package controller

import (
	"cmp"
	"context"
	"encoding/json"
	"sync"
	"time"

	"github.com/go-logr/logr"
	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"

	"github.com/petiole/petiole/internal/work"
	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/kube"
)

const (
	leaseName            = "petiole-controller"
	defaultLeaseDuration = 15 * time.Second
	resignTimeout        = 2 * time.Second
)

// campaign leads whenever it can get the lease. Losing it only means standing by.
func (c *Controller) campaign(ctx context.Context) error {
	duration := cmp.Or(c.options.LeaseDuration, defaultLeaseDuration)
	lock := &leaseLock{
		controller: c, key: api.Key{Namespace: c.options.Namespace, Name: leaseName},
		leases: kube.NewResource[coordinationv1.Lease](c.options.Client, coordinationv1.SchemeGroupVersion.WithResource("leases")),
	}
	// The elector does not wait for a term to end, so this keeps two apart.
	var inOffice sync.Mutex
	for ctx.Err() == nil {
		elector, err := leaderelection.NewLeaderElector(leaderelection.LeaderElectionConfig{
			Lock: lock, LeaseDuration: duration, RenewDeadline: duration * 2 / 3, RetryPeriod: duration / 7,
			Callbacks: leaderelection.LeaderCallbacks{
				OnStartedLeading: func(ctx context.Context) {
					inOffice.Lock()
					defer inOffice.Unlock()
					c.lead(ctx)
				},
				OnStoppedLeading: func() {},
			},
		})
		if err != nil {
			return err
		}
		elector.Run(logr.NewContext(ctx, logr.Discard())) // It would log every try; the lock logs changes.
	}
	inOffice.Lock()
	defer inOffice.Unlock()
	lock.resign(ctx)
	return nil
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

// leaseLock is client-go's lock on our own client, which finds dead connections sooner.
type leaseLock struct {
	controller *Controller
	leases     kube.Resource[coordinationv1.Lease]
	key        api.Key
	lease      *coordinationv1.Lease
	refused    bool
}

func (l *leaseLock) Get(ctx context.Context) (*resourcelock.LeaderElectionRecord, []byte, error) {
	lease, err := l.leases.Get(ctx, l.key)
	if err != nil {
		return nil, nil, l.note(err)
	}
	l.lease = lease
	record := resourcelock.LeaseSpecToLeaderElectionRecord(&lease.Spec)
	raw, err := json.Marshal(lease.Spec) // The record's own JSON has whole seconds, and would hide a renewal.
	return record, raw, err
}

func (l *leaseLock) Create(ctx context.Context, record resourcelock.LeaderElectionRecord) error {
	return l.write(ctx, l.leases.Create, metav1.ObjectMeta{Namespace: l.key.Namespace, Name: l.key.Name}, record)
}

func (l *leaseLock) Update(ctx context.Context, record resourcelock.LeaderElectionRecord) error {
	if l.lease == nil {
		return l.Create(ctx, record)
	}
	return l.write(ctx, l.leases.Update, l.lease.ObjectMeta, record)
}

func (l *leaseLock) write(
	ctx context.Context, send func(context.Context, *coordinationv1.Lease) (*coordinationv1.Lease, error),
	meta metav1.ObjectMeta, record resourcelock.LeaderElectionRecord,
) error {
	lease, err := send(ctx, &coordinationv1.Lease{
		TypeMeta:   metav1.TypeMeta{APIVersion: "coordination.k8s.io/v1", Kind: "Lease"},
		ObjectMeta: meta, Spec: resourcelock.LeaderElectionRecordToLeaseSpec(&record),
	})
	if err == nil {
		l.lease, l.refused = lease, false
	}
	return l.note(err)
}

// resign spares the next leader the wait. The elector's own way would go on acting meanwhile, which
// after a failed renewal is for longer than the lease lasts.
func (l *leaseLock) resign(ctx context.Context) {
	if l.lease == nil {
		return
	}
	record := resourcelock.LeaseSpecToLeaderElectionRecord(&l.lease.Spec)
	if record.HolderIdentity != l.Identity() {
		return
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), resignTimeout)
	defer cancel()
	record.HolderIdentity = ""
	if _, _, err := l.Get(ctx); err == nil && resourcelock.LeaseSpecToLeaderElectionRecord(&l.lease.Spec).HolderIdentity == l.Identity() {
		_ = l.Update(ctx, *record) // It runs out by itself otherwise.
	}
}

func (l *leaseLock) note(err error) error {
	if isRefusal(err) && !l.refused {
		l.refused = true
		l.controller.log.Error("cannot use the lease", "lease", l.key.String(), "error", err)
	}
	return err
}

func (l *leaseLock) RecordEvent(string) {} // Terms are logged, and shown in petiole_leader.
func (l *leaseLock) Identity() string   { return l.controller.options.Identity }
func (l *leaseLock) Describe() string   { return l.key.String() }
