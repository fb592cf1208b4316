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

func TestTheWorseStateWinsInEitherOrder(t *testing.T) {
	bestFirst := []metav1.Condition{
		{Status: metav1.ConditionTrue, Reason: "OK"},
		{Status: metav1.ConditionUnknown, Reason: "Starting"},
		{Status: metav1.ConditionFalse, Reason: ReasonCountsNotPatched},
		{Status: metav1.ConditionFalse, Reason: "WatchFailing"},
	}
	for i, better := range bestFirst {
		for _, worse := range bestFirst[i+1:] {
			if Worse(better, worse) != worse || Worse(worse, better) != worse {
				t.Errorf("%s hides %s", better.Reason, worse.Reason)
			}
		}
	}
}
