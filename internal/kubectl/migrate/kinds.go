package migrate

import (
	"context"
	"fmt"
	"path"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/kube"
)

// kind is where objects are, and what kubectl calls them.
type kind struct{ name, group, version, plural string }

var (
	configurationKind = kind{api.KindConfiguration, api.Group, api.Version, "configurations"}
	instanceKind      = kind{api.KindInstance, api.Group, api.Version, "instances"}
	agentStatusKind   = kind{api.KindAgentStatus, api.Group, api.Version, "agentstatuses"}
	crdKind           = kind{"CustomResourceDefinition", "apiextensions.k8s.io", "v1", "customresourcedefinitions"}
	webhookKind       = kind{"ValidatingWebhookConfiguration", "admissionregistration.k8s.io", "v1", "validatingwebhookconfigurations"}
	daemonSetKind     = kind{"DaemonSet", "apps", "v1", "daemonsets"}
	deploymentKind    = kind{"Deployment", "apps", "v1", "deployments"}
	nodeKind          = kind{"Node", "", "v1", "nodes"}
	namespaceKind     = kind{"Namespace", "", "v1", "namespaces"}
	podKind           = kind{"Pod", "", "v1", "pods"}
	secretKind        = kind{"Secret", "", "v1", "secrets"}
)

func resource[T any](client *kube.Client, k kind) kube.Resource[T] {
	return kube.NewResource[T](client, schema.GroupVersionResource{Group: k.group, Version: k.version, Resource: k.plural})
}

// objectID identifies an object of any kind.
type objectID struct {
	kind string
	api.Key
}

func (o objectID) String() string { return o.kind + " " + path.Join(o.Namespace, o.Name) }

func (k kind) id(meta *metav1.ObjectMeta) objectID { return objectID{k.name, keyOf(meta)} }

// of names an object for the report.
func (k kind) of(meta *metav1.ObjectMeta) string { return k.id(meta).String() }

func keyOf(meta *metav1.ObjectMeta) api.Key {
	return api.Key{Namespace: meta.Namespace, Name: meta.Name}
}

func list[T any](ctx context.Context, client *kube.Client, k kind, selector kube.Selector) ([]T, error) {
	objects, err := resource[T](client, k).List(ctx, selector)
	if k.group == api.Group && apierrors.IsNotFound(err) { // The report names the missing CRD.
		return nil, nil
	}
	if err != nil {
		return nil, fmt.Errorf("listing %s: %w", k.plural, err)
	}
	return objects, nil
}

func (k kind) typeMeta() metav1.TypeMeta {
	return metav1.TypeMeta{APIVersion: schema.GroupVersion{Group: k.group, Version: k.version}.String(), Kind: k.name}
}
