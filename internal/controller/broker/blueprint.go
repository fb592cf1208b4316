package broker

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	strictjson "sigs.k8s.io/json"

	"github.com/petiole/petiole/internal/controller/akri"
	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/discovery/onvif"
)

// The labels are the same as Akri's, so that users' selectors keep working.
const (
	controllerLabel    = "controller"
	configurationLabel = api.Group + "/configuration"
	instanceLabel      = api.Group + "/instance"
	targetNodeLabel    = api.Group + "/target-node"
	// hashAnnotation tells what an object was made from.
	hashAnnotation = api.Group + "/spec-hash"
	// ranAnnotation on an Instance has the hash of the Job that must not run again.
	ranAnnotation = api.Group + "/job-ran"
)

// blueprint is a Configuration's decoded workloads. Each may be nil.
type blueprint struct {
	config                                *api.Configuration
	broker                                *api.BrokerSpec
	pod                                   *corev1.PodSpec
	job                                   *batchv1.JobSpec
	instanceService, configurationService *corev1.ServiceSpec

	// referred has the variables that the containers use and do not define.
	referred []string
	logins   onvif.LoginSources
}

func newBlueprint(config *api.Configuration) (*blueprint, error) {
	spec := &config.Spec
	b := &blueprint{config: config, broker: cmp.Or(spec.BrokerSpec, &api.BrokerSpec{})}
	err := errors.Join(
		decode("brokerSpec.brokerPodSpec", b.broker.BrokerPodSpec, &b.pod),
		decode("brokerSpec.brokerJobSpec", b.broker.BrokerJobSpec, &b.job),
		decode("instanceServiceSpec", spec.InstanceServiceSpec, &b.instanceService),
		decode("configurationServiceSpec", spec.ConfigurationServiceSpec, &b.configurationService))
	pooledOnly := spec.PerDeviceResources != nil && !*spec.PerDeviceResources && !spec.UsesDRA()
	if err == nil && pooledOnly && strings.Contains(string(b.raw()), placeholder) {
		err = errors.New("spec.perDeviceResources is false, so no resource can stand for " + placeholder)
	}
	b.logins = onvif.NewLoginSources(spec.DiscoveryHandler.DiscoveryProperties)
	for _, container := range containersOf(b.podSpec()) {
		b.referred = append(b.referred, b.undefinedIn(container)...)
	}
	return b, err
}

// podSpec is the pod's or the Job's, and empty if there is neither.
func (b *blueprint) podSpec() *corev1.PodSpec {
	if b.job != nil {
		return &b.job.Template.Spec
	}
	return cmp.Or(b.pod, &corev1.PodSpec{})
}

// decode refuses unknown fields, which would otherwise be dropped in silence.
func decode[T any](field string, raw *runtime.RawExtension, into **T) error {
	if raw == nil {
		return nil
	}
	unknown, err := strictjson.UnmarshalStrict(raw.Raw, into)
	if err == nil && len(unknown) > 0 {
		err = unknown[0]
	}
	if err != nil {
		return fmt.Errorf("spec.%s: %w", field, err)
	}
	return nil
}

func (b *blueprint) raw() []byte {
	return cmp.Or(b.broker.BrokerPodSpec, b.broker.BrokerJobSpec, &runtime.RawExtension{}).Raw
}

// hash covers inputs only, so that a new release of the controller restarts nothing.
func (b *blueprint) hash(raw []byte, inputs ...map[string]string) string {
	const hashBytes = 8
	rest, _ := json.Marshal(append(inputs, b.broker.Labels, b.broker.Annotations)) // Strings always encode, and keys are sorted.
	return api.Digest(string(raw), string(rest), hashBytes)
}

func (b *blueprint) version(device *api.Instance) akri.BrokerVersion {
	resource := map[string]string{placeholder: akri.ResourceName(device)}
	if b.config.Spec.UsesDRA() {
		resource[placeholder] = device.Name
	}
	return akri.NewBrokerVersion(device, b.hash(b.raw(), b.deviceInputs(device), resource), b.hash(b.raw(), resource))
}

func undotted(name string) string { return strings.ReplaceAll(name, ".", "-") }

func podName(device *api.Instance, node string) string {
	if device.Spec.Shared {
		return api.ShortName(node + "-" + undotted(device.Name) + "-pod")
	}
	return api.ShortName(undotted(device.Name) + "-pod")
}

// serviceName starts with a letter, as a Service's must.
func serviceName(owner string) string {
	if owner[0] <= '9' {
		owner = "akri-" + owner
	}
	return api.ShortName(undotted(owner) + "-svc")
}

