package diagnose

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/petiole/petiole/internal/contract"
	"github.com/petiole/petiole/pkg/api"
)

// NodeNotReady is the Trouble of an agent whose node is at fault.
const NodeNotReady = "the node is not ready"

// Agent is what is known of one node's agent. Node, Pod and Status may each be nil.
type Agent struct {
	Name   string
	Node   *corev1.Node
	Pod    *corev1.Pod
	Status *api.AgentStatus
	// Trouble says why its reports cannot be believed, if they cannot.
	Trouble string
}

// Workload returns the unfinished pods of AgentName or ControllerName.
func (c *Cluster) Workload(name string) (pods []*corev1.Pod) {
	for i := range c.SystemPods {
		if pod := &c.SystemPods[i]; pod.Labels[NameLabel] == name && !Finished(pod) {
			pods = append(pods, pod)
		}
	}
	return pods
}

// Agents covers the nodes that have an agent's pod or status, in order.
func (c *Cluster) Agents() []Agent {
	byName := map[string]*Agent{}
	at := func(name string) *Agent {
		if byName[name] == nil {
			byName[name] = &Agent{Name: name}
		}
		return byName[name]
	}
	for _, pod := range c.Workload(AgentName) {
		if node := pod.Spec.NodeName; node != "" && (at(node).Pod == nil || Runs(pod)) {
			at(node).Pod = pod
		}
	}
	for i := range c.AgentStatuses {
		at(c.AgentStatuses[i].Name).Status = &c.AgentStatuses[i]
	}
	for i := range c.Nodes {
		if agent := byName[c.Nodes[i].Name]; agent != nil {
			agent.Node = &c.Nodes[i]
		}
	}
	var agents []Agent
	needsPod := c.AgentsArePods()
	for _, name := range slices.Sorted(maps.Keys(byName)) {
		if agent := *byName[name]; agent.Node != nil || !c.Has(Nodes) {
			agent.Trouble = c.trouble(agent, needsPod)
			agents = append(agents, agent)
		}
	}
	return agents
}

// AgentsArePods reports whether a node without an agent's pod is known to have no agent.
func (c *Cluster) AgentsArePods() bool {
	return c.Has(SystemPods) && !slices.ContainsFunc(c.Workload(ControllerName), func(pod *corev1.Pod) bool {
		selector, set := Flag(&pod.Spec, "agent-selector")
		return set && selector != NameLabel+"="+AgentName
	})
}

func (c *Cluster) trouble(a Agent, needsPod bool) string {
	switch {
	case a.Node != nil && !nodeReady(a.Node):
		return NodeNotReady
	case a.Pod == nil && needsPod:
		return "it has no pod"
	case a.Pod != nil && !Runs(a.Pod):
		return c.Standstill(a.Pod)
	case a.Status == nil && c.Has(AgentStatuses):
		return "it has not reported yet"
	case a.Status == nil:
		return ""
	}
	return contract.WhyUnreliable(&a.Status.Status)
}

// troubles has the nodes whose agents are known not to work.
func (c *Cluster) troubles() map[string]string {
	troubles := map[string]string{}
	if c.AgentsArePods() {
		for i := range c.Nodes {
			troubles[c.Nodes[i].Name] = "it has no pod"
		}
	}
	for _, agent := range c.Agents() {
		troubles[agent.Name] = agent.Trouble
	}
	return troubles
}

func absentAgents(nodes []string, trouble string) Diagnosis {
	return verdict(Pending, "AgentAbsent", "The agent on %s does not work: %s.", Some(nodes), trouble).then(runDoctor)
}

func nodeReady(node *corev1.Node) bool {
	return slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
	})
}

// Finished reports whether a pod has ended for good.
func Finished(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodFailed || pod.Status.Phase == corev1.PodSucceeded
}

// Runs reports whether a pod has a running container, and is to stay.
func Runs(pod *corev1.Pod) bool {
	return pod.DeletionTimestamp == nil &&
		slices.ContainsFunc(pod.Status.ContainerStatuses, func(s corev1.ContainerStatus) bool { return s.State.Running != nil })
}

// Standstill says why a pod does not run.
func (c *Cluster) Standstill(pod *corev1.Pod) string {
	cause := cmp.Or(c.Warning(pod), schedulerSays(pod), "it is starting")
	if broken := c.brokenContainer(pod); broken != nil {
		cause = broken.what
	}
	if pod.DeletionTimestamp != nil {
		cause = "it is being deleted"
	}
	return "pod " + keyOf(pod).String() + " does not run: " + strings.TrimSuffix(cause, ".")
}
