package controller

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/petiole/petiole/internal/base/text"
	"github.com/petiole/petiole/internal/contract/tenancy"
	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/kube"
)

// maxMessageBytes is small because every agent gets each change of the status.
const maxMessageBytes = 2048

func condition(status metav1.ConditionStatus, reason, message string) metav1.Condition {
	return metav1.Condition{Status: status, Reason: reason, Message: text.Cut(message, maxMessageBytes)}
}

// sumUp works out the status, and leaves writing it to a slower queue.
func (p *pass) sumUp() {
	summary := p.count()
	summary.ObservedGeneration, summary.Conditions = p.config.Generation, slices.Clone(p.config.Status.Conditions)
	set := func(kind string, c metav1.Condition) {
		c.Type, c.ObservedGeneration = kind, p.config.Generation
		meta.SetStatusCondition(&summary.Conditions, c)
	}
	remove := func(kind string) {
		meta.RemoveStatusCondition(&summary.Conditions, kind)
		delete(p.memory.announced, kind)
	}
	parts := []metav1.Condition{p.discoveryCondition(summary.Devices)}
	set(api.ConditionDiscovered, parts[0])
	served := p.serves(p.key.Namespace)
	if !served { // The agents ignore it, so they send no Event.
		p.announce(api.ConditionDiscovered, parts[0], "")
	}
	if (p.config.Spec.BrokerSpec == nil || !served) && len(p.brokerFaults) == 0 {
		remove(api.ConditionBrokersReady)
	} else {
		parts = append(parts, p.brokerCondition())
		set(api.ConditionBrokersReady, parts[1])
		p.announce(api.ConditionBrokersReady, parts[1], "the brokers work again")
	}
	if tenancy.IsRestricted(p.config) && served {
		restricted := p.restrictedCondition()
		parts = append(parts, restricted)
		set(api.ConditionRestricted, restricted)
		p.announce(api.ConditionRestricted, restricted, "spec.allowedNamespaces is in force")
	} else {
		remove(api.ConditionRestricted)
	}
	severity := map[metav1.ConditionStatus]int{metav1.ConditionFalse: 2, metav1.ConditionUnknown: 1}
	set(api.ConditionReady, slices.MaxFunc(parts, func(a, b metav1.Condition) int { return cmp.Compare(severity[a.Status], severity[b.Status]) }))

	p.mu.Lock()
	p.memory.summary = &summary
	p.mu.Unlock()
	if !equality.Semantic.DeepEqual(summary, p.config.Status.Summary) {
		p.statuses.Add(p.key)
	}
}

func (p *pass) count() (summary api.Summary) {
	nodes := map[string]bool{}
	for _, device := range p.devices {
		used := slotsUsed(device)
		summary.SlotsUsed += used
		seenBy := p.seenBy(device)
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

func (p *pass) brokerCondition() metav1.Condition {
	switch {
	case len(p.brokerFaults) > 0:
		first := slices.MinFunc(p.brokerFaults, func(a, b fault) int { return cmp.Compare(a.message, b.message) })
		if more := len(p.brokerFaults) - 1; more > 0 {
			first.message += fmt.Sprintf(" (and %d more)", more)
		}
		return condition(metav1.ConditionFalse, first.reason, first.message)
	case p.memory.valid == nil:
		return condition(metav1.ConditionUnknown, string(api.ReasonInvalid), "the brokers are left as they are until the spec is mended")
	case p.starting > 0:
		return condition(metav1.ConditionUnknown, "BrokersStarting", "some brokers are not ready yet")
	}
	return condition(metav1.ConditionTrue, "BrokersRunning", "")
}

// announce sends an Event when a condition turns False, or its cause changes. The agents send their own.
func (p *pass) announce(kind string, c metav1.Condition, mended string) {
	before := p.memory.announced[kind]
	switch {
	case c.Status == metav1.ConditionFalse && c.Message != before:
		p.memory.announced[kind] = c.Message
		p.notify(true, c.Reason, c.Message)
	case c.Status == metav1.ConditionTrue && before != "":
		p.memory.announced[kind] = ""
		p.notify(false, c.Reason, mended)
	}
}

func sameVerdict(a, b metav1.Condition) bool {
	return a.Type == b.Type && a.Status == b.Status && a.Reason == b.Reason && a.ObservedGeneration == b.ObservedGeneration
}

func (t *term) writeStatus(ctx context.Context, key api.Key) (wrote bool, err error) {
	configs := t.configurations.group(key)
	var summary *api.Summary
	t.mu.Lock()
	m := t.memories[key]
	if m != nil && len(configs) > 0 && m.uid == configs[0].UID {
		summary = m.summary
	}
	t.mu.Unlock()
	// Once the view is synced again, the next pass asks anew.
	if summary == nil || !t.clock.running() || equality.Semantic.DeepEqual(*summary, configs[0].Status.Summary) {
		return false, nil
	}
	wait := time.Duration(t.agents.count())*countsPerAgent - time.Since(m.writtenAt)
	if wait > 0 && slices.EqualFunc(summary.Conditions, configs[0].Status.Conditions, sameVerdict) {
		t.statuses.AddAfter(key, wait)
		return false, nil
	}
	m.writtenAt = time.Now()
	return true, t.patchSummary(ctx, configs[0], summary)
}

func (c *Controller) patchSummary(ctx context.Context, config *api.Configuration, summary *api.Summary) error {
	patch := kube.Object{"metadata": kube.Object{"uid": config.UID}, "status": summary}.JSON()
	err := c.options.Client.Configurations().MergePatch(ctx, config.Key(), patch, "status")
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}