func (b *blueprint) meta(name, hash string, ownerKind string, owner metav1.Object, labels map[string]string) metav1.ObjectMeta {
	return metav1.ObjectMeta{
		Namespace: b.config.Namespace, Name: name,
		Labels:          union(map[string]string{"app": name}, b.broker.Labels, labels),
		Annotations:     union(b.broker.Annotations, map[string]string{hashAnnotation: hash}),
		OwnerReferences: []metav1.OwnerReference{*metav1.NewControllerRef(owner, schema.FromAPIVersionAndKind(api.APIVersion, ownerKind))},
	}
}

func union(layers ...map[string]string) map[string]string {
	all := map[string]string{}
	for _, layer := range layers {
		maps.Copy(all, layer)
	}
	return all
}

func (b *blueprint) brokerLabels(device *api.Instance) map[string]string {
	return map[string]string{
		controllerLabel: api.Group, configurationLabel: api.ShortName(b.config.Name), instanceLabel: api.ShortName(device.Name),
	}
}

func (b *blueprint) newPod(device *api.Instance, node string) (*corev1.Pod, error) {
	labels := union(b.brokerLabels(device), map[string]string{targetNodeLabel: api.ShortName(node)})
	pod := &corev1.Pod{
		TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "Pod"},
		ObjectMeta: b.meta(podName(device, node), b.version(device).Hash, api.KindInstance, device, labels),
		Spec:       *b.pod.DeepCopy(),
	}
	if err := b.defineVariables(&pod.Spec, device); err != nil {
		return nil, err
	}
	b.fillPlaceholder(&pod.Spec, device)
	pinTo(&pod.Spec, node)
	tolerateUnreachable(&pod.Spec)
	return pod, nil
}

// tolerateUnreachable lets spec.nodeLoss decide when a broker moves, not the five minutes that every pod
// gets by default.
func tolerateUnreachable(spec *corev1.PodSpec) {
	for _, taint := range []string{corev1.TaintNodeNotReady, corev1.TaintNodeUnreachable} {
		if !slices.ContainsFunc(spec.Tolerations, func(t corev1.Toleration) bool {
			return t.Key == taint && (t.Effect == "" || t.Effect == corev1.TaintEffectNoExecute)
		}) {
			toleration := corev1.Toleration{Key: taint, Operator: corev1.TolerationOpExists, Effect: corev1.TaintEffectNoExecute}
			spec.Tolerations = append(spec.Tolerations, toleration)
		}
	}
}

func (b *blueprint) newJob(device *api.Instance) (*batchv1.Job, error) {
	name := api.ShortName(fmt.Sprintf("%s-%d-job", undotted(device.Name), b.config.Generation))
	job := &batchv1.Job{
		TypeMeta:   metav1.TypeMeta{APIVersion: "batch/v1", Kind: "Job"},
		ObjectMeta: b.meta(name, b.version(device).Hash, api.KindInstance, device, b.brokerLabels(device)),
		Spec:       *b.job.DeepCopy(),
	}
	template := &job.Spec.Template
	template.Labels = union(b.broker.Labels, template.Labels, b.brokerLabels(device))
	template.Annotations = union(b.broker.Annotations, template.Annotations)
	if err := b.defineVariables(&template.Spec, device); err != nil {
		return nil, err
	}
	b.fillPlaceholder(&template.Spec, device)
	if b.config.Spec.NodeLoss.Policy == api.Hold {
		tolerateUnreachable(&template.Spec)
	}
	if !device.Spec.Shared {
		pinTo(&template.Spec, device.Spec.Nodes[0])
	}
	return job, nil
}

func (b *blueprint) newService(spec *corev1.ServiceSpec, raw []byte, ownerKind string, owner metav1.Object, label string) *corev1.Service {
	selector := map[string]string{controllerLabel: api.Group, label: api.ShortName(owner.GetName())}
	service := &corev1.Service{
		TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "Service"},
		ObjectMeta: b.meta(serviceName(owner.GetName()), b.hash(raw), ownerKind, owner, selector),
		Spec:       *spec.DeepCopy(),
	}
	service.Annotations[configurationLabel] = api.ShortName(b.config.Name)
	service.Spec.Selector = union(spec.Selector, selector)
	return service
}

// pinTo adds the node to each of the user's terms, since terms are ORed.
func pinTo(spec *corev1.PodSpec, node string) {
	spec.Affinity = cmp.Or(spec.Affinity, &corev1.Affinity{})
	spec.Affinity.NodeAffinity = cmp.Or(spec.Affinity.NodeAffinity, &corev1.NodeAffinity{})
	required := &spec.Affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution
	if *required == nil || len((*required).NodeSelectorTerms) == 0 {
		*required = &corev1.NodeSelector{NodeSelectorTerms: make([]corev1.NodeSelectorTerm, 1)}
	}
	for i := range (*required).NodeSelectorTerms {
		term := &(*required).NodeSelectorTerms[i]
		term.MatchFields = append(term.MatchFields, corev1.NodeSelectorRequirement{
			Key: metav1.ObjectNameField, Operator: corev1.NodeSelectorOpIn, Values: []string{node},
		})
	}
}
