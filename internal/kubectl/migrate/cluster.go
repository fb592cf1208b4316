package migrate

import (
	"context"
	"encoding/json"
	"fmt"
	"path"
	"slices"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/petiole/petiole/internal/kubectl/diagnose"
	"github.com/petiole/petiole/internal/kubectl/doctor"
	"github.com/petiole/petiole/internal/kubectl/survey"
	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/kube"
)

// The values of nameLabel on the two systems' pods.
const (
	nameLabel         = diagnose.NameLabel
	akriAgent         = doctor.AkriAgent
	akriController    = doctor.AkriController
	petioleAgent      = diagnose.AgentName
	petioleController = diagnose.ControllerName

	// partLabel is "akri" on all of Akri's pods.
	partLabel       = "app.kubernetes.io/part-of"
	instanceLabel   = api.Group + "/instance"
	targetNodeLabel = api.Group + "/target-node"
	akriDaemonSet   = "akri-agent-daemonset"
	webhookName     = "akri-webhook-configuration"
)

// cluster is one reading of all that a migration depends on.
type cluster struct {
	crds           []*stored
	webhooks       []*stored
	configurations []*configuration
	instances      []*instance
	nodes          map[string]*corev1.Node
	reports        map[string]*api.AgentStatus
	// pods are the unfinished ones, by node.
	pods map[string][]*corev1.Pod
	// workloads are the two systems' agents and controllers, by nameLabel.
	workloads map[string]*workload
	releases  []*release
	// ours is the release that runs Petiole's controller, if one does.
	ours *release
	// strayWorkloads are duplicates: each has the nameLabel of one in workloads.
	strayWorkloads []string
}

// read takes Configurations and Instances first. A node or pod that they mention, and that the later
// lists lack, is then really gone.
func read(ctx context.Context, client *kube.Client) (*cluster, error) {
	crds, err := survey.CRDs[stored](ctx, client)
	if err != nil {
		return nil, fmt.Errorf("reading the CRDs: %w", err)
	}
	c, from := &cluster{crds: crds, nodes: map[string]*corev1.Node{}, workloads: map[string]*workload{}}, &lister{client: client}
	for _, object := range list[stored](ctx, from, configurationKind, kube.Selector{}) {
		c.configurations = append(c.configurations, decodeConfiguration(object))
	}
	c.instances = list[instance](ctx, from, instanceKind, kube.Selector{})
	for _, node := range list[corev1.Node](ctx, from, nodeKind, kube.Selector{}) {
		c.nodes[node.Name] = node
	}
	c.readAgents(ctx, from, kube.Selector{})
	if err := c.readWorkloads(ctx, from); err != nil {
		return nil, err
	}
	if err := c.readReleases(ctx, client); err != nil {
		return nil, err
	}
	webhooks := list[stored](ctx, from, webhookKind, kube.Selector{})
	c.webhooks = slices.DeleteFunc(webhooks, func(set *stored) bool { return !c.isAkrisWebhook(set) })
	return c, from.err
}

func (c *cluster) readAgents(ctx context.Context, from *lister, pods kube.Selector) {
	c.reports, c.pods = map[string]*api.AgentStatus{}, map[string][]*corev1.Pod{}
	for _, report := range list[api.AgentStatus](ctx, from, agentStatusKind, kube.Selector{}) {
		c.reports[report.Name] = report
	}
	for _, p := range list[corev1.Pod](ctx, from, podKind, pods) {
		if !diagnose.Finished(p) {
			c.pods[p.Spec.NodeName] = append(c.pods[p.Spec.NodeName], p)
		}
	}
}

func (c *cluster) readWorkloads(ctx context.Context, from *lister) error {
	for _, k := range []kind{daemonSetKind, deploymentKind} {
		for _, w := range list[workload](ctx, from, k, kube.Selector{}) {
			switch name := w.Spec.Template.Labels[nameLabel]; {
			case w.Name == akriDaemonSet && name != akriAgent: // Its nodes would seem to have left Akri.
				return fmt.Errorf("the pods of %s lack the label %s=%s, by which migrate knows them; upgrade Akri to v0.13 first",
					k.of(&w.ObjectMeta), nameLabel, akriAgent)
			case !slices.Contains([]string{akriAgent, akriController, petioleAgent, petioleController}, name):
			case c.workloads[name] != nil:
				c.strayWorkloads = append(c.strayWorkloads, k.of(&w.ObjectMeta))
			default:
				c.workloads[name] = w
			}
		}
	}
	return from.err
}

// isAkrisWebhook is false for one that guards anything else too.
func (c *cluster) isAkrisWebhook(set *stored) bool {
	var hooks []admissionv1.ValidatingWebhook
	if json.Unmarshal(set.Webhooks, &hooks) != nil || len(hooks) == 0 {
		return false
	}
	foreign := slices.ContainsFunc(hooks, func(hook admissionv1.ValidatingWebhook) bool {
		return slices.ContainsFunc(hook.Rules, func(rule admissionv1.RuleWithOperations) bool {
			return !slices.Equal(rule.APIGroups, []string{api.Group})
		})
	})
	return !foreign && (set.Meta.Name == webhookName || set.Meta.Labels[partLabel] == "akri" || c.releaseOf(&set.Meta) != nil)
}

// oldCRDs names those that are missing, or are still Akri's, which have no status.
func (c *cluster) oldCRDs() []string {
	return slices.DeleteFunc(doctor.CRDNames(), func(name string) bool {
		return slices.ContainsFunc(c.crds, func(crd *stored) bool { return crd.Meta.Name == name && hasStatus(crd) })
	})
}

func hasStatus(crd *stored) bool {
	var parsed doctor.CRD
	_ = json.Unmarshal(crd.Spec, &parsed.Spec) // The API server has checked it.
	for _, version := range parsed.Spec.Versions {
		if _, has := version.Schema.Root.Properties["status"]; has && version.Name == api.Version {
			return true
		}
	}
	return false
}

// kind is the name of a type of object, and its address in the API.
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

func (k kind) typeMeta() metav1.TypeMeta {
	return metav1.TypeMeta{APIVersion: path.Join(k.group, k.version), Kind: k.name}
}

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

// lister keeps the first error, after which every list is empty.
type lister struct {
	client *kube.Client
	err    error
}

func list[T any](ctx context.Context, from *lister, k kind, selector kube.Selector) (all []*T) {
	if from.err != nil {
		return nil
	}
	objects, err := resource[T](from.client, k).List(ctx, selector)
	missingCRD := k.group == api.Group && apierrors.IsNotFound(err) // The report names it.
	if err != nil && !missingCRD {
		from.err = fmt.Errorf("listing %s: %w", k.plural, err)
		return nil
	}
	for i := range objects {
		all = append(all, &objects[i])
	}
	return all
}
