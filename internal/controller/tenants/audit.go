package tenants

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/petiole/petiole/internal/contract/tenancy"
	"github.com/petiole/petiole/internal/controller/pass"
	"github.com/petiole/petiole/internal/controller/view"
	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/kube"
)

// admissionLag lets a pod that was admitted under the old rules be stored, and other API servers catch up.
const admissionLag = time.Second

// errStartedWithout is for a pod that was bound to a node whose kubelet did not know the resource yet.
var errStartedWithout = errors.New("runs without the device that it requests, which it would get at its next restart")

// audit is the search for pods that got in before a list was in force. Admission never looks at them again.
type audit struct {
	basis basis
	// due is when to look next. It is zero once no such pod is left.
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

// auditor has an audit for each Configuration whose list is enforced.
type auditor struct {
	pods      kube.Resource[kube.Pod]
	instances *view.Store[api.Instance]
	log       *slog.Logger
	audits    map[api.Key]*audit
}

// reset has every audit start again.
func (r *auditor) reset() { r.audits = nil }

// run starts an audit for each new or changed Configuration, and carries on with those that are due.
func (r *auditor) run(ctx context.Context, enforced []*api.Configuration, rules tenancy.Rules) error {
	audits := map[api.Key]*audit{}
	for _, c := range enforced {
		a := r.audits[c.Key()]
		if a == nil || a.basis != basisOf(c) {
			a = &audit{basis: basisOf(c), due: time.Now().Add(admissionLag)}
		}
		audits[c.Key()] = a
	}
	r.audits = audits
	return errors.Join(r.search(ctx, enforced, rules), r.followUp(ctx))
}

// addVerdicts adds those that the audits have reached, and returns how soon run is due again.
func (r *auditor) addVerdicts(verdicts map[api.Key]verdict) (wait time.Duration) {
	wait = PolicyRecheck
	for key, a := range r.audits {
		if !a.due.IsZero() {
			wait = min(wait, max(time.Until(a.due), pass.Interval))
		}
		if a.searched || a.refusal != nil {
			verdicts[key] = verdict{a.basis, a.condition()}
		}
	}
	return wait
}

func (a *audit) condition() metav1.Condition {
	if a.refusal != nil {
		return pass.Condition(metav1.ConditionFalse, "WaitingPods", a.refusal.Error())
	}
	if len(a.earlier) == 0 {
		return pass.Condition(metav1.ConditionTrue, "InForce", "")
	}
	first, others := a.earlier[0], ""
	if len(a.earlier) > 1 {
		others = fmt.Sprintf(", like up to %d more", len(a.earlier)-1)
	}
	return pass.Condition(metav1.ConditionFalse, tenancy.ReasonEarlierPods, fmt.Sprintf(
		"pod %s requests %s and was admitted before the list was in force%s; delete it, or allow its namespace",
		first.Key(), first.resource, others))
}

// search lists the cluster's pods once for all new audits that are due. It stops those that could still get a device.
func (r *auditor) search(ctx context.Context, enforced []*api.Configuration, rules tenancy.Rules) error {
	// Configurations may share a resource name, so audits are grouped by the owner of its rule.
	due := map[api.Key][]*audit{}
	for _, c := range enforced {
		if a := r.audits[c.Key()]; !a.searched && !time.Now().Before(a.due) {
			owner := rules[c.Status.ResourceName].Owner()
			due[owner] = append(due[owner], a)
		}
	}
	if len(due) == 0 {
		return nil
	}
	pods, err := r.pods.List(ctx, kube.Selector{Fields: "status.phase!=Succeeded,status.phase!=Failed"})
	if err != nil {
		return err
	}
	holders, claimed := r.holderPods(enforced)
	earlier, refusals := map[api.Key][]earlierPod{}, map[api.Key]error{}
	for _, pod := range pods {
		for owner, resource := range forbiddenResources(pod, rules, claimed[pod.Key().String()]) {
			switch found := (earlierPod{pod.PodMeta, resource}); {
			case due[owner] == nil:
			case holders[found.Key().String()]:
				earlier[owner] = append(earlier[owner], found)
			case refusals[owner] != nil:
			case pod.Status.StartTime == "":
				refusals[owner] = r.stop(ctx, found, owner)
			default:
				refusals[owner] = fmt.Errorf("no device is offered while pod %s %w; delete it", found.Key(), errStartedWithout)
			}
		}
	}
	for owner, audits := range due {
		if err := refusals[owner]; err != nil && !pass.IsRefusal(err) && !errors.Is(err, errStartedWithout) {
			return err
		}
		for _, a := range audits {
			a.searched, a.earlier, a.refusal = refusals[owner] == nil, earlier[owner], refusals[owner]
			if a.refusal != nil {
				a.due = time.Now().Add(PolicyRecheck)
			}
		}
	}
	return nil
}

// holderPods has the pods that an Instance names, as namespace/name. claimed has the Configurations
// of which each holds a device through a ResourceClaim.
func (r *auditor) holderPods(enforced []*api.Configuration) (pods map[string]bool, claimed map[string][]*api.Configuration) {
	pods, claimed = map[string]bool{}, map[string][]*api.Configuration{}
	for _, device := range r.instances.All() {
		for _, holder := range device.Status.Holders {
			pods[holder.Pod] = true
			owns := func(c *api.Configuration) bool {
				return c.Namespace == device.Namespace && c.Name == device.Spec.ConfigurationName
			}
			if at := slices.IndexFunc(enforced, owns); at >= 0 && holder.ResourceClaim.UID != "" {
				claimed[holder.Pod] = append(claimed[holder.Pod], enforced[at])
			}
		}
	}
	return pods, claimed
}

// forbiddenResources returns one resource for each Configuration whose rule a pod breaks.
func forbiddenResources(pod kube.Pod, rules tenancy.Rules, claimed []*api.Configuration) map[api.Key]string {
	forbidden := map[api.Key]string{}
	for _, c := range claimed {
		if rule := rules[c.Status.ResourceName]; !rule.Allows(pod.Namespace) {
			forbidden[rule.Owner()] = api.DeviceClassName(c.Key())
		}
	}
	for _, container := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
		for _, name := range slices.Sorted(maps.Keys(container.Resources.Limits)) {
			if rule, amount := rules.For(name), container.Resources.Limits[name]; !amount.IsZero() && !rule.Allows(pod.Namespace) {
				forbidden[rule.Owner()] = cmp.Or(forbidden[rule.Owner()], name)
			}
		}
	}
	return forbidden
}

