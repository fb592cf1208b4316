package tenancy

import (
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/petiole/petiole/pkg/api"
)

// Standing reads the controller's verdict on a Configuration's present spec.allowedNamespaces. inForce means
// that no pod of another namespace can get a device from now on, and lapsed that one can. With neither,
// there is no new verdict, and the caller keeps to the last one that it read.
func Standing(c *api.Configuration) (inForce, lapsed bool) {
	verdict := meta.FindStatusCondition(c.Status.Conditions, api.ConditionRestricted)
	switch {
	case verdict == nil || verdict.Status == metav1.ConditionUnknown || verdict.Reason == ReasonRulesNotWritten:
		return false, false
	case verdict.Status == metav1.ConditionTrue || verdict.Reason == ReasonEarlierPods:
		return verdict.ObservedGeneration == c.Generation, false
	}
	return false, true
}
