//go:build e2e

// Package devices tests what only a real kubelet and containerd can show of local devices.
package devices

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/test/lab"
)

// cluster is set once, before any test runs.
var cluster *lab.Lab

func TestMain(m *testing.M) { os.Exit(lab.Main(m, &cluster)) }

func at(containerPath string) func(*api.ConfigurationSpec) {
	return func(spec *api.ConfigurationSpec) { spec.ContainerPath = containerPath }
}

// hold runs a pod with one slot of a Configuration, and returns the Instance once that names the pod.
func hold(s *lab.Scenario, pod, configuration string, changes ...func(*corev1.PodSpec)) (instance string) {
	resource := s.Configurations().Wait(configuration, "to have a resource", func(c *api.Configuration) bool { return c.Status.ResourceName != "" }).Status.ResourceName
	s.RunPod(pod, lab.Requests{resource: 1}, changes...)
	s.Eventually("an Instance to name pod "+pod, func() (err error) {
		instance, err = s.Kubectl("get", "instances", fmt.Sprintf(`--output=jsonpath={.items[?(@.status.holders[0].pod=="%s/%s")].metadata.name}`, s.Namespace, pod))
		if instance == "" {
			return errors.Join(errors.New("none does"), err)
		}
		return nil
	})
	return instance
}

// waitProperty waits until a present device has a property.
func waitProperty(s *lab.Scenario, instance, name, value string) *api.Instance {
	return s.Instances().Wait(instance, "to have "+name+"="+value, func(i *api.Instance) bool {
		return i.Status.Presence == api.Present && i.Spec.BrokerProperties[name] == value
	})
}

func waitReport(s *lab.Scenario, configuration, what string, check func(api.ConfigurationReport) bool) {
	s.AgentStatuses().Wait(s.Node, what, func(status *api.AgentStatus) bool {
		return slices.ContainsFunc(status.Status.Configurations, func(r api.ConfigurationReport) bool {
			return r.Namespace == s.Namespace && r.Name == configuration && check(r)
		})
	})
}

// ownResources returns the Node's resources that are named after the scenario.
func ownResources(s *lab.Scenario) (names []string) {
	node, err := s.Kube.CoreV1().Nodes().Get(s.Context(), s.Node, metav1.GetOptions{})
	s.Must(err)
	for resource := range node.Status.Capacity {
		if strings.Contains(string(resource), s.Namespace) {
			names = append(names, string(resource))
		}
	}
	return names
}
