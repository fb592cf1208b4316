//go:build e2e

package lab

import (
	"encoding/json"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/petiole/petiole/pkg/api"
)

// Raw embeds a pod's, a Job's or a Service's spec in a Configuration.
func Raw[Spec any](spec Spec) *runtime.RawExtension {
	data, _ := json.Marshal(spec) // Kubernetes' types always encode.
	return &runtime.RawExtension{Raw: data}
}

// BrokerPod is an idle broker that holds a slot of its device.
func BrokerPod(changes ...func(*corev1.PodSpec)) corev1.PodSpec {
	spec := corev1.PodSpec{
		Containers:                   []corev1.Container{Container("main", "trap 'exit 0' TERM; sleep inf & wait", Requests{"{{PLACEHOLDER}}": 1})},
		AutomountServiceAccountToken: new(false), TerminationGracePeriodSeconds: new(int64(3)),
	}
	for _, change := range changes {
		change(&spec)
	}
	return spec
}

// WithBrokers gives a Configuration a BrokerPod.
func WithBrokers(changes ...func(*corev1.PodSpec)) func(*api.ConfigurationSpec) {
	return func(spec *api.ConfigurationSpec) {
		spec.BrokerSpec = &api.BrokerSpec{BrokerPodSpec: Raw(BrokerPod(changes...))}
	}
}

// WithServices gives a Configuration both kinds of Service.
func WithServices(spec *api.ConfigurationSpec) {
	service := Raw(corev1.ServiceSpec{Ports: []corev1.ServicePort{{Port: 80}}})
	spec.InstanceServiceSpec, spec.ConfigurationServiceSpec = service, service
}

// Brokers returns a Configuration's pods by name. It fails unless there are that many, and all run.
func (s *Scenario) Brokers(configuration string, count int) (pods []*corev1.Pod, err error) {
	list, err := s.Kube.CoreV1().Pods(s.Namespace).List(s.Context(), metav1.ListOptions{
		LabelSelector: "controller=akri.sh,akri.sh/configuration=" + api.ShortName(configuration),
	})
	if err != nil {
		return nil, err
	}
	for _, pod := range list.Items {
		pods = append(pods, &pod)
		if !Running(&pod) || pod.DeletionTimestamp != nil {
			err = errors.Join(err, fmt.Errorf("pod %s is going or does not run: %s", pod.Name, describe(&pod)))
		}
	}
	if len(pods) != count {
		err = errors.Join(err, fmt.Errorf("there are %d brokers, not %d", len(pods), count))
	}
	return pods, err
}

// Readiness returns a Configuration's Ready condition, or an empty one unless that is about the present spec.
func Readiness(c *api.Configuration) metav1.Condition {
	if ready := meta.FindStatusCondition(c.Status.Conditions, api.ConditionReady); ready != nil && ready.ObservedGeneration == c.Generation {
		return *ready
	}
	return metav1.Condition{}
}
