package doctor

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/petiole/petiole/internal/base/text"
	"github.com/petiole/petiole/internal/kubectl/diagnose"
	"github.com/petiole/petiole/pkg/api"
)

func howToInspect(pod *corev1.Pod) string {
	switch {
	case pod == nil:
		return "Read the agent's log on that node."
	case pod.Status.Phase == corev1.PodPending:
		return fmt.Sprintf("Run kubectl describe pod %s -n %s.", pod.Name, pod.Namespace)
	}
	return fmt.Sprintf("Run kubectl logs %s -n %s.", pod.Name, pod.Namespace)
}

func (in *Install) agents() (found results) {
	agents := in.Agents()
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
	covered := map[string]bool{}
	for _, agent := range agents {
		covered[agent.Name] = true
		in.checkAgent(agent, &found)
	}
	state := Warning
	if len(agents) == 0 {
		state = Failed
	}
	for i := range in.Nodes {
		if node := &in.Nodes[i]; !covered[node.Name] && cmp.Or(node.Labels[corev1.LabelOSStable], "linux") == "linux" {
			found.addNode(node.Name, "bare", state, "there is no agent, so no device is found",
				"If that is not meant, widen the DaemonSet's nodeSelector, affinity or tolerations.")
		}
	}
	if gap, unread := in.Gaps[diagnose.AgentStatuses]; unread && len(found) == 0 {
		found.add(Unknown, "", "Their pods run, but their reports could not be read (%s).", gap.Cause)
	}
	scope := "all namespaces"
	if pods := in.Workload(diagnose.AgentName); len(pods) > 0 && diagnose.Namespaces(&pods[0].Spec) != nil {
		scope = "only the namespaces " + strings.Join(diagnose.Namespaces(&pods[0].Spec), ", ")
	}
	return found.orOK("An agent works on each of %s, for %s.", text.Count(len(agents), "node"), scope)
}

func (in *Install) checkAgent(agent diagnose.Agent, found *results) {
	_, pathFault := in.pathFault(agent)
	switch kind := string(agent.TroubleKind); {
	case agent.Trouble == "":
		warnOfConditions(agent, found)
	case pathFault != "":
		found.addNode(agent.Name, "paths", Failed, "the agent cannot use a directory of the host", "See kubelet-paths.")
	case agent.TroubleKind == diagnose.NodeNotReady:
		found.addNode(agent.Name, kind, Failed, agent.Trouble, "Run kubectl describe node "+agent.Name+".")
	case agent.TroubleKind == diagnose.NoPod:
		found.addNode(agent.Name, kind, Failed, "the agent has no pod, and its old AgentStatus keeps Configurations from being Ready",
			"Have the DaemonSet select the node again or, if it is to have no agent, run kubectl delete agentstatus "+agent.Name+".")
	default:
		found.addNode(agent.Name, kind, Failed, "the agent does not work: "+agent.Trouble, howToInspect(agent.Pod))
	}
}

func warnOfConditions(agent diagnose.Agent, found *results) {
	if agent.Status == nil {
		return
	}
	for _, condition := range agent.Status.Status.Conditions {
		if condition.Status == metav1.ConditionFalse && condition.Type != api.ConditionConfigurationsServed {
			found.addNode(agent.Name, condition.Reason, Warning, condition.Reason+": "+condition.Message, howToInspect(agent.Pod))
		}
	}
}

// failedMount finds the volume in the kubelet's Event, which has no field for it.
var failedMount = regexp.MustCompile(`volume "([^"]+)"`)

// pathFault says which of the host's directories an agent cannot use, if any.
func (in *Install) pathFault(agent diagnose.Agent) (kind, message string) {
	if pod := agent.Pod; pod != nil && pod.Status.Phase == corev1.PodPending {
		for _, event := range in.Events {
			name := failedMount.FindStringSubmatch(event.Message)
			if event.InvolvedObject.UID == pod.UID && event.Reason == "FailedMount" && name != nil &&
				slices.ContainsFunc(pod.Spec.Volumes, func(v corev1.Volume) bool { return v.Name == name[1] && v.HostPath != nil }) {
				return "mount", "pod " + pod.Name + " is stuck on a hostPath mount: " + event.Message
			}
		}
	}
	if agent.Status == nil || agent.Pod != nil && !diagnose.Runs(agent.Pod) || agent.Pod == nil && in.AgentsArePods() {
		return "", "" // Its last report may be out of date.
	}
	condition := meta.FindStatusCondition(agent.Status.Status.Conditions, api.ConditionKubeletConnected)
	if condition == nil || condition.Status != metav1.ConditionFalse {
		return "", ""
	}
	return "socket", "the agent cannot reach the kubelet through " + cmp.Or(kubeletDirectories(agent.Pod), "its directories") + ": " + condition.Message
}

func kubeletDirectories(pod *corev1.Pod) string {
	if pod == nil {
		return ""
	}
	var paths []string
	for _, volume := range pod.Spec.Volumes {
		if volume.HostPath != nil && (volume.Name == "device-plugins" || volume.Name == "pod-resources") {
			paths = append(paths, volume.HostPath.Path)
		}
	}
	return strings.Join(paths, " and ")
}

func (in *Install) kubeletPaths() (found results) {
	connected := 0
	for _, agent := range in.Agents() {
		if kind, fault := in.pathFault(agent); fault != "" {
			found.addNode(agent.Name, kind, Failed, fault,
				"Set the chart's kubernetesDistro or agent.host paths, or edit the DaemonSet's hostPath volumes. device-plugins and pod-resources must each hold a kubelet.sock.")
		} else if agent.Trouble == "" && agent.Status != nil && meta.IsStatusConditionTrue(agent.Status.Status.Conditions, api.ConditionKubeletConnected) {
			connected++
		}
	}
	if len(found) == 0 && connected == 0 {
		found.add(Unknown, "", "No agent works, so none has tried them.")
	}
	return found.orOK("The agent reaches the kubelet on %s.", text.Count(connected, "node"))
}

// runtimes says how each node's containers get their devices.
func (in *Install) runtimes() (found results) {
	for i := range in.AgentStatuses {
		status := &in.AgentStatuses[i]
		switch runtime := status.Status.Runtime; runtime.Injection {
		case api.InjectionCDI:
			found.addNode(status.Name, "cdi", OK, "containers get their devices through CDI", "")
		case api.InjectionDeviceNodes:
			found.addNode(status.Name, runtime.Message, Warning, "containers get their devices without CDI: "+runtime.Message,
				"A pod that is not root needs the device's group there, and a new pod to follow a new address. containerd 2 and CRI-O need neither.")
		default:
			found.addNode(status.Name, "unknown", Unknown, "the agent has not said whether it uses CDI", "")
		}
	}
	if len(found) == 0 {
		found.add(Unknown, "", "No agent has reported.")
	}
	return found
}
