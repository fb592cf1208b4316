package controller

import (
	"cmp"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/petiole/petiole/internal/base/text"
	"github.com/petiole/petiole/internal/contract"
	"github.com/petiole/petiole/internal/contract/tenancy"
	"github.com/petiole/petiole/internal/controller/pass"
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

// summarize takes the spec's first error, if any, and the state of the brokers.
func (s *summarizer) summarize(config *api.Configuration, devices []*api.Instance, invalid error, brokers metav1.Condition) *api.Summary {
	summary := s.count(devices)
	summary.ObservedGeneration, summary.Conditions = config.Generation, slices.Clone(config.Status.Conditions)
	var parts []metav1.Condition
	set := func(kind string, c metav1.Condition) {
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
		set(api.ConditionDiscovered, notServed)
		s.announce(api.ConditionDiscovered, notServed, "") // In the other cases the agents record the Event.
	case invalid != nil:
		set(api.ConditionDiscovered, pass.Condition(metav1.ConditionFalse, string(api.ReasonInvalid), invalid.Error()))
	default:
		set(api.ConditionDiscovered, discoveredCondition(config, s.agents(), summary.Devices))
	}
	if served && config.Spec.BrokerSpec != nil || brokers.Status == metav1.ConditionFalse {
		set(api.ConditionBrokersReady, brokers)
		s.announce(api.ConditionBrokersReady, brokers, "the brokers work again")
	} else {
		remove(api.ConditionBrokersReady)
	}
	if served && tenancy.IsRestricted(config) {
		restricted := s.restricted(config)
		set(api.ConditionRestricted, restricted)
		s.announce(api.ConditionRestricted, restricted, "spec.allowedNamespaces is in force")
	} else {
		remove(api.ConditionRestricted)
	}
	severity := map[metav1.ConditionStatus]int{metav1.ConditionFalse: 2, metav1.ConditionUnknown: 1}
	worst := slices.MaxFunc(parts, func(a, b metav1.Condition) int { return cmp.Compare(severity[a.Status], severity[b.Status]) })
	set(api.ConditionReady, worst)
	return &summary
}

func (s *summarizer) count(devices []*api.Instance) (summary api.Summary) {
	nodes := map[string]bool{}
	for _, device := range devices {
		used := slotsUsed(device)
		summary.SlotsUsed += used
		seenBy := s.nodes.SeenBy(device)
		for _, name := range seenBy {
			nodes[name] = true
		}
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
