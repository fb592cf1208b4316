package apitest

import (
	"encoding/json"
	"os"
	"slices"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/yaml"
)

// right is one verb on one resource. An empty namespace or name stands for all.
type right struct {
	verb string
	schema.GroupResource
	namespace, name string
}

func (r right) String() string {
	return strings.Join(strings.Fields(strings.Join([]string{r.verb, r.GroupResource.String(), r.namespace, r.name}, " ")), " ")
}

// covers knows no wildcard, so one in a role always counts as unused.
func (r right) covers(need right) bool {
	return r.verb == need.verb && r.GroupResource == need.GroupResource &&
		(r.namespace == "" || r.namespace == need.namespace) && (r.name == "" || r.name == need.name)
}

// Rights holds the requests so far against the roles in a manifest. It returns what the requests
// need and no role grants, and what a role grants and no request has needed.
func (s *Server) Rights(manifest string) (missing, unused []string) {
	s.t.Helper()
	granted, needed := s.readRights(manifest), []right{}
	for _, request := range s.Requests(Match{}) {
		needed = append(needed, request.needs()...)
	}
	for _, need := range needed {
		if !slices.ContainsFunc(granted, func(r right) bool { return r.covers(need) }) && !slices.Contains(missing, need.String()) {
			missing = append(missing, need.String())
		}
	}
	for _, r := range granted {
		if !slices.ContainsFunc(needed, r.covers) {
			unused = append(unused, r.String())
		}
	}
	return missing, unused
}

func (s *Server) readRights(manifest string) (rights []right) {
	s.t.Helper()
	content, err := os.ReadFile(manifest)
	if err != nil {
		s.t.Fatal(err)
	}
	for document := range strings.SplitSeq(string(content), "\n---\n") {
		var role rbacv1.Role
		if err := yaml.Unmarshal([]byte(document), &role); err != nil {
			s.t.Fatal(err)
		}
		for _, rule := range role.Rules {
			rights = append(rights, rightsOf(role.Namespace, rule)...)
		}
	}
	return rights
}

func rightsOf(namespace string, rule rbacv1.PolicyRule) (rights []right) {
	if len(rule.ResourceNames) == 0 {
		rule.ResourceNames = []string{""}
	}
	for _, verb := range rule.Verbs {
		for _, url := range rule.NonResourceURLs {
			rights = append(rights, right{verb: verb, name: url})
		}
		for _, group := range rule.APIGroups {
			for _, resource := range rule.Resources {
				for _, name := range rule.ResourceNames {
					rights = append(rights, right{verb, schema.GroupResource{Group: group, Resource: resource}, namespace, name})
				}
			}
		}
	}
	return rights
}

// needs includes what the admission plugin OwnerReferencesPermissionEnforcement asks for.
func (r Request) needs() []right {
	resource := schema.GroupResource{Group: r.Group, Resource: strings.TrimSuffix(r.Resource+"/"+r.Subresource, "/")}
	needs := []right{{r.Verb, resource, r.Key.Namespace, r.Key.Name}}
	if r.Verb == "update" && r.Resource == AgentStatuses { // Its owner changes when its Node is created again.
		needs = append(needs, right{"delete", resource, r.Key.Namespace, r.Key.Name})
	}
	var created metav1.PartialObjectMetadata
	if r.Verb != "create" || json.Unmarshal(r.Body, &created) != nil {
		return needs
	}
	for _, owner := range created.OwnerReferences {
		if owner.BlockOwnerDeletion != nil && *owner.BlockOwnerDeletion {
			kind := schema.FromAPIVersionAndKind(owner.APIVersion, owner.Kind)
			finalizers := schema.GroupResource{Group: kind.Group, Resource: strings.ToLower(kind.Kind) + "s/finalizers"}
			needs = append(needs, right{"update", finalizers, r.Key.Namespace, owner.Name})
		}
	}
	return needs
}
