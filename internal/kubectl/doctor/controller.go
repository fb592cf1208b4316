package doctor

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/petiole/petiole/internal/kubectl/diagnose"
	"github.com/petiole/petiole/pkg/api"
)

func (in *Install) controller() (found results) {
	pods := in.Workload(diagnose.ControllerName)
	state := Warning
	if slices.ContainsFunc(in.Configurations, func(c api.Configuration) bool { return c.Spec.BrokerSpec != nil || c.Spec.AllowedNamespaces != nil }) {
		state = Failed
	}
	const cost = "Devices reach pods without it; brokers, allowedNamespaces, status and clean-up need it"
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
