package migrate

import (
	"cmp"
	"context"
	"slices"
	"strings"

	authorizationv1 "k8s.io/api/authorization/v1"

	"github.com/petiole/petiole/internal/kubectl/survey"
	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/kube"
)

type reference struct {
	*api.KeyRef
	property, kind string
}

func (config *configuration) references() (all []reference) {
	for _, property := range config.spec.DiscoveryHandler.DiscoveryProperties {
		switch from := property.ValueFrom; {
		case from == nil:
		case from.SecretKeyRef != nil:
			all = append(all, reference{from.SecretKeyRef, property.Name, "Secret"})
		case from.ConfigMapKeyRef != nil:
			all = append(all, reference{from.ConfigMapKeyRef, property.Name, "ConfigMap"})
		}
	}
	return all
}

// checkReferences asks whether Petiole's agent may read what Akri's does. It reads no value.
func (c *cluster) checkReferences(ctx context.Context, client *kube.Client, found *findings) {
	agent, account := c.workloads[petioleAgent], api.Key{Namespace: "petiole-system", Name: petioleAgent}
	if agent != nil {
		account = api.Key{Namespace: agent.Namespace, Name: cmp.Or(agent.Spec.Template.Spec.ServiceAccountName, "default")}
	}
	asked := map[authorizationv1.ResourceAttributes]bool{}
	for _, config := range c.configurations {
		about, home := configurationKind.of(&config.Meta), config.Meta.Namespace
		for _, ref := range config.references() {
			namespace := cmp.Or(ref.Namespace, "default")
			if ref.Namespace == "" && home != namespace {
				found.add(Blocker, about, "property %s names no namespace for %s %s: Akri reads default, and Petiole would read %s; write out the one that you mean",
					ref.property, ref.kind, ref.Name, home)
				continue
			}
			if namespace != home && !slices.Contains(agent.listFlag("reference-namespaces"), namespace) {
				found.add(Blocker, about, "reads %s %s/%s from another namespace; copy it, or add %[2]s to the agent's --reference-namespaces",
					ref.kind, namespace, ref.Name)
			}
			access := authorizationv1.ResourceAttributes{Verb: "get", Resource: strings.ToLower(ref.kind) + "s", Namespace: namespace, Name: ref.Name}
			if asked[access] {
				continue
			}
			asked[access] = true
			switch allowed, err := survey.MayAccess(ctx, client, account, access); {
			case err != nil:
				found.add(Warning, about, "cannot tell whether Petiole's agent may read %s %s/%s: %v", ref.kind, namespace, ref.Name, err)
			case !allowed:
				found.add(Blocker, about,
					"Petiole's agent may not read %s %s/%s; allow it with: kubectl -n %[2]s create rolebinding petiole-references --clusterrole petiole-references --serviceaccount %[4]s:%s",
					ref.kind, namespace, ref.Name, account.Namespace, account.Name)
			}
		}
	}
}
