package diagnose

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/petiole/petiole/pkg/api"
)

func (a Agent) reportOn(config *api.Configuration) *api.ConfigurationReport {
	if a.Status == nil {
		return nil
	}
	return find(a.Status.Status.Configurations, func(r *api.ConfigurationReport) bool { return r.UID == config.UID })
}

// withWarning adds one agent's warnings, since a key that it ignores is often why the wrong devices match.
func (c *Cluster) withWarning(config *api.Configuration, d Diagnosis) Diagnosis {
	for _, agent := range c.Agents() {
		if report := agent.reportOn(config); agent.Trouble == "" && report != nil &&
			report.ObservedGeneration == config.Generation && len(report.Warnings) > 0 {
			d.Message += fmt.Sprintf(" The agent on %s warns: %s.", agent.Name, strings.Join(report.Warnings, "; "))
			break
		}
	}
	return d
}

// group is the nodes that have the same reason, with the first one's message.
type group struct {
	nodes   []string
	reason  api.Reason
	message string
}

func (g *group) add(node string, reason api.Reason, message string) {
	if len(g.nodes) == 0 || g.message == "" {
		g.reason, g.message = reason, message
	}
	if reason == g.reason {
		g.nodes = append(g.nodes, node)
	}
}

func (g *group) String() string {
	return strings.TrimSuffix(fmt.Sprintf("on %s: %s", Some(g.nodes), g.message), ": ")
}

// fromAgents is OK if discovery works, whether or not it finds a device.
func (c *Cluster) fromAgents(config *api.Configuration, devices []Device) Diagnosis {
	var failing, absent, silent, behind, empty, found group
	selector, agents := labels.SelectorFromSet(config.Spec.NodeSelector), c.Agents()
	for _, agent := range agents {
		report := agent.reportOn(config)
		selected := report != nil || selector.Empty()
		if agent.Node != nil {
			selected = selector.Matches(labels.Set(agent.Node.Labels))
		}
		switch upToDate := report != nil && report.ObservedGeneration == config.Generation; {
		case agent.Trouble == "" && upToDate && report.Reason.Failed(): // Even on other nodes: the selector itself may be at fault.
			if selected || report.Reason == api.ReasonInvalid {
				failing.add(agent.Name, report.Reason, report.Message)
			}
		case !selected || agent.Pod != nil && allIgnore([]*corev1.Pod{agent.Pod}, config.Namespace):
		case agent.Trouble != "":
			absent.add(agent.Name, "", agent.Trouble)
		case report == nil:
			silent.add(agent.Name, "", "")
		case !upToDate || report.Reason == api.ReasonDiscovering:
			behind.add(agent.Name, "", "")
		case report.Reason == api.ReasonNothingMatched:
			empty.add(agent.Name, report.Reason, report.Message)
		default:
			found.add(agent.Name, report.Reason, "")
		}
	}
	switch late := slices.Concat(silent.nodes, behind.nodes); {
	case failing.nodes != nil:
		return fault(config, failing.reason, failing.String())
	case len(agents) == 0:
		return verdict(Pending, "AgentAbsent", "No node has an agent.").then(runDoctor).transient()
	case absent.nodes != nil:
		d := absentAgents(absent.nodes, absent.message)
		if empty.nodes != nil && found.nodes == nil {
			d.Message += " " + nothingMatched(config, empty.String()).Message
		}
		return d
	case silent.nodes != nil && len(behind.nodes)+len(empty.nodes)+len(found.nodes) == 0:
		return unreported(config)
	case late != nil:
		return verdict(Pending, string(api.ReasonDiscovering),
			"The agent on %s has not finished its first scan for generation %d.", Some(late), config.Generation).
			then("Wait a moment.")
	case found.nodes != nil:
		return verdict(OK, string(api.ReasonDevicesFound), "")
	case empty.nodes != nil && slices.ContainsFunc(devices, func(d Device) bool { return d.Health == Healthy }):
		return verdict(Pending, string(api.ReasonDiscovering), "The agents' reports and the Instance of %s do not agree yet.", namesOf(devices)).
			then("Wait a moment.")
	case empty.nodes != nil:
		return nothingMatched(config, empty.String())
	case !c.Has(Nodes):
		return unreported(config)
	}
	return c.noNode(selector)
}

func (c *Cluster) noNode(selector labels.Selector) Diagnosis {
	var bare []string
	for i := range c.Nodes {
		if selector.Matches(labels.Set(c.Nodes[i].Labels)) {
			bare = append(bare, c.Nodes[i].Name)
		}
	}
	if bare != nil {
		return absentAgents(bare, "it has no pod")
	}
	return verdict(OK, "NoNodeSelected", "No node has the labels of spec.nodeSelector: %s.", selector).then("Label the device's node, or fix the selector.")
}

// fromStatus is fromAgents for a user who may read only the Configuration's namespace.
func (c *Cluster) fromStatus(config *api.Configuration, devices []Device) Diagnosis {
	if ready := current(config, api.ConditionReady); ready != nil && ready.Reason == reasonNotServed {
		return verdict(Failed, reasonNotServed, "No agent reports it: %s.", ready.Message).
			then("Create it in a namespace that is served, or ask an administrator to add this one to --namespaces.")
	}
	if found := current(config, api.ConditionDiscovered); found != nil {
		switch reason := api.Reason(found.Reason); {
		case reason == api.ReasonNothingMatched:
			return nothingMatched(config, found.Message)
		case reason == "TooFewDevices" && len(devices) == 0:
			return nothingMatched(config, "")
		case found.Status == metav1.ConditionTrue || reason == "TooFewDevices":
			return verdict(OK, string(api.ReasonDevicesFound), "")
		case found.Status == metav1.ConditionFalse && reason == api.ReasonInvalid: // It need not be about any node.
			return fault(config, reason, "("+found.Message+")")
		case found.Status == metav1.ConditionFalse:
			return fault(config, reason, found.Message)
		case reason == "AgentsAbsent":
			return verdict(Pending, "AgentAbsent", "An agent does not work: %s.", found.Message).then("Ask an administrator to run kubectl petiole doctor.")
		case config.Status.ResourceName != "":
			return verdict(Pending, string(api.ReasonDiscovering), "Discovery is not done: %s.", found.Message).then("Wait a moment.")
		}
		return unreported(config)
	}
	// Events and Instances name no generation, so they count only while the spec was never edited.
	if config.Generation == 1 {
		faults := []api.Reason{
			api.ReasonInvalid, api.ReasonNoHandler, api.ReasonDiscoveryFailed, api.ReasonNameTaken, api.ReasonLimitExceeded,
			api.ReasonInstanceNotWritten, api.ReasonNameNotStored, api.ReasonDRAUnavailable, api.ReasonSliceNotWritten,
		}
		last := c.lastEvent(config, func(e *corev1.Event) bool {
			return e.Reason == "Recovered" || slices.Contains(faults, api.Reason(e.Reason))
		})
		if last != nil && last.Reason != "Recovered" {
			return fault(config, api.Reason(last.Reason), last.Message)
		}
		if len(devices) > 0 {
			return verdict(OK, string(api.ReasonNothingMatched), "")
		}
	}
	if config.Status.ResourceName == "" && len(devices) == 0 {
		return unreported(config)
	}
	return verdict(Unknown, "NoStatus",
		"An agent has seen it, but no controller has written a status for generation %d, and the agents' own reports cannot be read.", config.Generation).
		then("Ask an administrator to run kubectl petiole why configuration/%s -n %s.", config.Name, config.Namespace).transient()
}