// stop fails a pod that no kubelet has admitted yet, as a kubelet would. Agents offer nothing while it
// waits, since an Allocate does not say which pod it is for.
func (r *auditor) stop(ctx context.Context, pod earlierPod, owner api.Key) error {
	message := fmt.Sprintf("the resource %s belongs to Configuration %s, whose spec.allowedNamespaces does not list %s",
		pod.resource, owner, pod.Namespace)
	patch := kube.Object{
		"metadata": kube.Object{"uid": pod.UID},
		"status":   kube.Object{"phase": "Failed", "reason": "NamespaceNotAllowed", "message": message},
	}.JSON()
	err := r.pods.MergePatch(ctx, pod.Key(), patch, "status")
	if apierrors.IsNotFound(err) {
		return nil
	}
	if err != nil {
		return fmt.Errorf("no device is offered while pod %s waits for %s, and it cannot be stopped: %w", pod.Key(), pod.resource, err)
	}
	r.log.Info("stopped a pod of a namespace that is not allowed", "pod", pod.Key().String(), "resource", pod.resource)
	return nil
}

// followUp drops ended pods from the front of each audit's list, up to the first that still runs.
func (r *auditor) followUp(ctx context.Context) error {
	for _, a := range r.audits {
		if !a.searched || a.due.IsZero() || time.Now().Before(a.due) {
			continue
		}
		for ; len(a.earlier) > 0; a.earlier = a.earlier[1:] {
			pod, err := r.pods.Get(ctx, a.earlier[0].Key())
			if err != nil && !apierrors.IsNotFound(err) {
				return err
			}
			if err == nil && pod.UID == a.earlier[0].UID && !pod.Finished() {
				break
			}
		}
		a.due = time.Time{}
		if len(a.earlier) > 0 {
			a.due = time.Now().Add(pass.RefusalRetry)
		}
	}
	return nil
}
