package agent

import (
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/petiole/petiole/internal/base/text"
	"github.com/petiole/petiole/internal/contract"
	"github.com/petiole/petiole/internal/base/version"
	"github.com/petiole/petiole/internal/inventory"
	"github.com/petiole/petiole/pkg/api"
)

// reportTextBytes is shared by all messages, and keeps the object well within etcd's limit.
const reportTextBytes = 512 << 10

// buildReport runs in the main loop. It keeps from before what has not changed or is not known.
func (a *Agent) buildReport(before api.AgentReport) api.AgentReport {
	report := api.AgentReport{Version: version.String(), Conditions: slices.Clone(before.Conditions), LastOutage: before.LastOutage}
	report.Runtime = a.inventory.Runtime()
	if a.outage != nil {
		// The API server keeps whole seconds.
		report.LastOutage = &api.Outage{
			Start:    a.outage.Start.Rfc3339Copy(),
			Duration: metav1.Duration{Duration: a.outage.Duration.Round(time.Second)},
			Cause:    text.Cut(a.outage.Cause, api.MaxMessageBytes),
		}
	}
	for _, kind := range []string{
		api.ConditionAPIAvailable, api.ConditionAPISynced, api.ConditionKubeletConnected,
		api.ConditionHandlersRegistered, api.ConditionStateSaved, api.ConditionHoldersTracked,
	} {
		meta.SetStatusCondition(&report.Conditions, a.health.condition(kind))
	}
	reports := a.inventory.Reports()
	report.Configurations = withinBudget(reports)
	meta.SetStatusCondition(&report.Conditions, servedCondition(reports, a.startup.informed))
	return report
}

func (h *health) condition(kind string) metav1.Condition {
	condition := metav1.Condition{Type: kind, Status: metav1.ConditionTrue, Reason: "OK"}
	for _, c := range allChecks() {
		switch found := h.get(c); {
		case c.condition != kind || found.passed():
		case found.unknown:
			condition = contract.Worse(condition, metav1.Condition{Type: kind, Status: metav1.ConditionUnknown, Reason: "Starting", Message: found.message})
		default:
			message := text.Cut(found.message, api.MaxMessageBytes)
			condition = contract.Worse(condition, metav1.Condition{Type: kind, Status: metav1.ConditionFalse, Reason: c.reason, Message: message})
		}
	}
	return condition
}

func servedCondition(reports []inventory.Report, informed bool) metav1.Condition {
	condition := metav1.Condition{Type: api.ConditionConfigurationsServed, Status: metav1.ConditionTrue, Reason: "OK"}
	var failed []*inventory.Report
	for i := range reports {
		if reports[i].Reason.Failed() {
			failed = append(failed, &reports[i])
		}
	}
	if len(failed) > 0 {
		first := failed[0]
		condition.Status, condition.Reason = metav1.ConditionFalse, string(first.Reason)
		condition.Message = text.Cut(fmt.Sprintf("%d of %d have a fault; %s/%s: %s",
			len(failed), len(reports), first.Namespace, first.Name, first.Message), api.MaxMessageBytes)
	} else if !informed {
		condition.Status, condition.Reason, condition.Message = metav1.ConditionUnknown, "Starting", "the Configurations have not been listed yet"
	}
	return condition
}

func withinBudget(reports []inventory.Report) []api.ConfigurationReport {
	texts := 1
	for _, report := range reports {
		texts += oneIf(report.Message != "") + len(report.Warnings)
	}
	limit := min(api.MaxMessageBytes, reportTextBytes/texts)
	bounded := slices.Grow([]api.ConfigurationReport(nil), len(reports))
	for _, report := range reports {
		report.Message = text.Cut(report.Message, limit)
		for i, warning := range report.Warnings {
			report.Warnings[i] = text.Cut(warning, limit)
		}
		bounded = append(bounded, report.ConfigurationReport)
	}
	return bounded
}

// sameReport spares the Configurations reflection, which took a fifth of the time among a thousand.
func sameReport(a, b api.AgentReport) bool {
	same := slices.EqualFunc(a.Configurations, b.Configurations, func(a, b api.ConfigurationReport) bool {
		return a.Namespace == b.Namespace && a.Name == b.Name && a.UID == b.UID && a.ObservedGeneration == b.ObservedGeneration &&
			a.ResourceName == b.ResourceName && a.Devices == b.Devices && a.Reason == b.Reason && a.Message == b.Message &&
			slices.Equal(a.Warnings, b.Warnings)
	})
	a.Configurations, b.Configurations = nil, nil
	return same && equality.Semantic.DeepEqual(a, b)
}
