package migrate

import (
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"

	"github.com/petiole/petiole/pkg/api"
)

// AgentLabel on a Node says which agent is to run there. Without it, that is Akri's.
const AgentLabel = api.Group + "/agent"

// Agent is a value of AgentLabel, and what runs on a node.
type Agent string

// The agents of a node. Both is never a label's value.
const (
	Akri    Agent = "akri"
	Petiole Agent = "petiole"
	None    Agent = "none"
	Both    Agent = "both"
)

func (c *cluster) nodeNames() []string { return slices.Sorted(maps.Keys(c.nodes)) }

// podOn returns a node's pod of that nameLabel, even one that is still stopping.
func (c *cluster) podOn(node, name string) *corev1.Pod {
	for _, p := range c.pods[node] {
		if p.Labels[nameLabel] == name {
			return p
		}
	}
	return nil
}

func (c *cluster) agentOn(node string) Agent {
	switch akri, petiole := c.podOn(node, akriAgent) != nil, c.podOn(node, petioleAgent) != nil; {
	case akri && petiole:
		return Both
	case akri:
		return Akri
	case petiole:
		return Petiole
	}
	return None
}

func (c *cluster) label(node string) Agent { return Agent(c.nodes[node].Labels[AgentLabel]) }

// runs is true while a workload has pods, or is a Deployment that wants some.
func (c *cluster) runs(name string) bool {
	hasPod := func(node string) bool { return c.podOn(node, name) != nil }
	return c.workloads[name].wantsPods() || slices.ContainsFunc(slices.Collect(maps.Keys(c.pods)), hasPod)
}

// selects reports whether a DaemonSet would have a pod on the node, if that had this AgentLabel.
func (c *cluster) selects(name, node string, value Agent) bool {
	w := c.workloads[name]
	if w == nil || c.nodes[node] == nil {
		return false
	}
	labelled := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: node, Labels: maps.Clone(c.nodes[node].Labels)}}
	if value != "" {
		metav1.SetMetaDataLabel(&labelled.ObjectMeta, AgentLabel, string(value))
	}
	match, _ := nodeaffinity.GetRequiredNodeAffinity(&corev1.Pod{Spec: w.Spec.Template.Spec}).Match(labelled)
	return match
}

// obeysLabel is true if AgentLabel can keep a DaemonSet off each node.
func (c *cluster) obeysLabel(name string, other Agent) bool {
	return !slices.ContainsFunc(c.nodeNames(), func(node string) bool { return c.selects(name, node, None) || c.selects(name, node, other) })
}

// mayRunAkri covers a node whose Akri pod is being replaced, or is yet to be scheduled.
func (c *cluster) mayRunAkri(node string) bool {
	return c.nodes[node] != nil && (c.podOn(node, akriAgent) != nil || c.selects(akriAgent, node, c.label(node)))
}

func (c *cluster) mayRunPetiole(node string) bool {
	return c.nodes[node] != nil && (c.podOn(node, petioleAgent) != nil || c.selects(petioleAgent, node, c.label(node)))
}

// leftAkri reports whether a node has left Akri for good. One that runs neither agent for the moment may still go back.
func (c *cluster) leftAkri(node string) bool {
	return c.nodes[node] == nil || !c.mayRunAkri(node) && (c.agentOn(node) == Petiole || c.workloads[akriAgent] == nil)
}

func (c *cluster) anyNode(test func(string) bool) bool {
	return slices.ContainsFunc(c.nodeNames(), test)
}

func (c *cluster) hasDevices(node string) bool {
	return slices.ContainsFunc(c.instances, func(device *instance) bool { return slices.Contains(device.members(), node) })
}

// possibleUsers are the node's pods that may have the device. Only the kubelet knows which do.
func (c *cluster) possibleUsers(i *instance, node string) (users []api.Key) {
	pooled := slices.ContainsFunc(i.slotsOf(node), func(slot string) bool { return i.Spec.DeviceUsage[slot] != node })
	for _, p := range c.pods[node] {
		broker := p.Namespace == i.Meta.Namespace && p.Labels[instanceLabel] == api.ShortName(i.Meta.Name)
		if broker || requests(p, api.Group+"/"+i.Meta.Name) || pooled && requests(p, api.PooledResource(i.Spec.ConfigurationName)) {
			users = append(users, keyOf(&p.ObjectMeta))
		}
	}
	return users
}

func (c *cluster) progress() []Node {
	names, nodes := c.nodeNames(), []Node{}
	for _, name := range names {
		nodes = append(nodes, Node{Name: name, Agent: c.agentOn(name), Label: c.label(name)})
	}
	for _, device := range c.instances {
		for _, name := range device.members() {
			if i, found := slices.BinarySearch(names, name); found {
				nodes[i].Devices++
				nodes[i].Claims += len(device.slotsOf(name))
				if device.adoptedBy(name) {
					nodes[i].Adopted++
				}
			}
		}
	}
	return nodes
}

func (c *cluster) checkAgents(found *findings) {
	for _, object := range c.strayWorkloads {
		found.add(Blocker, object, "is a second one of its kind; migrate handles one installation of each system")
	}
	if c.runs(akriController) && c.runs(petioleController) {
		found.add(Warning, "the controllers", "both run, and undo each other's changes to brokers; stop one")
	}
	for _, node := range c.nodeNames() {
		if c.agentOn(node) == Both {
			found.add(Warning, "Node "+node, "runs both agents, which take each other's resources away; move it with --apply --node %s", node)
		}
	}
}
