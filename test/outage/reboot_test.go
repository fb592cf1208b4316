//go:build e2e

package outage

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/petiole/petiole/test/lab"
)

func reboot(s *lab.Scenario, ahead ...string) (at time.Time) {
	s.ExpectRestart()
	s.Run("poweroff", s.Node)
	at = time.Now()
	s.Run(append([]string{"poweron", s.Node}, ahead...)...)
	return at
}

func opens(s *lab.Scenario, pod string, loop lab.Loop) error {
	_, err := s.Exec(pod, "test -b "+loop.Path()+" && true < "+loop.Path())
	return err
}

func TestADeploymentGetsItsDeviceBackAfterAReboot(t *testing.T) {
	s := cluster.Disruptive(t)
	loop := s.NewLoop().Plug()
	s.Configure(s.Namespace, 1, lab.Udev(loop.Rule()))
	instance := instanceName(s, s.Namespace, loop.DevPath())
	labels := map[string]string{"app": "holder"}
	deployments := s.Kube.AppsV1().Deployments(s.Namespace)
	_, err := deployments.Create(s.Context(), &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Name: "holder"}, Spec: appsv1.DeploymentSpec{
		Selector: &metav1.LabelSelector{MatchLabels: labels},
		Template: corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: labels}, Spec: corev1.PodSpec{
			Containers: []corev1.Container{lab.Container("main", "trap 'exit 0' TERM; sleep inf & wait", lab.Requests{"akri.sh/" + s.Namespace: 1})},
		}},
	}}, metav1.CreateOptions{})
	s.Must(err)
	s.Cleanup(func() error { return deployments.Delete(s.Context(), "holder", metav1.DeleteOptions{}) })
	waitHolder := func() (failed int) {
		s.Eventually("a pod to hold and open the device", func() error {
			pods, err := s.Kube.CoreV1().Pods(s.Namespace).List(s.Context(), metav1.ListOptions{FieldSelector: "status.phase=Failed"})
			if err != nil {
				return err
			}
			failed = len(pods.Items)
			found, err := s.Instances().Get(instance)
			if err != nil || len(found.Status.Holders) != 1 {
				return errors.Join(errors.New("there is no holder"), err)
			}
			return opens(s, filepath.Base(found.Status.Holders[0].Pod), loop)
		})
		return failed
	}

	waitHolder()
	for range lab.Rounds(3) {
		at := reboot(s)
		failed := waitHolder()
		t.Logf("a pod had the device %.1f s after power-on; %d have failed so far", time.Since(at).Seconds(), failed)
		s.WaitAgent()
	}
}

func TestABarePodSurvivesRebootsWithTheEarlyAgent(t *testing.T) {
	s := cluster.Disruptive(t)
	s.InstallEarly()
	loop := s.NewLoop().Plug()
	s.Configure(s.Namespace, 1, lab.Udev(loop.Rule()))
	resource, instance := "akri.sh/"+s.Namespace, instanceName(s, s.Namespace, loop.DevPath())
	s.Must(os.Chmod(loop.Path(), 0o600))
	s.RunPod("bare", lab.Requests{resource: 1}, s.AsAnyUser())
	waitClaims(s, instance, 1)

	var gaps []time.Duration
	for round := 1; round <= lab.Rounds(10); round++ {
		kubeletStart, earlyStart := len(s.Log(s.Node, "kubelet")), len(s.Log(s.Node, "early"))
		at := reboot(s, "early")
		s.WaitPod("bare", "to run again", func(pod *corev1.Pod) bool { return lab.Running(pod) && int(lab.Restarts(pod)) >= round })
		took := time.Since(at)
		s.WaitAgent()
		s.Eventually("the early agent to hand over and exit cleanly", func() error {
			if log := s.Log(s.Node, "early")[earlyStart:]; !strings.Contains(log, "handing over") || !strings.HasSuffix(log, "exit 0\n") {
				return errors.New(log)
			}
			return nil
		})
		s.Eventually("the kubelet to log the handover", func() error {
			gap, err := handoverGap(s.Log(s.Node, "kubelet")[kubeletStart:], resource)
			if err == nil {
				gaps = append(gaps, gap)
			}
			return err
		})
		s.Must(opens(s, "bare", loop))
		waitClaims(s, instance, 1)
		t.Logf("reboot %d: running after %.1f s; the handover took %s", round, took.Seconds(), gaps[len(gaps)-1])
	}
	slices.Sort(gaps)
	t.Logf("the handover's gap: median %s, most %s", gaps[len(gaps)/2], slices.Max(gaps))
	if lab.Full() && gaps[len(gaps)/2] > 100*time.Millisecond {
		t.Error("the gap is too long even for a busy machine")
	}
}

// handoverGap is the time, by the kubelet's log, from its losing a resource to its having a list again.
func handoverGap(log, resource string) (time.Duration, error) {
	var lost time.Time
	for line := range strings.Lines(log) {
		if !strings.Contains(line, `"`+resource+`"`) {
			continue
		}
		at, err := time.Parse("15:04:05.000000", strings.Fields(line)[1])
		switch {
		case err != nil:
			return 0, lab.Final(err)
		case lost.IsZero() && strings.Contains(line, "Mark all resources Unhealthy"):
			lost = at
		case !lost.IsZero() && strings.Contains(line, "State pushed for device plugin"):
			const day = 24 * time.Hour
			return (at.Sub(lost) + day) % day, nil
		}
	}
	return 0, errors.New("its log has no loss and return of " + resource)
}
