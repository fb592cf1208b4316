package tenants

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/petiole/petiole/internal/base/async"
	"github.com/petiole/petiole/internal/base/work"
	"github.com/petiole/petiole/internal/contract/tenancy"
	"github.com/petiole/petiole/internal/controller/pass"
	"github.com/petiole/petiole/internal/controller/view"
	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/kube"
)

const (
	// PolicyRecheck is how soon a removed policy is noticed. It is polled, since a watch that is
	// refused would halt the whole controller, and only asking shows that a policy works.
	PolicyRecheck = 10 * time.Second
	// LingerFor keeps a deleted Configuration's rule, so that its devices are not open to all if it is created again.
	LingerFor = 10 * time.Minute
	// policyLag is how long the API server is given to load new rules, or a new policy.
	policyLag = 3 * time.Second
)

var errPolicyMissing = errors.New("the admission policy " + tenancy.Name +
	" is not in force, so any namespace may use the devices; apply deploy/tenant-policy.yaml")

// policy keeps the admission policy's rules, which are annotations of a ServiceAccount, and checks that they are in force.
type policy struct {
	accounts       kube.Resource[metav1.PartialObjectMetadata]
	account        api.Key
	configurations *view.Store[api.Configuration]
	instances      *view.Store[api.Instance]
	// onLapse is called when pods may have been admitted against the rules.
	onLapse func()
	log     *slog.Logger

	// stored is nil until it has been read.
	stored tenancy.Rules
	// err is why the rules were not in force at checkedAt.
	err       error
	checkedAt time.Time
	goneSince map[api.Key]time.Time
}

// isEmpty reports whether it is known that no rule is stored.
func (p *policy) isEmpty() bool { return p.stored != nil && len(p.stored) == 0 }

// sync stores and checks the rules if they have changed, or a check is due. It returns only errors that
// a retry will fix, and keeps others in p.err.
func (p *policy) sync(ctx context.Context, configs []*api.Configuration) (tenancy.Plan, error) {
	plan := p.plan(configs)
	if p.stored != nil && maps.Equal(plan.Rules, p.stored) && p.untilRecheck() > 0 {
		return plan, nil
	}
	plan, err := p.store(ctx, configs)
	if err == nil && (len(p.stored) > 0 || slices.ContainsFunc(configs, tenancy.IsRestricted)) {
		err = p.confirm(ctx)
	}
	if work.IsOutage(err) || apierrors.IsConflict(err) || ctx.Err() != nil {
		p.checkedAt = time.Time{}
		return plan, cmp.Or(err, ctx.Err())
	}
	p.err, p.checkedAt = err, time.Now()
	return plan, nil
}

func (p *policy) untilRecheck() time.Duration {
	if p.err != nil {
		return pass.RefusalRetry - time.Since(p.checkedAt)
	}
	return PolicyRecheck - time.Since(p.checkedAt)
}

func (p *policy) plan(configs []*api.Configuration) tenancy.Plan {
	cluster := tenancy.Cluster{Configurations: configs, Devices: p.instances.All(), Present: p.stored, Lingering: tenancy.Rules{}}
	live := map[api.Key]bool{}
	for _, c := range configs {
		live[c.Key()] = true
	}
	gone := map[api.Key]time.Time{}
	for name, rule := range p.stored {
		owner := rule.Owner()
		if live[owner] {
			continue
		}
		since, known := p.goneSince[owner]
		if c := p.configurations.Get(owner); !known || c != nil && view.IsUnreadable(c) {
			since = time.Now()
		}
		gone[owner] = since
		if time.Since(since) < LingerFor {
			cluster.Lingering[name] = rule
		}
	}
	p.goneSince = gone
	return cluster.Plan()
}

// store brings the stored rules up to date.
func (p *policy) store(ctx context.Context, configs []*api.Configuration) (tenancy.Plan, error) {
	account, err := p.accounts.Get(ctx, p.account)
	if apierrors.IsNotFound(err) {
		p.stored, err = tenancy.Rules{}, errPolicyMissing
	} else if pass.IsRefusal(err) && p.stored == nil {
		p.stored = tenancy.Rules{} // A cluster without tenants need not grant the right.
	}
	if err != nil {
		return tenancy.Plan{}, err
	}
	found := tenancy.Read(account.Annotations)
	if !maps.Equal(found, p.stored) {
		p.stored = found
		p.onLapse() // Somebody else wrote them.
	}
	plan := p.plan(configs)
	if maps.Equal(plan.Rules, found) && account.Annotations[tenancy.HashAnnotation] == found.Hash() {
		return plan, nil
	}
	patch := kube.Object{
		"metadata": kube.Object{"resourceVersion": account.ResourceVersion, "annotations": plan.Rules.Changes(found)},
	}.JSON()
	err = p.accounts.MergePatch(ctx, p.account, patch, "")
	if err == nil {
		p.stored = plan.Rules
		p.log.Info("wrote the tenants' rules", "count", len(plan.Rules))
	}
	return plan, err
}

// confirm makes a write that the policy refuses, until the refusal shows that it has loaded the stored rules.
func (p *policy) confirm(ctx context.Context) error {
	probe := kube.Object{"metadata": kube.Object{"annotations": kube.Object{tenancy.ProbeAnnotation: ""}}}.JSON()
	retry := async.Backoff{Min: work.FirstRetry, Max: time.Second}
	for began := time.Now(); ; {
		err := p.accounts.MergePatch(ctx, p.account, probe, "")
		hash, answered := tenancy.ProbeAnswer(err)
		switch {
		case err == nil && p.err != nil:
			return errPolicyMissing
		case err == nil:
			p.onLapse() // The policy is off, if only for a moment.
		case !answered:
			return err
		case hash == p.stored.Hash():
			return nil
		}
		if time.Since(began) >= policyLag || !async.Sleep(ctx, retry.Next(), nil) {
			return errPolicyMissing
		}
	}
}
