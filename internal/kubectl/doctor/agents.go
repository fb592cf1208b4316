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

// tally gathers the nodes that have one kind of fault, so that a thousand nodes make one finding.
type tally []*tallied

type tallied struct {
	kind, words, next string
	state             State
	nodes             []string
}

func (t *tally) add(node, kind string, state State, words, next string) {
	at := slices.IndexFunc(*t, func(entry *tallied) bool { return entry.kind == kind })
	if at < 0 {
		at, *t = len(*t), append(*t, &tallied{kind: kind, words: words, next: next, state: state})
	}
	(*t)[at].nodes = append((*t)[at].nodes, node)
}

func (t tally) findings() (found findings) {
	for _, entry := range t {
		found.add(entry.state, entry.next, "On %s: %s.", diagnose.Some(entry.nodes), strings.TrimSuffix(entry.words, "."))
	}
	return found
}

func inspect(pod *corev1.Pod) string {
	switch {
	case pod == nil:
		return "Read the agent's log on that node."
	case pod.Status.Phase == corev1.PodPending:
		return fmt.Sprintf("Run kubectl describe pod %s -n %s.", pod.Name, pod.Namespace)
	}
	return fmt.Sprintf("Run kubectl logs %s -n %s.", pod.Name, pod.Namespace)
}

func (in *Install) agents() findings {
	agents := in.Agents()
	var found findings
	if len(in.DaemonSets) == 0 && in.AgentsArePods() && len(in.Workload(diagnose.AgentName)) == 0 {
		found.add(Failed, "Install Petiole, or check --context.", "No DaemonSet has the label %s=%s.", diagnose.NameLabel, diagnose.AgentName)
		return found
	}
	for i := range in.DaemonSets {
		if set := &in.DaemonSets[i]; set.Status.CurrentNumberScheduled < set.Status.DesiredNumberScheduled && in.Warning(set) != "" {
			found.add(Failed, "Remove that cause. The namespace needs the Pod Security level privileged.", "DaemonSet %s/%s gets no pods: %s", set.Namespace, set.Name, in.Warning(set))
		}
	}
	var faults tally
	covered := map[string]bool{}
	for _, agent := range agents {
		covered[agent.Name] = true
		in.judgeAgent(agent, &faults)
	}
	state := Warning
	if len(agents) == 0 {
		state = Failed
	}
	for i := range in.Nodes {
		if node := &in.Nodes[i]; !covered[node.Name] && cmp.Or(node.Labels[corev1.LabelOSStable], "linux") == "linux" {
			faults.add(node.Name, "bare", state, "there is no agent, so no device is found", "If that is not meant, widen the DaemonSet's nodeSelector, affinity or tolerations.")
		}
	}
	if gap, unread := in.Gaps[diagnose.AgentStatuses]; unread && len(found)+len(faults) == 0 {
		found.add(Unknown, "", "Their pods run, but their reports could not be read (%s).", gap.Cause)
	}
	scope := "all namespaces"
	if pods := in.Workload(diagnose.AgentName); len(pods) > 0 && diagnose.Namespaces(&pods[0].Spec) != nil {
		scope = "only the namespaces " + strings.Join(diagnose.Namespaces(&pods[0].Spec), ", ")
	}
	return append(found, faults.findings()...).or("An agent works on each of %s, for %s.", text.Count(len(agents), "node"), scope)
}

func (in *Install) judgeAgent(agent diagnose.Agent, faults *tally) {
	switch kind, _, _ := strings.Cut(agent.Trouble, ":"); {
	case agent.Trouble == "":
	case in.pathFault(agent) != "":
		faults.add(agent.Name, "paths", Failed, "the agent cannot use a folder of the host", "See kubelet-paths.")
		return
	case agent.Trouble == diagnose.NodeNotReady:
		faults.add(agent.Name, kind, Failed, agent.Trouble, "Run kubectl describe node "+agent.Name+".")
		return
	case agent.Pod == nil && in.AgentsArePods():
		faults.add(agent.Name, "gone", Failed, "the agent has no pod, and its old AgentStatus keeps Configurations from being Ready",
			"Have the DaemonSet select the node again or, if it is to have no agent, run kubectl delete agentstatus "+agent.Name+".")
		return
	default:
		if agent.Pod != nil && !diagnose.Runs(agent.Pod) {
			kind = "stopped"
		}
		faults.add(agent.Name, kind, Failed, "the agent does not work: "+agent.Trouble, inspect(agent.Pod))
		return
	}
	if agent.Status == nil {
		return
	}
	for _, condition := range agent.Status.Status.Conditions {
		if condition.Status == metav1.ConditionFalse && condition.Type != api.ConditionConfigurationsServed {
			faults.add(agent.Name, condition.Reason, Warning, condition.Reason+": "+condition.Message, inspect(agent.Pod))
		}
	}
}
