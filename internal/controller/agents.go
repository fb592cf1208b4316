package controller

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/petiole/petiole/internal/base/text"
	"github.com/petiole/petiole/pkg/api"
)

const notServedReason = "NamespaceNotServed"

// agentState is whether a node's reports can be believed.
type agentState struct {
	*node
	agent *agent
	// stale says why they cannot.
	stale string
}

// agentStates covers the nodes that have an agent's pod or status, by name. Others are not meant to have one.
func (t *term) agentStates() []agentState {
	var states []agentState
	for _, n := range t.nodes.all() {
		key := api.Key{Name: n.name}
		state, pods := agentState{node: n, agent: t.agents.get(key)}, t.agentPods.group(key)
		switch {
		case state.agent == nil && len(pods) == 0:
			continue
		case !n.ready:
			state.stale = "the node is not ready"
		case t.options.AgentSelector != "" && !slices.ContainsFunc(pods, func(p *agentPod) bool { return p.running }):
			state.stale = "its pod is not running"
		case state.agent == nil:
			state.stale = "it has not reported yet"
		default:
			state.stale = state.agent.impaired
		}
		states = append(states, state)
	}
	slices.SortFunc(states, func(a, b agentState) int { return cmp.Compare(a.name, b.name) })
	return states
}

// finding is something that some nodes have in common, with the first one's words for it.
type finding struct {
	nodes []string
	fault
}

func (f *finding) add(node, reason, message string) {
	f.nodes = append(f.nodes, node)
	if len(f.nodes) == 1 {
		f.fault = fault{reason, message}
	}
}

func (f *finding) condition(status metav1.ConditionStatus, of int) metav1.Condition {
	return condition(status, f.reason, strings.TrimSuffix(fmt.Sprintf("on %d of %d nodes (%s): %s", len(f.nodes), of, text.Some(f.nodes), f.message), ": "))
}

// discoveryCondition never shows an agent's last good state as the present one.
func (p *pass) discoveryCondition(devices int) metav1.Condition {
	if !p.serves(p.key.Namespace) {
		return condition(metav1.ConditionFalse, notServedReason, fmt.Sprintf(
			"the namespace %s is not in Petiole's --namespaces (%s); move the Configuration, or have the namespace added", p.key.Namespace, text.Some(p.options.Namespaces)))
	}
	if len(p.invalid) > 0 {
		return condition(metav1.ConditionFalse, string(api.ReasonInvalid), p.invalid[0].Error())
	}
	var failing, absent, behind, empty, limited finding
	selected, reported := 0, 0
	states, selector := p.agentStates(), labels.SelectorFromSet(p.config.Spec.NodeSelector)
	for _, state := range states {
		if !selector.Matches(labels.Set(state.labels)) {
			continue
		}
		selected++
		if state.stale != "" {
			absent.add(state.name, "AgentsAbsent", state.stale)
			continue
		}
		switch report := state.agent.reports[p.key]; {
		case report.UID != p.config.UID || report.ObservedGeneration != p.config.Generation:
			behind.add(state.name, "AgentsOutOfDate", fmt.Sprintf("the agent has not reported on generation %d", p.config.Generation))
		case report.Reason.Failed():
			failing.add(state.name, string(report.Reason), report.Message)
		case report.Reason == api.ReasonDiscovering:
			behind.add(state.name, string(report.Reason), cmp.Or(report.Message, "the first scan is not done"))
		case report.Reason == api.ReasonNothingMatched:
			empty.add(state.name, string(report.Reason), report.Message)
		default:
			reported += report.Devices
			if report.Message != "" {
				limited.add(state.name, string(report.Reason), report.Message)
			}
		}
	}
	switch want := p.config.Spec.MinDevices; {
	case len(failing.nodes) > 0:
		return failing.condition(metav1.ConditionFalse, selected)
	case len(states) == 0:
		return condition(metav1.ConditionUnknown, "AgentsAbsent", "no node has an agent")
	case len(absent.nodes) > 0:
		return absent.condition(metav1.ConditionUnknown, selected)
	case len(behind.nodes) > 0:
		return behind.condition(metav1.ConditionUnknown, selected)
	case devices == 0 && reported > 0:
		return condition(metav1.ConditionUnknown, string(api.ReasonDiscovering), "the devices have no Instances yet")
	case devices < want:
		return condition(metav1.ConditionFalse, "TooFewDevices", fmt.Sprintf("%d devices are present, and spec.minDevices is %d", devices, want))
	case selected == 0:
		return condition(metav1.ConditionTrue, string(api.ReasonNothingMatched), "spec.nodeSelector selects no node that has an agent")
	case reported == 0:
		return empty.condition(metav1.ConditionTrue, selected)
	case len(limited.nodes) > 0:
		return limited.condition(metav1.ConditionTrue, selected)
	}
	return condition(metav1.ConditionTrue, string(api.ReasonDevicesFound), "")
}
