package doctor

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/petiole/petiole/internal/base/text"
	"github.com/petiole/petiole/internal/kubectl/diagnose"
	"github.com/petiole/petiole/pkg/api"
)

// nodeGroups gathers the nodes that have one kind of fault, so that a thousand nodes make one result.
type nodeGroups []*nodeGroup

type nodeGroup struct {
	kind, message, next string
	state               State
	nodes               []string
}

func (t *nodeGroups) add(node, kind string, state State, message, next string) {
	at := slices.IndexFunc(*t, func(entry *nodeGroup) bool { return entry.kind == kind })
	if at < 0 {
		*t = append(*t, &nodeGroup{kind: kind, message: message, next: next, state: state, nodes: []string{node}})
		return
	}
	(*t)[at].nodes = append((*t)[at].nodes, node)
}

func (t nodeGroups) results() (found results) {
	for _, entry := range t {
		found.add(entry.state, entry.next, "On %s: %s.", diagnose.Some(entry.nodes), strings.TrimSuffix(entry.message, "."))
	}
	return found
}

func howToInspect(pod *corev1.Pod) string {
	switch {
	case pod == nil:
		return "Read the agent's log on that node."
	case pod.Status.Phase == corev1.PodPending:
		return fmt.Sprintf("Run kubectl describe pod %s -n %s.", pod.Name, pod.Namespace)
	}
	return fmt.Sprintf("Run kubectl logs %s -n %s.", pod.Name, pod.Namespace)
}

func (in *Install) agents() results {
	agents := in.Agents()
	var found results
	if len(in.DaemonSets) == 0 && in.AgentsArePods() && len(in.Workload(diagnose.AgentName)) == 0 {
		found.add(Failed, "Install Petiole, or check --context.", "No DaemonSet has the label %s=%s.", diagnose.NameLabel, diagnose.AgentName)
		return found
	}
	for i := range in.DaemonSets {
		if set := &in.DaemonSets[i]; set.Status.CurrentNumberScheduled < set.Status.DesiredNumberScheduled && in.Warning(set) != "" {
			found.add(Failed, "Remove that cause. The namespace needs the Pod Security level privileged.",
				"DaemonSet %s/%s gets no pods: %s", set.Namespace, set.Name, in.Warning(set))
		}
	}
	var faults nodeGroups
	covered := map[string]bool{}
	for _, agent := range agents {
		covered[agent.Name] = true
		in.checkAgent(agent, &faults)
	}
	state := Warning
	if len(agents) == 0 {
		state = Failed
	}
	for i := range in.Nodes {
		if node := &in.Nodes[i]; !covered[node.Name] && cmp.Or(node.Labels[corev1.LabelOSStable], "linux") == "linux" {
			faults.add(node.Name, "bare", state, "there is no agent, so no device is found",
				"If that is not meant, widen the DaemonSet's nodeSelector, affinity or tolerations.")
		}
	}
	if gap, unread := in.Gaps[diagnose.AgentStatuses]; unread && len(found)+len(faults) == 0 {
		found.add(Unknown, "", "Their pods run, but their reports could not be read (%s).", gap.Cause)
	}
	scope := "all namespaces"
	if pods := in.Workload(diagnose.AgentName); len(pods) > 0 && diagnose.Namespaces(&pods[0].Spec) != nil {
		scope = "only the namespaces " + strings.Join(diagnose.Namespaces(&pods[0].Spec), ", ")
	}
	return append(found, faults.results()...).orOK("An agent works on each of %s, for %s.", text.Count(len(agents), "node"), scope)
}

func (in *Install) checkAgent(agent diagnose.Agent, faults *nodeGroups) {
	_, pathFault := in.pathFault(agent)
	switch kind := string(agent.TroubleKind); {
	case agent.Trouble == "":
		warnOfConditions(agent, faults)
	case pathFault != "":
		faults.add(agent.Name, "paths", Failed, "the agent cannot use a directory of the host", "See kubelet-paths.")
	case agent.TroubleKind == diagnose.NodeNotReady:
		faults.add(agent.Name, kind, Failed, agent.Trouble, "Run kubectl describe node "+agent.Name+".")
	case agent.TroubleKind == diagnose.NoPod:
		faults.add(agent.Name, kind, Failed, "the agent has no pod, and its old AgentStatus keeps Configurations from being Ready",
			"Have the DaemonSet select the node again or, if it is to have no agent, run kubectl delete agentstatus "+agent.Name+".")
	default:
		faults.add(agent.Name, kind, Failed, "the agent does not work: "+agent.Trouble, howToInspect(agent.Pod))
	}
}

func warnOfConditions(agent diagnose.Agent, faults *nodeGroups) {
	if agent.Status == nil {
		return
	}
	for _, condition := range agent.Status.Status.Conditions {
		if condition.Status == metav1.ConditionFalse && condition.Type != api.ConditionConfigurationsServed {
			faults.add(agent.Name, condition.Reason, Warning, condition.Reason+": "+condition.Message, howToInspect(agent.Pod))
		}
	}
}
