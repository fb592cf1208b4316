package controller

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/petiole/petiole/internal/contract/tenancy"
	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/kube"
)

// admissionLag lets a pod that was admitted under the old rules be stored, and other API servers catch up.
const admissionLag = time.Second

// errStartedWithout is for a pod that was bound to a node whose kubelet did not know the resource yet.
var errStartedWithout = errors.New("runs without the device that it requests, which it would get at its next restart")

// verdict is a Configuration's Restricted condition, for as long as its basis stays.
type verdict struct {
	basis     string
	condition metav1.Condition
}

// audit is the search for pods that got in before a list was in force. Admission never looks at them again.
type audit struct {
	basis string
	// due is when to look next. It is zero once none is left.
	due      time.Time
	searched bool
	earlier  []earlierPod
	// refusal says why a pod that still waits for a device could not be stopped.
	refusal error
}

type earlierPod struct {
	kube.PodMeta
	resource string
}

func (p earlierPod) key() api.Key { return api.Key{Namespace: p.Namespace, Name: p.Name} }

// judge publishes the verdicts, and returns how soon one of them may change by itself.
func (g *gatekeeper) judge(ctx context.Context, restricted []*api.Configuration, plan tenancy.Plan) (wait time.Duration, err error) {
	verdicts, audits := map[api.Key]verdict{}, map[api.Key]*audit{}
	for _, c := range restricted {
		key, v := c.Key(), verdict{basis: basisOf(c)}
		switch obstacle, hindered := plan.Obstacles[key]; {
		case errors.Is(g.trouble, errPolicyMissing):
			v.condition = condition(metav1.ConditionFalse, tenancy.ReasonPolicyMissing, g.trouble.Error())
		case g.trouble != nil:
			v.condition = condition(metav1.ConditionFalse, tenancy.ReasonRulesNotWritten, "the controller cannot keep the admission policy's rules: "+g.trouble.Error())
		case obstacle.Reason == tenancy.ReasonUnnamed:
			v.condition = condition(metav1.ConditionUnknown, string(obstacle.Reason), obstacle.Message)
		case hindered:
			v.condition = condition(metav1.ConditionFalse, string(obstacle.Reason), obstacle.Message)
		default:
			audits[key] = g.audits[key]
			if audits[key] == nil || audits[key].basis != v.basis {
				audits[key] = &audit{basis: v.basis, due: time.Now().Add(admissionLag)}
			}
			continue
		}
		verdicts[key] = v
	}
	g.audits = audits
	err = errors.Join(g.search(ctx, restricted), g.followUp(ctx))
	wait = policyRecheck
	for key, a := range audits {
		if !a.due.IsZero() {
			wait = min(wait, max(time.Until(a.due), passInterval))
		}
		if a.searched || a.refusal != nil {
			verdicts[key] = verdict{a.basis, a.condition()}
		}
	}
	g.publish(verdicts)
	return wait, err
}

func (a *audit) condition() metav1.Condition {
	if a.refusal != nil {
		return condition(metav1.ConditionFalse, "WaitingPods", a.refusal.Error())
	}
	if len(a.earlier) == 0 {
		return condition(metav1.ConditionTrue, "InForce", "")
	}
	first, others := a.earlier[0], ""
	if len(a.earlier) > 1 {
		others = fmt.Sprintf(", like up to %d more", len(a.earlier)-1)
	}
	return condition(metav1.ConditionFalse, tenancy.ReasonEarlierPods, fmt.Sprintf(
		"pod %s requests %s and was admitted before the list was in force%s; delete it, or allow its namespace", first.key(), first.resource, others))
}

// search lists the cluster's pods once for all new audits that are due. It stops those that could still get a device.
func (g *gatekeeper) search(ctx context.Context, restricted []*api.Configuration) error {
	// By the rule's owner, which Configurations that share a name have in common.
	due := map[api.Key][]*audit{}
	for _, c := range restricted {
		if a := g.audits[c.Key()]; a != nil && !a.searched && !time.Now().Before(a.due) {
			owner := g.stored[c.Status.ResourceName].Owner()
			due[owner] = append(due[owner], a)
		}
	}
	if len(due) == 0 {
		return nil
	}
	pods, err := g.options.Client.Pods().List(ctx, kube.Selector{Fields: "status.phase!=Succeeded,status.phase!=Failed"})
	if err != nil {
		return err
	}
	holders := g.holderPods()
	earlier, refusals := map[api.Key][]earlierPod{}, map[api.Key]error{}
	for _, pod := range pods {
		for owner, resource := range g.closedTo(pod) {
			switch found := (earlierPod{pod.PodMeta, resource}); {
			case due[owner] == nil:
			case holders[found.key().String()]:
				earlier[owner] = append(earlier[owner], found)
			case refusals[owner] != nil:
			case pod.Status.StartTime == "":
				refusals[owner] = g.stop(ctx, found, owner)
			default:
				refusals[owner] = fmt.Errorf("no device is offered while pod %s %w; delete it", found.key(), errStartedWithout)
			}
		}
	}
	for owner, audits := range due {
		if err := refusals[owner]; err != nil && !isRefusal(err) && !errors.Is(err, errStartedWithout) {
			return err
		}
		for _, a := range audits {
			a.searched, a.earlier, a.refusal = refusals[owner] == nil, earlier[owner], refusals[owner]
			if a.refusal != nil {
				a.due = time.Now().Add(policyRecheck)
			}
		}
	}
	return nil
}

