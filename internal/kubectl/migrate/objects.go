package migrate

import (
	"encoding/json"
	"maps"
	"path"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kubejson "k8s.io/apimachinery/pkg/util/json"
	resourcehelper "k8s.io/component-helpers/resource"

	"github.com/petiole/petiole/internal/base/text"
	"github.com/petiole/petiole/internal/contract"
	"github.com/petiole/petiole/internal/kubectl/diagnose"
	"github.com/petiole/petiole/pkg/api"
)

// stored is an object with its body as raw JSON, so that an invalid one is read too.
// Meta is not embedded, or the client would drop the field managers.
type stored struct {
	Meta     metav1.ObjectMeta `json:"metadata"`
	Spec     json.RawMessage   `json:"spec,omitempty"`
	Status   json.RawMessage   `json:"status,omitempty"`
	Webhooks json.RawMessage   `json:"webhooks,omitempty"`
}

type configuration struct {
	stored
	spec   api.ConfigurationSpec
	status api.ConfigurationStatus
	// unreadable says why spec is incomplete.
	unreadable error
}

func decodeConfiguration(object *stored) *configuration {
	config := &configuration{stored: *object}
	if len(object.Spec) > 0 {
		config.unreadable = kubejson.Unmarshal(object.Spec, &config.spec)
	}
	_ = kubejson.Unmarshal(object.Status, &config.status) // Akri's have none.
	return config
}

type instance struct {
	Meta   metav1.ObjectMeta  `json:"metadata"`
	Spec   api.InstanceSpec   `json:"spec"`
	Status api.InstanceStatus `json:"status,omitzero"`
}

func (i *instance) members() []string {
	names := slices.Clone(i.Spec.Nodes)
	for _, usage := range i.Spec.DeviceUsage {
		if usage != "" {
			names = append(names, api.UsageNode(usage))
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// adoptedBy is true if Petiole's agent on the node has put its label on the Instance.
func (i *instance) adoptedBy(node string) bool { return contract.SeenBy(i.Meta.Labels, node) }

func (i *instance) owner() api.Key {
	return api.Key{Namespace: i.Meta.Namespace, Name: i.Spec.ConfigurationName}
}

// slotsOf returns the keys of a node's claims, in order.
func (i *instance) slotsOf(node string) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(i.Spec.DeviceUsage)), func(slot string) bool { return api.UsageNode(i.Spec.DeviceUsage[slot]) != node })
}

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

// hostPath returns the node's directory that is mounted there, if one is.
func (w *workload) hostPath(mountPath string) string {
	if w == nil {
		return ""
	}
	spec := &w.Spec.Template.Spec
	for _, volume := range spec.Volumes {
		for _, container := range spec.Containers {
			if volume.HostPath != nil && slices.ContainsFunc(container.VolumeMounts, func(mount corev1.VolumeMount) bool {
				return mount.Name == volume.Name && path.Clean(mount.MountPath) == mountPath
			}) {
				return path.Clean(volume.HostPath.Path)
			}
		}
	}
	return ""
}

// limitsOf has every extended resource that a pod asks for, since a request for one needs a limit.
func limitsOf(p *corev1.Pod) corev1.ResourceList {
	return resourcehelper.PodLimits(p, resourcehelper.PodResourcesOptions{})
}

func requests(p *corev1.Pod, resource string) bool {
	amount := limitsOf(p)[corev1.ResourceName(resource)]
	return amount.Sign() > 0
}

func ready(p *corev1.Pod) bool {
	return p.DeletionTimestamp == nil && slices.ContainsFunc(p.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	})
}

func keyOf(meta *metav1.ObjectMeta) api.Key {
	return api.Key{Namespace: meta.Namespace, Name: meta.Name}
}
