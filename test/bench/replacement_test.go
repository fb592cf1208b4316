//go:build e2e

package bench

import (
	"fmt"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/test/lab"
)

// TestReplacementAfterAKill deletes a Deployment's pod as the agent dies, on a node with 300 Configurations
// and 2,100 devices. The next pod needs the slot that this one holds.
func TestReplacementAfterAKill(t *testing.T) {
	t.Run("Default", func(t *testing.T) {
		replaceAfterKills(t, cluster.Serial(t).On(lab.Node2), "the default budget of 400 resources")
	})
	t.Run("AllNamed", func(t *testing.T) {
		s := cluster.Serial(t).On(lab.Node3)
		s.ChangeAgents(lab.WithFlags("--max-resources=3200"))
		replaceAfterKills(t, s, "2,400 resources")
	})
}

func replaceAfterKills(t *testing.T, s *lab.Scenario, size string) {
	const configurations, rounds = 300, 3
	s.StartController()
	guardMemory(t, findKubelet(s))
	var resource string
	for i := range configurations {
		name := fmt.Sprintf("%s-%03d", s.Namespace, i)
		s.Configure(name, 1, echoes("device", 7))
		resource = api.PooledResource(name)
	}
	created := time.Now()
	s.WaitAllocatable(resource, 7)
	results.add(petiole, figure{"The last of 300 Configurations, from its creation to its offer, with " + size, time.Since(created).Seconds(), "s", none})
	deploy(s, lab.Requests{resource: 7})
	holder := awaitHolder(s, "")

	var times []time.Duration
	for range rounds {
		s.ReplaceAgent()
		s.WaitAllocatable(resource, 7)
		findAgent(s).awaitQuiet()
		s.ExpectRestart()
		s.Must(s.SendAgent("SIGKILL"))
		killed := time.Now()
		s.Must(s.Kube.CoreV1().Pods(s.Namespace).Delete(s.Context(), holder, metav1.DeleteOptions{}))
		holder = awaitHolder(s, holder)
		times = append(times, time.Since(killed))
		t.Log("killed at", killed.Format(time.StampMilli), "and replaced after", times[len(times)-1])
		s.WaitAgent()
	}
	name := "An agent's kill to a holder's replacement running, with " + size
	results.add(petiole, figure{name + ", p50 of 3", percentile(times, 50), "ms", 5000})
	results.add(petiole, figure{name + ", the slowest", percentile(times, 100), "ms", none})
}

func deploy(s *lab.Scenario, requests lab.Requests) {
	labels := map[string]string{"app": "holder"}
	_, err := s.Kube.AppsV1().Deployments(s.Namespace).Create(s.Context(), &appsv1.Deployment{
		ObjectMeta: metav1.ObjectMeta{Name: "holder"},
		Spec: appsv1.DeploymentSpec{
			Selector: &metav1.LabelSelector{MatchLabels: labels},
			Template: corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: labels}, Spec: corev1.PodSpec{
				Containers: []corev1.Container{lab.Container("main", "trap 'exit 0' TERM; sleep inf & wait", requests)},
			}},
		},
	}, metav1.CreateOptions{})
	s.Must(err)
	s.Cleanup(func() error {
		return s.Kube.AppsV1().Deployments(s.Namespace).Delete(s.Context(), "holder", metav1.DeleteOptions{})
	})
}

// awaitHolder returns the name of a running pod that is not the last one.
func awaitHolder(s *lab.Scenario, last string) (name string) {
	s.Eventually("a new pod to run", func() error {
		pods, err := s.Kube.CoreV1().Pods(s.Namespace).List(s.Context(), metav1.ListOptions{FieldSelector: "status.phase=Running"})
		if err != nil {
			return err
		}
		for _, pod := range pods.Items {
			if pod.Name != last {
				name = pod.Name
				return nil
			}
		}
		return fmt.Errorf("%d others run", len(pods.Items))
	})
	return name
}
