package doctor

import (
	"cmp"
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
		return "", "" // What it last reported may be over.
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
	var faults nodeGroups
	connected := 0
	for _, agent := range in.Agents() {
		if kind, fault := in.pathFault(agent); fault != "" {
			faults.add(agent.Name, kind, Failed, fault,
				"Set the chart's kubernetesDistro or agent.host paths, or edit the DaemonSet's hostPath volumes. device-plugins and pod-resources must each hold a kubelet.sock.")
		} else if agent.Trouble == "" && agent.Status != nil && meta.IsStatusConditionTrue(agent.Status.Status.Conditions, api.ConditionKubeletConnected) {
			connected++
		}
	}
	if len(faults) == 0 && connected == 0 {
		found.add(Unknown, "", "No agent works, so none has tried them.")
	}
	return append(found, faults.results()...).orOK("The agent reaches the kubelet on %s.", text.Count(connected, "node"))
}
