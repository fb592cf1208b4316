package doctor

import (
	"slices"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"

	"github.com/petiole/petiole/internal/kubectl/diagnose"
	"github.com/petiole/petiole/pkg/api"
)

// The values of diagnose.NameLabel on Akri's pods.
const (
	AkriAgent      = "akri-agent"
	AkriController = "akri-controller"
)

func (in *Install) akri() (found results) {
	const migrate = "kubectl petiole migrate shows what is left to do."
	ours := map[string]bool{}
	for _, pod := range in.Workload(diagnose.AgentName) {
		ours[pod.Spec.NodeName] = true
	}
	var contested, akris, controllers []string
	for i := range in.AkriPods {
		switch pod := &in.AkriPods[i]; {
		case diagnose.Finished(pod) || pod.Spec.NodeName == "":
		case pod.Labels[diagnose.NameLabel] == AkriController:
			controllers = append(controllers, pod.Namespace+"/"+pod.Name)
		case ours[pod.Spec.NodeName]:
			contested = append(contested, pod.Spec.NodeName)
		default:
			akris = append(akris, pod.Spec.NodeName)
		}
	}
	if contested != nil {
		found.add(Failed, "Keep one of the two DaemonSets off each node, by a node label.",
			"Akri's agent and Petiole's are both on %s, and fight over the same resources.", diagnose.Some(contested))
	}
	if akris != nil {
		found.add(Warning, migrate, "Akri's agent is still on %s.", diagnose.Some(akris))
	}
	if controllers != nil && len(in.Workload(diagnose.ControllerName)) > 0 {
		found.add(Failed, "Scale Akri's controller to 0.", "Akri's controller, %s, and Petiole's fight over the same brokers.", diagnose.Some(controllers))
	} else if controllers != nil {
		found.add(Warning, migrate, "Akri's controller, %s, is still there.", diagnose.Some(controllers))
	}
	for _, set := range in.Webhooks {
		if strings.Contains(set.Name, "akri") && slices.ContainsFunc(set.Webhooks, func(hook admissionv1.ValidatingWebhook) bool {
			return slices.ContainsFunc(hook.Rules, func(rule admissionv1.RuleWithOperations) bool { return slices.Contains(rule.APIGroups, api.Group) })
		}) {
			found.add(Warning, migrate, "Akri's webhook %s still checks Configurations, and refuses every write while its pod is down.", set.Name)
		}
	}
	return found.orOK("No agent, controller or webhook of Akri's.")
}