// holderPods has the pods that an Instance names, as namespace/name.
func (g *gatekeeper) holderPods() map[string]bool {
	pods := map[string]bool{}
	for _, device := range g.instances.all() {
		for _, holder := range device.Status.Holders {
			pods[holder.Pod] = true
		}
	}
	return pods
}

// closedTo returns one resource for each Configuration whose rule a pod breaks.
func (g *gatekeeper) closedTo(pod kube.Pod) map[api.Key]string {
	closed := map[api.Key]string{}
	for _, container := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
		for _, name := range slices.Sorted(maps.Keys(container.Resources.Limits)) {
			if rule, amount := g.stored.For(name), container.Resources.Limits[name]; !amount.IsZero() && !rule.Allows(pod.Namespace) {
				closed[rule.Owner()] = cmp.Or(closed[rule.Owner()], name)
			}
		}
	}
	return closed
}

// stop fails a pod that no kubelet has admitted yet, as a kubelet would. Agents offer nothing while it
// waits, since an Allocate does not say which pod it is for.
func (g *gatekeeper) stop(ctx context.Context, pod earlierPod, owner api.Key) error {
	message := fmt.Sprintf("the resource %s belongs to Configuration %s, whose spec.allowedNamespaces does not list %s", pod.resource, owner, pod.Namespace)
	patch := kube.Object{
		"metadata": kube.Object{"uid": pod.UID},
		"status":   kube.Object{"phase": "Failed", "reason": "NamespaceNotAllowed", "message": message},
	}.JSON()
	err := g.podAPI.MergePatch(ctx, pod.key(), patch, "status")
	if apierrors.IsNotFound(err) {
		return nil
	}
	if err != nil {
		return fmt.Errorf("no device is offered while pod %s waits for %s, and it cannot be stopped: %w", pod.key(), pod.resource, err)
	}
	g.log.Info("stopped a pod of a namespace that is not allowed", "pod", pod.key().String(), "resource", pod.resource)
	return nil
}

// followUp asks after each audit's first pod, until it finds one that is still there.
func (g *gatekeeper) followUp(ctx context.Context) error {
	for _, a := range g.audits {
		if !a.searched || a.due.IsZero() || time.Now().Before(a.due) {
			continue
		}
		for ; len(a.earlier) > 0; a.earlier = a.earlier[1:] {
			pod, err := g.options.Client.Pods().Get(ctx, a.earlier[0].key())
			if err != nil && !apierrors.IsNotFound(err) {
				return err
			}
			if err == nil && pod.UID == a.earlier[0].UID && !pod.Finished() {
				break
			}
		}
		a.due = (time.Time{})
		if len(a.earlier) > 0 {
			a.due = time.Now().Add(refusalRetry)
		}
	}
	return nil
}

func (t *term) publish(verdicts map[api.Key]verdict) {
	t.mu.Lock()
	before := t.verdicts
	t.verdicts = verdicts
	t.mu.Unlock()
	for key, v := range verdicts {
		if before[key] != v {
			t.passes.Add(groupKey(key.Namespace, key.Name))
		}
	}
}

func (p *pass) restrictedCondition() metav1.Condition {
	p.mu.Lock()
	v, judged := p.verdicts[p.config.Key()]
	p.mu.Unlock()
	if judged && v.basis == basisOf(p.config) {
		return v.condition
	}
	// A new leader needs a second to judge, in which the last one's word stands.
	if last := meta.FindStatusCondition(p.config.Status.Conditions, api.ConditionRestricted); last != nil && last.ObservedGeneration == p.config.Generation {
		return condition(last.Status, last.Reason, last.Message)
	}
	return condition(metav1.ConditionUnknown, string(tenancy.ReasonUnnamed), "the list is not known to be in force yet")
}
