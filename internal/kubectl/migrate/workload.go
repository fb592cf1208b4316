package migrate

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/petiole/petiole/internal/base/text"
	"github.com/petiole/petiole/internal/kubectl/diagnose"
)

// workload is a DaemonSet or a Deployment.
type workload struct {
	metav1.ObjectMeta `json:"metadata"`
	Spec              struct {
		Replicas *int32                 `json:"replicas"`
		Template corev1.PodTemplateSpec `json:"template"`
	} `json:"spec"`
}

// wantsPods is true of a Deployment that is not scaled to 0.
func (w *workload) wantsPods() bool {
	return w != nil && w.Spec.Replicas != nil && *w.Spec.Replicas > 0
}

func (w *workload) sharesDebugEcho() bool {
	return slices.ContainsFunc(w.Spec.Template.Spec.Containers, func(container corev1.Container) bool {
		return slices.Contains(container.Env, corev1.EnvVar{Name: "DEBUG_ECHO_INSTANCES_SHARED", Value: "true"})
	})
}

// flag returns the value of one of the workload's flags.
func (w *workload) flag(name string) (value string, set bool) {
	if w == nil {
		return "", false
	}
	return diagnose.Flag(&w.Spec.Template.Spec, name)
}

func (w *workload) listFlag(name string) []string {
	value, _ := w.flag(name)
	return text.Split(value)
}
