package contract

import (
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/petiole/petiole/pkg/api"
)

func TestOnlyFaultsThatCanMakeReportsStaleMakeThemUnreliable(t *testing.T) {
	for condition, want := range map[metav1.Condition]string{
		{Type: api.ConditionAPISynced, Status: metav1.ConditionFalse, Reason: "WatchFailing", Message: "refused"}:           "WatchFailing: refused",
		{Type: api.ConditionKubeletConnected, Status: metav1.ConditionFalse, Reason: "KubeletUnreachable", Message: "gone"}: "KubeletUnreachable: gone",
		{Type: api.ConditionAPIAvailable, Status: metav1.ConditionUnknown}:                                                  "",
		{Type: api.ConditionAPISynced, Status: metav1.ConditionFalse, Reason: ReasonCountsNotPatched}:                       "",
		{Type: api.ConditionAPISynced, Status: metav1.ConditionFalse, Reason: ReasonNamesNotRemoved}:                        "",
		{Type: api.ConditionStateSaved, Status: metav1.ConditionFalse, Reason: "StateNotSaved"}:                             "",
	} {
		if got := WhyUnreliable(&api.AgentReport{Conditions: []metav1.Condition{condition}}); got != want {
			t.Errorf("%s %s: got %q, want %q", condition.Type, condition.Reason, got, want)
		}
	}
}
