package doctor

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/petiole/petiole/internal/base/text"
	"github.com/petiole/petiole/internal/kubectl/diagnose"
)

// ReplugName is that of the DaemonSet which follows re-plugs into running containers.
const ReplugName = "petiole-replug"

// replug looks at the nodes on which an agent runs. To leave the DaemonSet out is a choice, and no fault.
func (in *Install) replug() (found results) {
	const cost = "running containers do not follow a re-plugged device, and a pod whose old device number goes to another device is evicted"
	if len(in.ReplugPods) == 0 {
		return found.orOK("%s is not installed, so %s.", ReplugName, cost)
	}
	running := 0
	for _, agent := range in.Workload(diagnose.AgentName) {
		node := agent.Spec.NodeName
		at := slices.IndexFunc(in.ReplugPods, func(pod corev1.Pod) bool { return pod.Spec.NodeName == node })
		switch {
		case !diagnose.Runs(agent):
		case at < 0:
			found.addNode(node, "missing", Warning, "there is no pod of "+ReplugName+", so "+cost, "Give its DaemonSet the agent's nodeSelector and tolerations.")
		case !diagnose.Runs(&in.ReplugPods[at]):
			found.addNode(node, "down", Warning, in.WhyNotRunning(&in.ReplugPods[at])+", so "+cost, howToInspect(&in.ReplugPods[at]))
		default:
			running++
		}
	}
	return found.orOK("%s runs on %s.", ReplugName, text.Count(running, "node"))
}
