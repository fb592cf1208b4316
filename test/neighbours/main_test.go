//go:build e2e

// Package neighbours tests that Petiole harms nobody beside it: other plugins, other pods and other Configurations.
package neighbours

import (
	"fmt"
	"os"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/test/lab"
)

// cluster is set once, before any test runs.
var cluster *lab.Lab

func TestMain(m *testing.M) { os.Exit(lab.Main(m, &cluster)) }

// The tests on node2 take turns, while the others run beside them on node1.
func TestNeighbours(t *testing.T) {
	cluster.Serial(t).StartController()
	t.Run("ASlowPlugin", slowPlugin)
	t.Run("AnAbsentAgent", absentAgent)
	t.Run("ARebootBeforeARollout", rebootBeforeARollout)
	t.Run("AFormerPlugin", formerPlugin)
	t.Run("OneDeviceInTwoConfigurations", oneDeviceTwice)
	t.Run("AFullQuota", fullQuota)
	t.Run("InitContainers", initContainers)
	t.Run("HandEdits", handEdits)
	t.Run("ClusterDNS", clusterDNS)
	t.Run("TheAgentStatussOwner", ownerByUpdate)
}

func pooled(s *lab.Scenario) string { return api.PooledResource(s.Namespace) }

// deploy makes a Deployment called app, whose pods each request one of the scenario's pooled resource.
func deploy(s *lab.Scenario, replicas int32, changes ...func(*corev1.PodSpec)) {
	labels := map[string]string{"app": "app"}
	spec := corev1.PodSpec{
		Containers:                    []corev1.Container{lab.Container("main", "trap 'exit 0' TERM; sleep inf & wait", lab.Requests{pooled(s): 1})},
		TerminationGracePeriodSeconds: new(int64(3)), AutomountServiceAccountToken: new(false),
	}
	for _, change := range changes {
		change(&spec)
	}
	deployments := s.Kube.AppsV1().Deployments(s.Namespace)
	_, err := deployments.Create(s.Context(), &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Name: "app"}, Spec: appsv1.DeploymentSpec{
		Replicas: &replicas, Selector: &metav1.LabelSelector{MatchLabels: labels},
		Strategy: appsv1.DeploymentStrategy{Type: appsv1.RecreateDeploymentStrategyType},
		Template: corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: labels}, Spec: spec},
	}}, metav1.CreateOptions{})
	s.Must(err)
	s.Cleanup(func() error { return deployments.Delete(s.Context(), "app", metav1.DeleteOptions{}) })
}

func kubectl(s *lab.Scenario, args ...string) {
	_, err := s.Kubectl(args...)
	s.Must(err)
}

// waitOnly waits until the namespace has just this many pods, and all of them run.
func waitOnly(s *lab.Scenario, count int) (pods []corev1.Pod) {
	s.Eventually(fmt.Sprint(count, " running pods and no other"), func() error {
		list, err := s.Kube.CoreV1().Pods(s.Namespace).List(s.Context(), metav1.ListOptions{})
		if err != nil {
			return err
		}
		for _, pod := range list.Items {
			if !lab.Running(&pod) || pod.DeletionTimestamp != nil {
				return fmt.Errorf("pod %s is %s %s", pod.Name, pod.Status.Phase, pod.Status.Reason)
			}
		}
		pods = list.Items
		if len(pods) != count {
			return fmt.Errorf("there are %d", len(pods))
		}
		return nil
	})
	return pods
}
