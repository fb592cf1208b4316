package doctor

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/version"

	"github.com/petiole/petiole/internal/kubectl/diagnose"
	"github.com/petiole/petiole/pkg/api"
)

// workload is an agents' DaemonSet or a controller's Deployment.
type workload struct {
	name    string
	account api.Key
	spec    *corev1.PodSpec
}

func (in *Install) workloads() (all []workload) {
	add := func(meta metav1.ObjectMeta, spec corev1.PodSpec) {
		account := api.Key{Namespace: meta.Namespace, Name: cmp.Or(spec.ServiceAccountName, "default")}
		all = append(all, workload{meta.Labels[diagnose.NameLabel], account, &spec})
	}
	for _, set := range in.DaemonSets {
		add(set.ObjectMeta, set.Spec.Template.Spec)
	}
	for _, deployment := range in.Deployments {
		add(deployment.ObjectMeta, deployment.Spec.Template.Spec)
	}
	return all
}

// Namespaces are those in which Petiole is installed.
func (in *Install) Namespaces() (names []string) {
	for _, w := range in.workloads() {
		names = append(names, w.account.Namespace)
	}
	return slices.Compact(slices.Sorted(slices.Values(names)))
}

func (in *Install) controller() (found results) {
	pods := in.Workload(diagnose.ControllerName)
	state := Warning
	if slices.ContainsFunc(in.Configurations, func(c api.Configuration) bool {
		return c.Spec.BrokerSpec != nil || c.Spec.AllowedNamespaces != nil || c.Spec.UsesDRA()
	}) {
		state = Failed
	}
	const cost = "Devices reach pods without it; DRA, brokers, allowedNamespaces, status and clean-up need it"
	running := slices.IndexFunc(pods, diagnose.Runs)
	switch {
	case len(in.Deployments) == 0 && len(pods) == 0:
		found.add(state, "Install it with the rest of Petiole.", "It is not installed. %s.", cost)
	case len(pods) == 0:
		deployment := &in.Deployments[0]
		found.add(state, fmt.Sprintf("Run kubectl describe deployment %s -n %s, and check its replicas.",
			deployment.Name, deployment.Namespace), "It has no pod. %s.", cost)
	case running < 0:
		found.add(Failed, howToInspect(pods[0]), "Its %s.", in.WhyNotRunning(pods[0]))
	default:
		sorted := func(pod *corev1.Pod) []string { return slices.Sorted(slices.Values(diagnose.Namespaces(&pod.Spec))) }
		if slices.ContainsFunc(in.Workload(diagnose.AgentName), func(agent *corev1.Pod) bool { return !slices.Equal(sorted(agent), sorted(pods[running])) }) {
			found.add(Warning, "Give both the same list.", "Its --namespaces differs from the agents'.")
		}
		return found.orOK("Pod %s/%s runs.", pods[running].Namespace, pods[running].Name)
	}
	return found
}

const oldestKubernetes = "1.30"

func (in *Install) versions() (found results) {
	if server, err := version.ParseGeneric(in.Kubernetes); err == nil && server.LessThan(version.MustParseGeneric(oldestKubernetes)) {
		found.add(Failed, "Upgrade Kubernetes.", "Kubernetes is %s, and Petiole needs %s or later.", in.Kubernetes, oldestKubernetes)
	}
	nodes := map[string][]string{}
	for _, agent := range in.Agents() {
		if agent.Status != nil && agent.Trouble == "" {
			nodes[agent.Status.Status.Version] = append(nodes[agent.Status.Status.Version], agent.Name)
		}
	}
	agents := slices.Sorted(maps.Keys(nodes))
	switch {
	case len(agents) > 1:
		for i, name := range agents {
			agents[i] += " (" + diagnose.Some(nodes[name]) + ")"
		}
		found.add(Warning, "If no upgrade is under way, see why the DaemonSet's rollout has stopped.", "The agents differ: %s.", strings.Join(agents, ", "))
	case len(agents) == 1 && agents[0] != in.Plugin:
		found.add(Warning, "Use the plugin of the agents' release.", "The agents are %s, and this plugin is %s.", agents[0], in.Plugin)
	}
	var images []string
	for _, w := range in.workloads() {
		for _, container := range w.spec.Containers {
			if container.Name == "agent" || container.Name == "controller" {
				images = append(images, container.Image)
			}
		}
	}
	images = slices.Compact(slices.Sorted(slices.Values(images)))
	if len(images) > 1 {
		found.add(Warning, "Give both the same image.", "The agent and the controller have different images: %s.", diagnose.Some(images))
	}
	if len(agents) == 0 {
		return found.orOK("Kubernetes %s, plugin %s; no agent's is known.", in.Kubernetes, in.Plugin)
	}
	return found.orOK("Kubernetes %s; agents and plugin %s.", in.Kubernetes, in.Plugin)
}
