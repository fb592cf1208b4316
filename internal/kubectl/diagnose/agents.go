package diagnose

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/petiole/petiole/internal/base/text"
	"github.com/petiole/petiole/internal/contract"
	"github.com/petiole/petiole/pkg/api"
)

// TroubleKind sorts the Troubles of agents. For an agent that reports a fault, it is the condition's reason.
type TroubleKind string

// The kinds of trouble that an agent does not report itself.
const (
	NodeNotReady  TroubleKind = "NodeNotReady"
	NoPod         TroubleKind = "NoPod"
	podNotRunning TroubleKind = "PodNotRunning"
	noReport      TroubleKind = "NoReport"
)

// Agent is what is known of one node's agent. Node, Pod and Status may each be nil.
type Agent struct {
	Name   string
	Node   *corev1.Node
	Pod    *corev1.Pod
	Status *api.AgentStatus
	// Trouble says why its reports cannot be believed, if they cannot.
	Trouble     string
	TroubleKind TroubleKind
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
			agent.TroubleKind, agent.Trouble = c.trouble(agent, needsPod)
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

func (c *Cluster) trouble(a Agent, needsPod bool) (TroubleKind, string) {
	switch {
	case a.Node != nil && !nodeReady(a.Node):
		return NodeNotReady, "the node is not ready"
	case a.Pod == nil && needsPod:
		return NoPod, "it has no pod"
	case a.Pod != nil && !Runs(a.Pod):
		return podNotRunning, c.WhyNotRunning(a.Pod)
	case a.Status == nil && c.Has(AgentStatuses):
		return noReport, "it has not reported yet"
	case a.Status == nil:
		return "", ""
	}
	// Each condition is judged alone, to learn which one is at fault.
	fault := find(a.Status.Status.Conditions, func(condition *metav1.Condition) bool {
		return contract.WhyUnreliable(&api.AgentReport{Conditions: []metav1.Condition{*condition}}) != ""
	})
	if fault == nil {
		return "", ""
	}
	return TroubleKind(fault.Reason), contract.WhyUnreliable(&a.Status.Status)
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

// Runs reports whether a pod has a running container, and is not being deleted.
func Runs(pod *corev1.Pod) bool {
	return pod.DeletionTimestamp == nil &&
		slices.ContainsFunc(pod.Status.ContainerStatuses, func(s corev1.ContainerStatus) bool { return s.State.Running != nil })
}

// WhyNotRunning says why a pod does not run.
func (c *Cluster) WhyNotRunning(pod *corev1.Pod) string {
	cause := cmp.Or(c.Warning(pod), schedulerMessage(pod), "it is starting")
	if broken := c.brokenContainer(pod); broken != nil {
		cause = broken.what
	}
	if pod.DeletionTimestamp != nil {
		cause = "it is being deleted"
	}
	return "pod " + keyOf(pod).String() + " does not run: " + strings.TrimSuffix(cause, ".")
}

// Flag returns the last value that a pod's containers are given for one of Petiole's flags.
// A flag without a value gives "true".
func Flag(spec *corev1.PodSpec, name string) (value string, set bool) {
	for _, container := range spec.Containers {
		args := slices.Concat(container.Command, container.Args)
		for i, arg := range args {
			flag, inline, joined := strings.Cut(arg, "=")
			switch {
			case flag != "-"+name && flag != "--"+name:
			case joined:
				value, set = inline, true
			case i+1 < len(args) && !strings.HasPrefix(args[i+1], "-"):
				value, set = args[i+1], true
			default:
				value, set = "true", true
			}
		}
	}
	return value, set
}

// Namespaces returns those to which an agent or a controller is limited, or nil if it is not known to be.
func Namespaces(spec *corev1.PodSpec) []string {
	list, _ := Flag(spec, "namespaces")
	if names := text.Split(list); len(names) > 0 && !strings.Contains(list, "$(") {
		return names
	}
	return nil
}

// allIgnore reports whether there are pods, and each leaves a namespace out. One that is being replaced
// decides nothing, since its successor may have other flags.
func allIgnore(pods []*corev1.Pod, namespace string) bool {
	return len(pods) > 0 && !slices.ContainsFunc(pods, func(pod *corev1.Pod) bool {
		return pod.DeletionTimestamp != nil || contract.ServesNamespace(Namespaces(&pod.Spec), namespace)
	})
}
