//go:build e2e

package neighbours

import (
	"errors"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/petiole/petiole/test/lab"
)

// rejections counts the pods that the kubelet has turned down so far. The controller deletes them, but not their Events.
func rejections(s *lab.Scenario) int {
	events, err := s.Kube.CoreV1().Events(s.Namespace).List(s.Context(), metav1.ListOptions{FieldSelector: "reason=UnexpectedAdmissionError"})
	s.Must(err)
	return len(events.Items)
}

// A Deployment grows by three while the agent is away.
func absentAgent(t *testing.T) {
	const replicas, aFew = 3, 9
	s := cluster.Disruptive(t)
	s.Configure(s.Namespace, replicas, lab.Echo("only"))
	deploy(s, 0)
	growWhile := func(leave, comeBack func()) (rejected int) {
		kubectl(s, "scale", "deployment/app", "--replicas=0")
		waitOnly(s, 0)
		s.WaitAllocatable(pooled(s), replicas)
		before := rejections(s)
		leave()
		kubectl(s, "scale", "deployment/app", "--replicas=3")
		comeBack()
		waitOnly(s, replicas)
		return rejections(s) - before
	}
	for range lab.Rounds(5) {
		atRollout := growWhile(func() {
			s.Must(s.Kube.CoreV1().Pods(lab.AgentNamespace).Delete(s.Context(), s.AgentPod().Name, metav1.DeleteOptions{}))
		}, func() { s.WaitAgent() })
		atStop := growWhile(s.StopAgent, s.StartAgent)
		atKill := growWhile(func() { s.ExpectRestart(); s.Must(s.SendAgent("SIGKILL")) }, func() { s.WaitAgent() })
		t.Logf("rejected pods: %d at a rollout, %d at a stop, %d at a kill", atRollout, atStop, atKill)
		if atRollout > 0 || atStop > 0 || atKill > aFew {
			t.Error("that is too many")
		}
	}
}

// The controller is on the other node, and the kubelet rejects the pod before it can send an Event.
func rebootBeforeARollout(t *testing.T) {
	s := cluster.Disruptive(t)
	s.Configure(s.Namespace, 1, lab.Echo("only"))
	deploy(s, 1)
	waitReplaced := func(old corev1.Pod) (next corev1.Pod) {
		s.Eventually("another pod", func() error {
			next = waitOnly(s, 1)[0]
			if next.UID == old.UID {
				return errors.New("the old one is there")
			}
			return nil
		})
		return next
	}
	first := waitOnly(s, 1)[0]
	s.ExpectRestart()
	s.Run("poweroff", s.Node)
	s.Run("poweron", s.Node)
	second := waitReplaced(first)
	s.WaitAgent()
	kubectl(s, "rollout", "restart", "deployment/app")
	waitReplaced(second)
}
