//go:build e2e

package lab

import (
	"context"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

const (
	// ReplugName names the DaemonSet that follows re-plugs.
	ReplugName = "petiole-replug"
	// noReplugLabel on a Node keeps that off it.
	noReplugLabel = "lab.local/replug-stopped"
)

func (l *Lab) replugRolledOut() error {
	set, err := l.Kube.AppsV1().DaemonSets(AgentNamespace).Get(context.Background(), ReplugName, metav1.GetOptions{})
	if err != nil {
		return err
	}
	s := set.Status
	if s.ObservedGeneration < set.Generation || s.UpdatedNumberScheduled != s.DesiredNumberScheduled || s.NumberReady != s.DesiredNumberScheduled {
		return fmt.Errorf("%s is not ready: %+v", ReplugName, s)
	}
	return nil
}

// showReplugTheAgentsDev keeps both on one view of the host, since an order names a file by its inode.
func (l *Lab) showReplugTheAgentsDev(agent *corev1.PodSpec) error {
	for _, volume := range agent.Volumes {
		if volume.Name == "dev" {
			patch := fmt.Appendf(nil, `{"spec":{"template":{"spec":{"volumes":[{"name":"dev","hostPath":{"path":%q,"type":%q}}]}}}}`,
				volume.HostPath.Path, *volume.HostPath.Type)
			_, err := l.Kube.AppsV1().DaemonSets(AgentNamespace).Patch(context.Background(), ReplugName, types.StrategicMergePatchType, patch, metav1.PatchOptions{})
			return err
		}
	}
	return nil
}

func (s *Scenario) replugPods() ([]corev1.Pod, error) {
	pods, err := s.Kube.CoreV1().Pods(AgentNamespace).List(s.Context(), metav1.ListOptions{
		LabelSelector: "app.kubernetes.io/name=" + ReplugName, FieldSelector: "spec.nodeName=" + s.Node,
	})
	if err != nil {
		return nil, err
	}
	return pods.Items, nil
}

// ReplugPod returns the node's pod of petiole-replug.
func (s *Scenario) ReplugPod() *corev1.Pod {
	s.t.Helper()
	pods, err := s.replugPods()
	s.Must(err)
	if len(pods) != 1 {
		s.t.Fatalf("%s has %d pods of %s", s.Node, len(pods), ReplugName)
	}
	return &pods[0]
}

// StopReplug has the DaemonSet take its pod off the node, until start is called or the test ends.
func (s *Scenario) StopReplug() (start func()) {
	s.t.Helper()
	s.need(ownNode)
	start = s.Undo(func() error {
		if err := s.labelNode(noReplugLabel, "null"); err != nil {
			return err
		}
		return poll(func() error {
			if pods, err := s.replugPods(); len(pods) != 1 || !Running(&pods[0]) {
				return errors.Join(errors.New(ReplugName+" does not run"), err)
			}
			return nil
		})
	})
	s.Must(s.labelNode(noReplugLabel, `"true"`))
	s.Eventually(ReplugName+" to stop", func() error {
		if pods, err := s.replugPods(); err != nil || len(pods) > 0 {
			return errors.Join(errors.New("its pod is still there"), err)
		}
		return nil
	})
	return start
}

// Await waits until a shell script in a pod prints want.
func (s *Scenario) Await(pod, script, want string) {
	s.t.Helper()
	s.Eventually(fmt.Sprintf("%q to give %q in pod %s", script, want, pod), func() error {
		if got, err := s.Exec(pod, script); got != want {
			return errors.Join(fmt.Errorf("it gives %q", got), err)
		}
		return nil
	})
}
