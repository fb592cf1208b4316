package controller

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/petiole/petiole/internal/base/async"
	"github.com/petiole/petiole/internal/base/work"
	"github.com/petiole/petiole/internal/contract/tenancy"
	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/kube"
)

const (
	// policyRecheck is how soon a removed policy is noticed. It is polled, since a watch that is
	// refused would halt the whole controller, and only asking shows that a policy works.
	policyRecheck = 10 * time.Second
	// policyLag is how long the API server is given to load new rules, or a new policy.
	policyLag = 3 * time.Second
	// lingerFor keeps a deleted Configuration's rule, so that creating it again opens no window.
	lingerFor = 10 * time.Minute
)

var errPolicyMissing = errors.New("the admission policy " + tenancy.Name + " is not in force, so any namespace may use the devices; apply deploy/tenant-policy.yaml")

// gatekeeper keeps the admission policy's rules, and finds out whether they are in force.
type gatekeeper struct {
	*term
	queue    *work.Queue[struct{}]
	accounts kube.Resource[metav1.PartialObjectMetadata]
	holder   api.Key

	// The rest belongs to the queue's one worker. stored is nil until it has been read.
	stored    tenancy.Rules
	checkedAt time.Time
	trouble   error
	goneSince map[api.Key]time.Time
	audits    map[api.Key]*audit
}

func newGatekeeper(t *term) *gatekeeper {
	g := &gatekeeper{
		term: t, holder: api.Key{Namespace: t.options.Namespace, Name: tenancy.Name},
		accounts: kube.NewResource[metav1.PartialObjectMetadata](t.options.Client, corev1.SchemeGroupVersion.WithResource("serviceaccounts")),
	}
	g.queue = work.NewQueue(t.queueOptions("keeping the tenants' rules", work.Options{Burst: passBurst, Interval: passInterval}), g.sync)
	passOnConfiguration, passOnDevice := t.configurations.changed, t.instances.changed
	t.configurations.changed = func(before, after *api.Configuration) {
		passOnConfiguration(before, after)
		if before == nil || after == nil || basisOf(before) != basisOf(after) {
			g.queue.Add(struct{}{})
		}
	}
	t.instances.changed = func(before, after *api.Instance) {
		passOnDevice(before, after)
		if before == nil || after == nil || before.Status.ResourceName != after.Status.ResourceName {
			g.queue.Add(struct{}{})
		}
	}
	return g
}

// basisOf is all of a Configuration that its rule depends on.
func basisOf(c *api.Configuration) string {
	return fmt.Sprint(c.UID, c.DeletionTimestamp == nil, c.Status.ResourceName, c.Spec.AllowedNamespaces)
}

func (g *gatekeeper) sync(ctx context.Context, _ struct{}) (wrote bool, err error) {
	if !g.clock.running() {
		return false, nil // followView asks again.
	}
	// One that cannot be read must not pass for one without a list. Its rule lingers.
	configs := slices.DeleteFunc(g.configurations.all(), func(c *api.Configuration) bool {
		return c.DeletionTimestamp != nil || !g.serves(c.Namespace) || isUnreadable(c)
	})
	restricted := slices.DeleteFunc(slices.Clone(configs), func(c *api.Configuration) bool { return !tenancy.IsRestricted(c) })
	if len(restricted) == 0 && g.stored != nil && len(g.stored) == 0 {
		g.audits = nil
		g.publish(nil)
		return false, nil
	}
	plan := g.plan(configs)
	if g.stored == nil || !maps.Equal(plan.Rules, g.stored) || time.Since(g.checkedAt) >= g.recheck() {
		plan, err = g.store(ctx, configs)
		if err == nil && len(restricted)+len(g.stored) > 0 {
			err = g.confirm(ctx)
		}
		if work.IsOutage(err) || apierrors.IsConflict(err) || ctx.Err() != nil {
			g.checkedAt = time.Time{}
			return false, err
		}
		g.trouble, g.checkedAt = err, time.Now()
	}
	wait, err := g.judge(ctx, restricted, plan)
	g.queue.AddAfter(struct{}{}, min(wait, g.recheck()-time.Since(g.checkedAt)))
	return true, err
}

func (g *gatekeeper) recheck() time.Duration {
	if g.trouble != nil {
		return refusalRetry
	}
	return policyRecheck
}

func (g *gatekeeper) plan(configs []*api.Configuration) tenancy.Plan {
	cluster := tenancy.Cluster{Configurations: configs, Devices: g.instances.all(), Present: g.stored, Lingering: tenancy.Rules{}}
	live := map[api.Key]bool{}
	for _, c := range configs {
		live[c.Key()] = true
	}
	gone := map[api.Key]time.Time{}
	for name, rule := range g.stored {
		owner := rule.Owner()
		if live[owner] {
			continue
		}
		since, known := g.goneSince[owner]
		if c := g.configurations.get(owner); !known || c != nil && isUnreadable(c) {
			since = time.Now()
		}
		gone[owner] = since
		if time.Since(since) < lingerFor {
			cluster.Lingering[name] = rule
		}
	}
	g.goneSince = gone
	return cluster.Plan()
}

// store brings the stored rules up to date.
func (g *gatekeeper) store(ctx context.Context, configs []*api.Configuration) (tenancy.Plan, error) {
	holder, err := g.accounts.Get(ctx, g.holder)
	if apierrors.IsNotFound(err) {
		g.stored, err = tenancy.Rules{}, errPolicyMissing
	} else if isRefusal(err) && g.stored == nil {
		g.stored = tenancy.Rules{} // A cluster without tenants need not grant the right.
	}
	if err != nil {
		return tenancy.Plan{}, err
	}
	found := tenancy.Read(holder.Annotations)
	if !maps.Equal(found, g.stored) {
		g.stored, g.audits = found, nil // Somebody else wrote them, so pods may have got in.
	}
	plan := g.plan(configs)
	if maps.Equal(plan.Rules, found) && holder.Annotations[tenancy.HashAnnotation] == found.Hash() {
		return plan, nil
	}
	patch := kube.Object{
		"metadata": kube.Object{"resourceVersion": holder.ResourceVersion, "annotations": plan.Rules.Changes(found)},
	}.JSON()
	err = g.accounts.MergePatch(ctx, g.holder, patch, "")
	if err == nil {
		g.stored = plan.Rules
		g.log.Info("wrote the tenants' rules", "count", len(plan.Rules))
	}
	return plan, err
}

// confirm makes a write that the policy refuses, with the hash of the rules that it has.
func (g *gatekeeper) confirm(ctx context.Context) error {
	probe := kube.Object{"metadata": kube.Object{"annotations": kube.Object{tenancy.ProbeAnnotation: ""}}}.JSON()
	retry := async.Backoff{Min: work.FirstRetry, Max: time.Second}
	for began := time.Now(); ; {
		switch err := g.accounts.MergePatch(ctx, g.holder, probe, ""); {
		case err == nil && g.trouble != nil:
			return errPolicyMissing
		case err == nil:
			g.audits = nil // It is off, if only for a moment.
		case !strings.Contains(err.Error(), tenancy.InForce):
			return err
		case strings.HasSuffix(err.Error(), strings.TrimSpace(tenancy.InForce+" "+g.stored.Hash())):
			return nil
		}
		if time.Since(began) >= policyLag || !async.Sleep(ctx, retry.Next(), nil) {
			return errPolicyMissing
		}
	}
}
