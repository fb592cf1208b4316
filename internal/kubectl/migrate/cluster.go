package migrate

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kubejson "k8s.io/apimachinery/pkg/util/json"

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

// stored is an object whose body need not decode. Meta is not embedded, or the client would drop the field managers.
type stored struct {
	Meta     metav1.ObjectMeta `json:"metadata"`
	Spec     json.RawMessage   `json:"spec,omitempty"`
	Status   json.RawMessage   `json:"status,omitempty"`
	Webhooks json.RawMessage   `json:"webhooks,omitempty"`
}

type configuration struct {
	stored
	spec   api.ConfigurationSpec
	status api.ConfigurationStatus
	// unreadable says why spec is incomplete.
	unreadable error
}

type instance struct {
	Meta   metav1.ObjectMeta  `json:"metadata"`
	Spec   api.InstanceSpec   `json:"spec"`
	Status api.InstanceStatus `json:"status,omitzero"`
}

type pod struct {
	metav1.ObjectMeta `json:"metadata"`
	Spec              struct {
		NodeName string `json:"nodeName"`
		kube.PodSpec
	} `json:"spec"`
	Status struct {
		kube.PodStatus
		StartTime  *metav1.Time          `json:"startTime"`
		Conditions []corev1.PodCondition `json:"conditions"`
	} `json:"status"`
}

func (p *pod) requests(resource string) bool {
	return kube.Pod{Spec: p.Spec.PodSpec}.Request(resource) > 0
}

func (p *pod) ready() bool {
	return p.DeletionTimestamp == nil && slices.ContainsFunc(p.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	})
}

// cluster is one reading of all that a migration depends on.
type cluster struct {
	crds           []stored
	webhooks       []stored
	configurations []*configuration
	instances      []instance
	nodes          map[string]*corev1.Node
	reports        map[string]*api.AgentStatus
	// pods are the unfinished ones, by node.
	pods map[string][]*pod
	// workloads are the two systems' agents and controllers, by nameLabel.
	workloads map[string]*workload
	releases  []*release
	// ours is the release that runs Petiole's controller, if one does.
	ours *release
	// strayWorkloads have the nameLabel of one in workloads.
	strayWorkloads []string
}

// read takes Configurations and Instances first. A node or pod that they mention, and that the later
// lists lack, is then really gone.
func read(ctx context.Context, client *kube.Client) (*cluster, error) {
	c := &cluster{nodes: map[string]*corev1.Node{}, workloads: map[string]*workload{}}
	for _, step := range []func(context.Context, *kube.Client) error{c.readCRDs, c.readObjects, c.readNodes, c.readWorkloads, c.readReleases, c.readWebhooks} {
		if err := step(ctx, client); err != nil {
			return nil, err
		}
	}
	return c, nil
}

func (c *cluster) readCRDs(ctx context.Context, client *kube.Client) (err error) {
	c.crds, err = survey.CRDs[stored](ctx, client)
	if err != nil {
		return fmt.Errorf("reading the CRDs: %w", err)
	}
	return nil
}

func (c *cluster) readObjects(ctx context.Context, client *kube.Client) error {
	configurations, err := list[stored](ctx, client, configurationKind, kube.Selector{})
	if err != nil {
		return err
	}
	for _, object := range configurations {
		config := &configuration{stored: object}
		if len(object.Spec) > 0 {
			config.unreadable = kubejson.Unmarshal(object.Spec, &config.spec)
		}
		_ = kubejson.Unmarshal(object.Status, &config.status) // Akri's have none.
		c.configurations = append(c.configurations, config)
	}
	c.instances, err = list[instance](ctx, client, instanceKind, kube.Selector{})
	return err
}

func (c *cluster) readNodes(ctx context.Context, client *kube.Client) error {
	nodes, err := list[corev1.Node](ctx, client, nodeKind, kube.Selector{})
	if err != nil {
		return err
	}
	for i := range nodes {
		c.nodes[nodes[i].Name] = &nodes[i]
	}
	return c.readAgents(ctx, client, kube.Selector{})
}

func (c *cluster) readAgents(ctx context.Context, client *kube.Client, selector kube.Selector) error {
	reports, err := list[api.AgentStatus](ctx, client, agentStatusKind, kube.Selector{})
	if err != nil {
		return err
	}
	c.reports, c.pods = map[string]*api.AgentStatus{}, map[string][]*pod{}
	for i := range reports {
		c.reports[reports[i].Name] = &reports[i]
	}
	pods, err := list[pod](ctx, client, podKind, selector)
	for i := range pods {
		if p := &pods[i]; !(kube.Pod{Status: p.Status.PodStatus}).Finished() {
			c.pods[p.Spec.NodeName] = append(c.pods[p.Spec.NodeName], p)
		}
	}
	return err
}

func (c *cluster) readWorkloads(ctx context.Context, client *kube.Client) error {
	for _, k := range []kind{daemonSetKind, deploymentKind} {
		all, err := list[workload](ctx, client, k, kube.Selector{})
		if err != nil {
			return err
		}
		for i := range all {
			switch name := all[i].Spec.Template.Labels[nameLabel]; {
			case all[i].Name == akriDaemonSet && name != akriAgent: // Its nodes would seem to have left Akri.
				return fmt.Errorf("the pods of %s lack the label %s=%s, by which migrate knows them; upgrade Akri to v0.13 first",
					k.of(&all[i].ObjectMeta), nameLabel, akriAgent)
			case !slices.Contains([]string{akriAgent, akriController, petioleAgent, petioleController}, name):
			case c.workloads[name] != nil:
				c.strayWorkloads = append(c.strayWorkloads, k.of(&all[i].ObjectMeta))
			default:
				c.workloads[name] = &all[i]
			}
		}
	}
	return nil
}

// readWebhooks keeps Akri's own, and none that guards anything else too.
func (c *cluster) readWebhooks(ctx context.Context, client *kube.Client) error {
	all, err := list[stored](ctx, client, webhookKind, kube.Selector{})
	for _, object := range all {
		var hooks []admissionv1.ValidatingWebhook
		if json.Unmarshal(object.Webhooks, &hooks) != nil || len(hooks) == 0 {
			continue
		}
		foreign := slices.ContainsFunc(hooks, func(hook admissionv1.ValidatingWebhook) bool {
			return slices.ContainsFunc(hook.Rules, func(rule admissionv1.RuleWithOperations) bool {
				return !slices.Equal(rule.APIGroups, []string{api.Group})
			})
		})
		if !foreign && (object.Meta.Name == webhookName || object.Meta.Labels[partLabel] == "akri" || c.releaseOf(&object.Meta) != nil) {
			c.webhooks = append(c.webhooks, object)
		}
	}
	return err
}

// oldCRDs names those that are missing, or are still Akri's, which have no status.
func (c *cluster) oldCRDs() (names []string) {
	for _, name := range doctor.CRDNames() {
		if !slices.ContainsFunc(c.crds, func(crd stored) bool { return crd.Meta.Name == name && hasStatus(crd) }) {
			names = append(names, name)
		}
	}
	return names
}

func hasStatus(crd stored) bool {
	var parsed doctor.CRD
	_ = json.Unmarshal(crd.Spec, &parsed.Spec) // The API server has checked it.
	for _, version := range parsed.Spec.Versions {
		if _, has := version.Schema.Root.Properties["status"]; has && version.Name == api.Version {
			return true
		}
	}
	return false
}
