package doctor

import (
	"maps"
	"path"
	"slices"
	"strings"

	authorizationv1 "k8s.io/api/authorization/v1"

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
	}
}

// Rights are those that the installed workloads need.
func (in *Install) Rights() (rights []Right) {
	for _, w := range in.workloads() {
		noPatch, _ := diagnose.Flag(w.spec, "no-node-patch")
		for _, r := range rulesOf(w) {
			resource, subresource, _ := strings.Cut(r.resource, "/")
			if r.resource == "nodes/status" && noPatch == "true" {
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
