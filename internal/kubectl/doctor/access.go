package doctor

import (
	"maps"
	"path"
	"slices"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	"k8s.io/apimachinery/pkg/api/meta"

	"github.com/petiole/petiole/internal/contract/pool"
	"github.com/petiole/petiole/internal/contract/tenancy"
	"github.com/petiole/petiole/internal/kubectl/diagnose"
	"github.com/petiole/petiole/pkg/api"
)

// Right is something that a service account must be allowed.
type Right struct {
	Account api.Key
	authorizationv1.ResourceAttributes
}

// User is the name under which a service account makes requests.
func User(account api.Key) string {
	return "system:serviceaccount:" + account.Namespace + ":" + account.Name
}

// rule is a line of a role. One with a name, or that is local, is of the workload's own namespace.
type rule struct {
	group, resource, verbs, name string
	local                        bool
	// dra is set if only a Configuration with spec.allocation: DRA needs it.
	dra bool
}

// rulesOf is what deploy/ grants; a test keeps the two the same.
func rulesOf(w workload) []rule {
	if w.name == diagnose.AgentName {
		return []rule{
			{group: api.Group, resource: "configurations", verbs: "list watch"},
			{group: api.Group, resource: "configurations/status", verbs: "patch"},
			{group: api.Group, resource: "instances", verbs: "get list watch create update delete"},
			{group: api.Group, resource: "agentstatuses", verbs: "get list watch create update delete"},
			{resource: "nodes", verbs: "list watch"},
			{resource: "nodes/status", verbs: "patch"},
			{resource: "pods", verbs: "list watch"},
			{resource: "events", verbs: "create patch"},
			{group: pool.API.Group, resource: "resourceslices", verbs: "list watch create update delete", dra: true},
			{group: pool.API.Group, resource: "resourceclaims", verbs: "get", dra: true},
		}
	}
	return []rule{
		{group: api.Group, resource: "configurations", verbs: "get list watch patch"},
		{group: api.Group, resource: "configurations/status", verbs: "patch"},
		{group: api.Group, resource: "instances", verbs: "get list watch update patch delete"},
		{group: api.Group, resource: "configurations/finalizers", verbs: "update"},
		{group: api.Group, resource: "instances/finalizers", verbs: "update"},
		{group: api.Group, resource: "agentstatuses", verbs: "list watch"},
		{resource: "nodes", verbs: "get list watch"},
		{resource: "pods", verbs: "get list watch create patch delete"},
		{resource: "nodes/status", verbs: "patch"},
		{resource: "pods/status", verbs: "patch"},
		{resource: "pods/eviction", verbs: "create"},
		{group: "batch", resource: "jobs", verbs: "list watch create patch delete"},
		{resource: "services", verbs: "list watch create update delete"},
		{resource: "events", verbs: "list watch create patch"},
		{group: "coordination.k8s.io", resource: "leases", verbs: "create", local: true},
		{group: "coordination.k8s.io", resource: "leases", verbs: "get update", name: diagnose.ControllerName, local: true},
		{resource: "serviceaccounts", verbs: "get patch", name: tenancy.Name, local: true},
		{resource: "nodes", verbs: "patch", dra: true},
		{group: pool.API.Group, resource: "deviceclasses", verbs: "list watch create update delete", dra: true},
		{group: pool.API.Group, resource: "resourceslices", verbs: "list watch create update delete", dra: true},
		{group: pool.API.Group, resource: "resourceclaimtemplates", verbs: "list watch create delete", dra: true},
		{group: pool.API.Group, resource: "resourceclaims", verbs: "list watch", dra: true},
	}
}

// Rights are those that the installed workloads need.
func (in *Install) Rights() (rights []Right) {
	for _, w := range in.workloads() {
		noPatch, _ := diagnose.Flag(w.spec, "no-node-patch")
		for _, r := range rulesOf(w) {
			resource, subresource, _ := strings.Cut(r.resource, "/")
			if r.resource == "nodes/status" && noPatch == "true" || r.dra && !in.UsesDRA() {
				continue
			}
			namespace := "" // Even with --namespaces, both watch the whole cluster.
			if r.local {
				namespace = w.account.Namespace
			}
			for verb := range strings.FieldsSeq(r.verbs) {
				rights = append(rights, Right{w.account, authorizationv1.ResourceAttributes{
					Namespace: namespace, Verb: verb, Group: r.group, Resource: resource, Subresource: subresource, Name: r.name,
				}})
			}
		}
	}
	return rights
}

func (in *Install) rbac() (found results) {
	if len(in.workloads()) == 0 {
		found.add(Unknown, "", "There is no workload to check.")
	}
	lacking := map[api.Key][]string{}
	for _, right := range in.Denied {
		lacking[right.Account] = append(lacking[right.Account], right.Verb+" "+path.Join(right.Resource, right.Subresource))
	}
	for _, account := range slices.SortedFunc(maps.Keys(lacking), api.Key.Compare) {
		found.add(Failed, "Apply this release's roles and bindings again.", "Service account %s may not %s.", account, diagnose.Some(lacking[account]))
	}
	return found.orOK("The service accounts have all %d rights that they need.", len(in.Rights()))
}

// enforced returns the policies that a binding makes deny.
func (in *Install) enforced() []admissionv1.ValidatingAdmissionPolicy {
	return slices.DeleteFunc(slices.Clone(in.Policies), func(policy admissionv1.ValidatingAdmissionPolicy) bool {
		return !slices.ContainsFunc(in.Bindings, func(binding admissionv1.ValidatingAdmissionPolicyBinding) bool {
			return binding.Spec.PolicyName == policy.Name && slices.Contains(binding.Spec.ValidationActions, admissionv1.Deny)
		})
	})
}

func covers(policy admissionv1.ValidatingAdmissionPolicy, resource string) bool {
	match := policy.Spec.MatchConstraints
	return match != nil && slices.ContainsFunc(match.ResourceRules, func(rule admissionv1.NamedRuleWithOperations) bool {
		return slices.Contains(rule.Resources, resource)
	})
}

// unguarded checks which service account a policy names: one for another namespace's account guards nothing.
func unguarded(enforced []admissionv1.ValidatingAdmissionPolicy, account api.Key, resources ...string) []string {
	for _, policy := range enforced {
		if slices.ContainsFunc(policy.Spec.MatchConditions, func(c admissionv1.MatchCondition) bool {
			return strings.Contains(strings.ReplaceAll(c.Expression, `"`, "'"), "'"+User(account)+"'")
		}) {
			resources = slices.DeleteFunc(resources, func(resource string) bool { return covers(policy, resource) })
		}
	}
	return resources
}

func (in *Install) policies() (found results) {
	const apply = "Apply this release's admission policies, with the namespace that Petiole is installed in."
	enforced := in.enforced()
	for _, w := range in.workloads() {
		if w.name != diagnose.AgentName {
			continue
		}
		open := unguarded(enforced, w.account, "agentstatuses", "configurations/status", "events", "instances", "nodes/status")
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
	if in.UsesDRA() {
		in.draPolicies(enforced, apply, &found)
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
