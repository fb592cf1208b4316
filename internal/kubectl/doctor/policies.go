package doctor

import (
	"slices"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	"k8s.io/apimachinery/pkg/api/meta"

	"github.com/petiole/petiole/internal/contract/tenancy"
	"github.com/petiole/petiole/internal/kubectl/diagnose"
	"github.com/petiole/petiole/pkg/api"
)

// enforced returns the policies that a binding makes deny.
func (in *Install) enforced() []admissionv1.ValidatingAdmissionPolicy {
	return slices.DeleteFunc(slices.Clone(in.Policies), func(policy admissionv1.ValidatingAdmissionPolicy) bool {
		return !slices.ContainsFunc(in.Bindings, func(binding admissionv1.ValidatingAdmissionPolicyBinding) bool {
			return binding.Spec.PolicyName == policy.Name && slices.Contains(binding.Spec.ValidationActions, admissionv1.Deny)
		})
	})
}

// policies checks which service account a policy names: one for another namespace's account guards nothing.
func (in *Install) policies() (found results) {
	const apply = "Apply this release's admission policies, with the namespace that Petiole is installed in."
	enforced := in.enforced()
	for _, w := range in.workloads() {
		if w.name != diagnose.AgentName {
			continue
		}
		open := []string{"agentstatuses", "configurations/status", "events", "instances", "nodes/status"}
		for _, policy := range enforced {
			if policy.Spec.MatchConstraints == nil || !slices.ContainsFunc(policy.Spec.MatchConditions, func(c admissionv1.MatchCondition) bool {
				return strings.Contains(strings.ReplaceAll(c.Expression, `"`, "'"), "'"+User(w.account)+"'")
			}) {
				continue
			}
			for _, rule := range policy.Spec.MatchConstraints.ResourceRules {
				open = slices.DeleteFunc(open, func(resource string) bool { return slices.Contains(rule.Resources, resource) })
			}
		}
		if len(open) > 0 {
			found.add(Warning, apply, "No admission policy holds service account %s to its own node's %s.", w.account, strings.Join(open, ", "))
		}
	}
	if !slices.ContainsFunc(enforced, func(policy admissionv1.ValidatingAdmissionPolicy) bool { return policy.Name == tenancy.Name }) {
		state := Warning
		if slices.ContainsFunc(in.Configurations, func(c api.Configuration) bool { return c.Spec.AllowedNamespaces != nil }) {
			state = Failed
		}
		found.add(state, apply, "The admission policy %s is not in force, so spec.allowedNamespaces restricts nothing.", tenancy.Name)
	} else if c, cause := in.unenforced(); c != nil {
		found.add(Failed, apply, "spec.allowedNamespaces of %s is not in force: %s.", c.Key(), cause)
	}
	if len(in.DaemonSets) == 0 && len(found) == 0 {
		found.add(Unknown, "", "There is no agent to check them against.")
	}
	return found.orOK("They hold each agent to its own node, and enforce spec.allowedNamespaces.")
}

// unenforced goes by the controller's condition, since a bound policy without its rules admits every pod.
func (in *Install) unenforced() (c *api.Configuration, cause string) {
	for i := range in.Configurations {
		found := meta.FindStatusCondition(in.Configurations[i].Status.Conditions, api.ConditionRestricted)
		if found != nil && (found.Reason == tenancy.ReasonPolicyMissing || found.Reason == tenancy.ReasonRulesNotWritten) {
			return &in.Configurations[i], found.Message
		}
	}
	return nil, ""
}
