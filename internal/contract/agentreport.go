// Package contract has the rules on which the agent, the controller and the kubectl plugin must agree.
package contract

import (
	"slices"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/petiole/petiole/pkg/api"
)

// The faults that leave an agent's reports true. An agent names them only when it has no other.
const (
	ReasonCountsNotPatched = "NodeCountsNotPatched"
	ReasonNamesNotRemoved  = "DeadNamesNotRemoved"
)

// harmless also has the refused writes, each of which is in the report on its own Configuration.
var harmless = []string{ReasonCountsNotPatched, ReasonNamesNotRemoved, string(api.ReasonInstanceNotWritten), string(api.ReasonNameNotStored)}

// WhyUnreliable says why an agent's reports on Configurations cannot be believed. It is empty if they can.
func WhyUnreliable(report *api.AgentReport) string {
	for _, kind := range []string{api.ConditionAPIAvailable, api.ConditionAPISynced, api.ConditionKubeletConnected} {
		found := meta.FindStatusCondition(report.Conditions, kind)
		if found != nil && found.Status == metav1.ConditionFalse && !slices.Contains(harmless, found.Reason) {
			return found.Reason + ": " + found.Message
		}
	}
	return ""
}
