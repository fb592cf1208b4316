// Package tenants enforces spec.allowedNamespaces. It keeps the rules of the admission policy, finds out
// whether they are in force, and looks for pods that were admitted before they were.
package tenants

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/petiole/petiole/internal/base/work"
	"github.com/petiole/petiole/internal/contract"
	"github.com/petiole/petiole/internal/contract/tenancy"
	"github.com/petiole/petiole/internal/controller/pass"
	"github.com/petiole/petiole/internal/controller/view"
	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/kube"
)

// Options are what a Gatekeeper needs.
type Options struct {
	Client *kube.Client
	// Namespace has the ServiceAccount with the rules. Served, unless it is empty, are the namespaces that count.
	Namespace      string
	Served         []string
	Configurations *view.Store[api.Configuration]
	Instances      *view.Store[api.Instance]
	Clock          *view.Clock
	Queue          work.Options
	// OnVerdict gets the group of each Configuration whose Condition has changed.
	OnVerdict func(api.Key)
	Log       *slog.Logger
}

// Gatekeeper decides each Configuration's Restricted condition.
type Gatekeeper struct {
	options Options
	queue   *work.Queue[struct{}]
	// policy and auditor belong to the queue's one worker.
	policy  *policy
	auditor *auditor

	mu       sync.Mutex
	verdicts map[api.Key]verdict
}

// basis is all of a Configuration that its rule depends on.
type basis struct {
	uid                  types.UID
	deleted              bool
	resource, namespaces string
}

func basisOf(c *api.Configuration) basis {
	return basis{c.UID, c.DeletionTimestamp != nil, c.Status.ResourceName, strings.Join(c.Spec.AllowedNamespaces, " ")}
}

// verdict is a Configuration's Restricted condition. It is valid while the basis stays the same.
type verdict struct {
	basis     basis
	condition metav1.Condition
}

// New returns a Gatekeeper that has not started.
func New(options Options) *Gatekeeper {
	g := &Gatekeeper{options: options, auditor: &auditor{pods: options.Client.Pods(), instances: options.Instances, log: options.Log}}
	g.policy = &policy{
		accounts:       kube.NewResource[metav1.PartialObjectMetadata](options.Client, corev1.SchemeGroupVersion.WithResource("serviceaccounts")),
		account:        api.Key{Namespace: options.Namespace, Name: tenancy.Name},
		configurations: options.Configurations, instances: options.Instances, onLapse: g.auditor.reset, log: options.Log,
	}
	g.queue = work.NewQueue(options.Queue, g.sync)
	return g
}

// Run works until ctx ends.
func (g *Gatekeeper) Run(ctx context.Context) { g.queue.Run(ctx) }

// Recheck has the Gatekeeper look at everything again. Call it whenever the clock starts.
func (g *Gatekeeper) Recheck() { g.queue.Add(struct{}{}) }

// ConfigurationChanged is a view.Handler.
func (g *Gatekeeper) ConfigurationChanged(before, after *api.Configuration) {
	if before == nil || after == nil || basisOf(before) != basisOf(after) {
		g.Recheck()
	}
}

// InstanceChanged is a view.Handler.
func (g *Gatekeeper) InstanceChanged(before, after *api.Instance) {
	if before == nil || after == nil || before.Status.ResourceName != after.Status.ResourceName {
		g.Recheck()
	}
}

// Condition returns the state of Restricted for a Configuration that lists namespaces.
func (g *Gatekeeper) Condition(c *api.Configuration) metav1.Condition {
	g.mu.Lock()
	v, judged := g.verdicts[c.Key()]
	g.mu.Unlock()
	if judged && v.basis == basisOf(c) {
		return v.condition
	}
	// A new leader needs a second for its verdict. Until then it repeats that of the last leader.
	if last := meta.FindStatusCondition(c.Status.Conditions, api.ConditionRestricted); last != nil && last.ObservedGeneration == c.Generation {
		return pass.Condition(last.Status, last.Reason, last.Message)
	}
	return pass.Condition(metav1.ConditionUnknown, string(tenancy.ReasonUnnamed), "the list is not known to be in force yet")
}

func (g *Gatekeeper) sync(ctx context.Context, _ struct{}) (wrote bool, err error) {
	if !g.options.Clock.Running() {
		return false, nil
	}
	// An unreadable Configuration must not pass for one without a list. Left out, it keeps its rule.
	configs := slices.DeleteFunc(g.options.Configurations.All(), func(c *api.Configuration) bool {
		return c.DeletionTimestamp != nil || !contract.ServesNamespace(g.options.Served, c.Namespace) || view.IsUnreadable(c)
	})
	restricted := slices.DeleteFunc(slices.Clone(configs), func(c *api.Configuration) bool { return !tenancy.IsRestricted(c) })
	if len(restricted) == 0 && g.policy.isEmpty() {
		g.auditor.reset()
		g.publish(nil)
		return false, nil
	}
	plan, err := g.policy.sync(ctx, configs)
	if err != nil {
		return false, err
	}
	verdicts := map[api.Key]verdict{}
	var enforced []*api.Configuration
	for _, c := range restricted {
		if condition, found := g.obstacle(c, plan); found {
			verdicts[c.Key()] = verdict{basisOf(c), condition}
		} else {
			enforced = append(enforced, c)
		}
	}
	err = g.auditor.run(ctx, enforced, g.policy.stored)
	wait := g.auditor.addVerdicts(verdicts)
	g.publish(verdicts)
	g.queue.AddAfter(struct{}{}, min(wait, g.policy.untilRecheck()))
	return true, err
}

// obstacle says why a Configuration's list is not enforced, if it is not.
func (g *Gatekeeper) obstacle(c *api.Configuration, plan tenancy.Plan) (condition metav1.Condition, found bool) {
	obstacle, found := plan.Obstacles[c.Key()]
	switch err := g.policy.err; {
	case errors.Is(err, errPolicyMissing):
		return pass.Condition(metav1.ConditionFalse, tenancy.ReasonPolicyMissing, err.Error()), true
	case err != nil:
		message := "the controller cannot keep the admission policy's rules: " + err.Error()
		return pass.Condition(metav1.ConditionFalse, tenancy.ReasonRulesNotWritten, message), true
	case obstacle.Reason == tenancy.ReasonUnnamed:
		return pass.Condition(metav1.ConditionUnknown, string(obstacle.Reason), obstacle.Message), true
	}
	return pass.Condition(metav1.ConditionFalse, string(obstacle.Reason), obstacle.Message), found
}

func (g *Gatekeeper) publish(verdicts map[api.Key]verdict) {
	g.mu.Lock()
	before := g.verdicts
	g.verdicts = verdicts
	g.mu.Unlock()
	for key, v := range verdicts {
		if before[key] != v {
			g.options.OnVerdict(view.GroupKey(key.Namespace, key.Name))
		}
	}
}
