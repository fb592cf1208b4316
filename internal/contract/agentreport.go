// Package contract has the rules on which the agent, the controller and the kubectl plugin must agree.
package contract

import (
	"slices"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/petiole/petiole/pkg/api"
)

// Reasons of an agent's conditions that other programs need to know.
const (
	ReasonCountsNotPatched = "NodeCountsNotPatched"
	ReasonNamesNotRemoved  = "DeadNamesNotRemoved"
)

// harmless faults leave an agent's reports true. A refused write is in the report on its own Configuration.
var harmless = []string{ReasonCountsNotPatched, ReasonNamesNotRemoved, string(api.ReasonInstanceNotWritten), string(api.ReasonNameNotStored)}

// How bad the state of an agent's condition is.
const (
	healthy = iota
	unknown
	harmlessFault
	seriousFault
)

func severity(condition metav1.Condition) int {
	switch {
	case condition.Status == metav1.ConditionTrue:
		return healthy
	case condition.Status != metav1.ConditionFalse:
		return unknown
	case slices.Contains(harmless, condition.Reason):
		return harmlessFault
	}
	return seriousFault
}

// Worse returns the worse of two states of an agent's condition, or a if they are as bad. A condition names
// only one fault, and an agent chooses it with Worse, so that a harmless one hides nothing from WhyUnreliable.
func Worse(a, b metav1.Condition) metav1.Condition {
	if severity(b) > severity(a) {
		return b
	}
	return a
}

// WhyUnreliable says why an agent's reports on Configurations cannot be believed. It is empty if they can.
func WhyUnreliable(report *api.AgentReport) string {
	for _, kind := range []string{api.ConditionAPIAvailable, api.ConditionAPISynced, api.ConditionKubeletConnected} {
		found := meta.FindStatusCondition(report.Conditions, kind)
		if found != nil && severity(*found) == seriousFault {
			return found.Reason + ": " + found.Message
		}
	}
	return ""
}
