//go:build e2e

package lab

import (
	"errors"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Image is busybox, which every node has.
const Image = "busybox:1"

// Requests are counts by resource name.
type Requests map[string]int64

// Container returns an unprivileged container that runs a shell script.
func Container(name, script string, requests Requests) corev1.Container {
	limits := corev1.ResourceList{}
	for name, count := range requests {
		limits[corev1.ResourceName(name)] = *resource.NewQuantity(count, resource.DecimalSI)
	}
	return corev1.Container{
		Name: name, Image: Image, Command: []string{"sh", "-c", script},
		Resources:       corev1.ResourceRequirements{Limits: limits},
		SecurityContext: &corev1.SecurityContext{Capabilities: &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}}},
	}
}

// CreatePod asks the scheduler for an idle pod on the scenario's node.
func (s *Scenario) CreatePod(name string, requests Requests, changes ...func(*corev1.PodSpec)) {
	s.t.Helper()
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: corev1.PodSpec{
		Containers:                   []corev1.Container{Container("main", "trap 'exit 0' TERM; sleep inf & wait", requests)},
		NodeSelector:                 map[string]string{corev1.LabelHostname: s.Node},
		AutomountServiceAccountToken: new(false),
		// Zero would be a forced deletion, which frees the device while the container still runs.
		TerminationGracePeriodSeconds: new(int64(3)),
	}}
	for _, change := range changes {
		change(&pod.Spec)
	}
	_, err := s.Kube.CoreV1().Pods(s.Namespace).Create(s.Context(), pod, metav1.CreateOptions{})
	s.Must(err)
}

// RunPod is CreatePod, then WaitRunning.
func (s *Scenario) RunPod(name string, requests Requests, changes ...func(*corev1.PodSpec)) *corev1.Pod {
	s.t.Helper()
	s.CreatePod(name, requests, changes...)
	return s.WaitRunning(name)
}

// WaitPod returns a pod once check accepts it. It gives up at once on a pod that has failed.
func (s *Scenario) WaitPod(name, what string, check func(*corev1.Pod) bool) (pod *corev1.Pod) {
	s.t.Helper()
	s.Eventually("pod "+name+" "+what, func() (err error) {
		pod, err = s.Kube.CoreV1().Pods(s.Namespace).Get(s.Context(), name, metav1.GetOptions{})
		if err != nil || check(pod) {
			return err
		}
		err = errors.New(describe(pod))
		if pod.Status.Phase == corev1.PodFailed {
			return Final(err)
		}
		return err
	})
	return pod
}

// Running reports whether a pod's first container runs. Just after a reboot a Running pod may list none.
func Running(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodRunning && len(pod.Status.ContainerStatuses) > 0 && pod.Status.ContainerStatuses[0].State.Running != nil
}

// WaitRunning returns a pod once it runs.
func (s *Scenario) WaitRunning(name string) *corev1.Pod {
	s.t.Helper()
	return s.WaitPod(name, "to run", Running)
}

// WaitUnschedulable waits until the scheduler has turned a pod down for lack of a resource.
func (s *Scenario) WaitUnschedulable(name, resource string) {
	s.t.Helper()
	s.WaitPod(name, "to lack "+resource, func(pod *corev1.Pod) bool {
		return pod.Spec.NodeName == "" && strings.Contains(describe(pod), "Insufficient "+resource)
	})
}

// DeletePod deletes a pod gracefully, and waits until it is gone.
func (s *Scenario) DeletePod(name string) {
	s.t.Helper()
	pods := s.Kube.CoreV1().Pods(s.Namespace)
	s.Must(pods.Delete(s.Context(), name, metav1.DeleteOptions{}))
	s.Eventually("pod "+name+" to go", func() error {
		if _, err := pods.Get(s.Context(), name, metav1.GetOptions{}); !apierrors.IsNotFound(err) {
			return errors.Join(errors.New("it is still there"), err)
		}
		return nil
	})
}

// Undisturbed checks that each pod still runs the very container that it had, and that the
// container answers.
func (s *Scenario) Undisturbed(pods ...*corev1.Pod) {
	s.t.Helper()
	for _, before := range pods {
		if _, err := s.Exec(before.Name, "true"); err != nil {
			s.t.Errorf("pod %s does not answer: %v", before.Name, err)
		}
		now := s.WaitPod(before.Name, "to exist", func(*corev1.Pod) bool { return true })
		if !Running(now) || now.Status.ContainerStatuses[0].ContainerID != before.Status.ContainerStatuses[0].ContainerID {
			s.t.Errorf("pod %s was disturbed: %s", before.Name, describe(now))
		}
	}
}

// Exec runs a shell script in a pod's first container.
func (s *Scenario) Exec(pod, script string) (string, error) {
	return s.Kubectl("exec", pod, "--", "sh", "-c", script)
}

// Env returns the variables of a pod's first container.
func (s *Scenario) Env(pod string) map[string]string {
	s.t.Helper()
	output, err := s.Exec(pod, "env")
	s.Must(err)
	variables := map[string]string{}
	for line := range strings.SplitSeq(output, "\n") {
		name, value, _ := strings.Cut(line, "=")
		variables[name] = value
	}
	return variables
}

// Restarts sums the restarts of a pod's containers.
func Restarts(pod *corev1.Pod) (count int32) {
	for _, status := range pod.Status.ContainerStatuses {
		count += status.RestartCount
	}
	return count
}

func describe(pod *corev1.Pod) string {
	parts := []string{string(pod.Status.Phase), pod.Status.Reason, pod.Status.Message}
	for _, condition := range pod.Status.Conditions {
		if condition.Type == corev1.PodScheduled {
			parts = append(parts, condition.Message)
		}
	}
	for _, status := range pod.Status.ContainerStatuses {
		if waiting := status.State.Waiting; waiting != nil {
			parts = append(parts, waiting.Reason, waiting.Message)
		}
		if last := status.LastTerminationState.Terminated; last != nil {
			parts = append(parts, fmt.Sprintf("last exit %d: %s", last.ExitCode, last.Message))
		}
	}
	return strings.Join(strings.Fields(strings.Join(parts, " ")), " ")
}
