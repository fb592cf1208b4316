package controller

import (
	"cmp"
	"fmt"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/petiole/petiole/internal/base/text"
	"github.com/petiole/petiole/internal/controller/pass"
	"github.com/petiole/petiole/internal/controller/view"
	"github.com/petiole/petiole/pkg/api"
)

// nodeGroup is the nodes whose agents are in a like state, with the first one's reason and message.
type nodeGroup struct {
	nodes           []string
	reason, message string
}

func (g *nodeGroup) add(node, reason, message string) {
	g.nodes = append(g.nodes, node)
	if len(g.nodes) == 1 {
		g.reason, g.message = reason, message
	}
}

func (g *nodeGroup) condition(status metav1.ConditionStatus, of int) metav1.Condition {
	message := fmt.Sprintf("on %d of %d nodes (%s): %s", len(g.nodes), of, text.Some(g.nodes), g.message)
	return pass.Condition(status, g.reason, strings.TrimSuffix(message, ": "))
}

// discoveredCondition sums up the agents' reports. It never shows an agent's last good state as the present one.
func discoveredCondition(config *api.Configuration, states []agentState, devices int) metav1.Condition {
	var failing, absent, behind, empty, limited nodeGroup
	selected, reported := 0, 0
	key, selector := view.GroupKey(config.Namespace, config.Name), labels.SelectorFromSet(config.Spec.NodeSelector)
	for _, state := range states {
		if !selector.Matches(labels.Set(state.node.Labels)) {
			continue
		}
		selected++
		if state.stale != "" {
			absent.add(state.node.Name, "AgentsAbsent", state.stale)
			continue
		}
		switch report := state.agent.reports[key]; {
		case report.UID != config.UID || report.ObservedGeneration != config.Generation:
			behind.add(state.node.Name, "AgentsOutOfDate", fmt.Sprintf("the agent has not reported on generation %d", config.Generation))
		case report.Reason.Failed():
			failing.add(state.node.Name, string(report.Reason), report.Message)
		case report.Reason == api.ReasonDiscovering:
			behind.add(state.node.Name, string(report.Reason), cmp.Or(report.Message, "the first scan is not done"))
		case report.Reason == api.ReasonNothingMatched:
			empty.add(state.node.Name, string(report.Reason), report.Message)
		default:
			reported += report.Devices
			if report.Message != "" {
				limited.add(state.node.Name, string(report.Reason), report.Message)
			}
		}
	}
	switch want := config.Spec.MinDevices; {
	case len(failing.nodes) > 0:
		return failing.condition(metav1.ConditionFalse, selected)
	case len(states) == 0:
		return pass.Condition(metav1.ConditionUnknown, "AgentsAbsent", "no node has an agent")
	case len(absent.nodes) > 0:
		return absent.condition(metav1.ConditionUnknown, selected)
	case len(behind.nodes) > 0:
		return behind.condition(metav1.ConditionUnknown, selected)
	case devices == 0 && reported > 0:
		return pass.Condition(metav1.ConditionUnknown, string(api.ReasonDiscovering), "the devices have no Instances yet")
	case devices < want:
		message := fmt.Sprintf("%d devices are present, and spec.minDevices is %d", devices, want)
		return pass.Condition(metav1.ConditionFalse, "TooFewDevices", message)
	case selected == 0:
		return pass.Condition(metav1.ConditionTrue, string(api.ReasonNothingMatched), "spec.nodeSelector selects no node that has an agent")
	case reported == 0:
		return empty.condition(metav1.ConditionTrue, selected)
	case len(limited.nodes) > 0:
		return limited.condition(metav1.ConditionTrue, selected)
	}
	return pass.Condition(metav1.ConditionTrue, string(api.ReasonDevicesFound), "")
}
