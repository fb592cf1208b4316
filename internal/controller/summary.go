package controller

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/petiole/petiole/internal/base/set"
	"github.com/petiole/petiole/internal/base/text"
	"github.com/petiole/petiole/internal/contract"
	"github.com/petiole/petiole/internal/contract/tenancy"
	"github.com/petiole/petiole/internal/controller/dra"
	"github.com/petiole/petiole/internal/controller/pass"
	"github.com/petiole/petiole/internal/controller/view"
	"github.com/petiole/petiole/pkg/api"
)

// summarizer works out one Configuration's status, and records an Event when a condition changes.
type summarizer struct {
	// namespaces are those that are served. Empty stands for all.
	namespaces []string
	nodes      *liveness
	agents     func() []agentState
	restricted func(*api.Configuration) metav1.Condition
	events     pass.Events
	// announced has the message of the last warning about each type of condition.
	announced map[string]string
}

// summarize takes the spec's first error, if any, and the outcomes of the other steps.
func (s *summarizer) summarize(config *api.Configuration, devices []*api.Instance, invalid error,
	brokers metav1.Condition, published dra.Outcome,
) *api.Summary {
	summary := s.count(devices)
	summary.ObservedGeneration, summary.Conditions = config.Generation, slices.Clone(config.Status.Conditions)
	var parts []metav1.Condition
	put := func(kind string, c metav1.Condition) {
		c.Type, c.ObservedGeneration = kind, config.Generation
		meta.SetStatusCondition(&summary.Conditions, c)
		parts = append(parts, c)
	}
	remove := func(kind string) {
		meta.RemoveStatusCondition(&summary.Conditions, kind)
		delete(s.announced, kind)
	}
	served := contract.ServesNamespace(s.namespaces, config.Namespace)
	switch {
	case !served:
		notServed := pass.Condition(metav1.ConditionFalse, "NamespaceNotServed", fmt.Sprintf(
			"the namespace %s is not in Petiole's --namespaces (%s); move the Configuration, or have the namespace added",
			config.Namespace, text.Some(s.namespaces)))
		put(api.ConditionDiscovered, notServed)
		s.announce(api.ConditionDiscovered, notServed, "") // In the other cases the agents record the Event.
	case invalid != nil:
		put(api.ConditionDiscovered, pass.Condition(metav1.ConditionFalse, string(api.ReasonInvalid), invalid.Error()))
	default:
		put(api.ConditionDiscovered, discoveredCondition(config, s.agents(), summary.Devices))
	}
	if served && config.Spec.BrokerSpec != nil || brokers.Status == metav1.ConditionFalse {
		put(api.ConditionBrokersReady, brokers)
		s.announce(api.ConditionBrokersReady, brokers, "the brokers work again")
	} else {
		remove(api.ConditionBrokersReady)
	}
	if served && tenancy.IsRestricted(config) {
		restricted := s.restricted(config)
		put(api.ConditionRestricted, restricted)
		s.announce(api.ConditionRestricted, restricted, "spec.allowedNamespaces is in force")
	} else {
		remove(api.ConditionRestricted)
	}
	summary.DeviceClassName = published.DeviceClassName
	if served && invalid == nil && config.Spec.UsesDRA() {
		put(api.ConditionPublished, published.Condition)
		s.announce(api.ConditionPublished, published.Condition, "the devices are published again")
	} else {
		remove(api.ConditionPublished)
	}
	severity := map[metav1.ConditionStatus]int{metav1.ConditionFalse: 2, metav1.ConditionUnknown: 1}
	worst := slices.MaxFunc(parts, func(a, b metav1.Condition) int { return cmp.Compare(severity[a.Status], severity[b.Status]) })
	put(api.ConditionReady, worst)
	return &summary
}

func (s *summarizer) count(devices []*api.Instance) (summary api.Summary) {
	var nodes set.Of[string]
	for _, device := range devices {
		used := slotsUsed(device)
		summary.SlotsUsed += used
		seenBy := s.nodes.SeenBy(device)
		nodes.Add(seenBy...)
		if len(seenBy) > 0 {
			summary.Devices++
			summary.SlotsFree += max(0, device.Spec.Capacity-used)
		}
	}
	summary.Nodes = len(nodes)
	return summary
}

func slotsUsed(device *api.Instance) (used int) {
	for _, usage := range device.Spec.DeviceUsage {
		if usage != "" {
			used++
		}
	}
	return used
}

// announce records an Event when a condition turns False, gets another message while it is, or turns True again.
func (s *summarizer) announce(kind string, c metav1.Condition, fixedMessage string) {
	before := s.announced[kind]
	switch {
	case c.Status == metav1.ConditionFalse && c.Message != before:
		s.announced[kind] = c.Message
		s.events.Warn(c.Reason, c.Message)
	case c.Status == metav1.ConditionTrue && before != "":
		s.announced[kind] = ""
		s.events.Inform(c.Reason, fixedMessage)
	}
}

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
