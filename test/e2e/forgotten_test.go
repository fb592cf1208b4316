//go:build e2e

package e2e

import (
	"errors"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/petiole/petiole/pkg/deviceplugin"
	"github.com/petiole/petiole/test/lab"
)

// When a holder has ended, a list of pod resources has the kubelet rebuild its record of the IDs in use.
// It leaves out one whose Allocate is under way, and offers that to the next pod too.
func TestAnIDThatTheKubeletForgetsIsNotGrantedTwice(t *testing.T) {
	s := cluster.Disruptive(t)
	wire := startRelay(s, "akri.sh/"+s.Namespace)
	pooled, _ := offer(s, 2, 1, lab.Echo("left", "right"))
	endDuringPreference, endDuringAllocate := startLeaving(s, "early"), startLeaving(s, "late")

	// The agent itself lists at this point, which crashed kubelets before those that we support.
	resume := wire.pauseAllocate(beforeThePreference, func() { s.CreatePod("first", lab.Requests{pooled: 1}) })
	endDuringPreference()
	resume = wire.pauseAllocate(beforeTheAgent, resume)
	endDuringAllocate()
	resume()
	first := s.WaitRunning("first")

	s.RunPod("second", lab.Requests{pooled: 1})
	if device := s.Env("first")["DEBUG_ECHO_DESCRIPTION"]; device == s.Env("second")["DEBUG_ECHO_DESCRIPTION"] {
		t.Errorf("both pods have the device %q, whose capacity is 1", device)
	}
	s.Undisturbed(first)
	if !strings.Contains(s.AgentLog(), `still has" resource=`+pooled) {
		t.Log("NOT SHOWN: this kubelet did not forget the ID")
	}
}

// startLeaving deletes a pod that holds a device of its own, and keeps it from ending. That can finish while
// the kubelet is busy with an admission. end lists pod resources, as a monitoring agent would, until they lack the pod.
func startLeaving(s *lab.Scenario, name string) (end func()) {
	configuration := s.Namespace + "-" + name
	s.Configure(configuration, 1, lab.Echo(name))
	s.WaitAllocatable("akri.sh/"+configuration, 1)
	s.RunPod(name, lab.Requests{"akri.sh/" + configuration: 1}, func(spec *corev1.PodSpec) {
		spec.TerminationGracePeriodSeconds = new(int64(lab.Patience.Seconds()))
		spec.Containers[0].Command = []string{"sh", "-c", "trap 'touch /dev/shm/told' TERM; touch /dev/shm/up; until [ -e /dev/shm/end ]; do sleep 0.1; done"}
	})
	waitFor := func(file string) {
		s.Eventually(file, func() error { _, err := s.Exec(name, "test -e "+file); return err })
	}
	waitFor("/dev/shm/up")
	s.Must(s.Kube.CoreV1().Pods(s.Namespace).Delete(s.Context(), name, metav1.DeleteOptions{}))
	waitFor("/dev/shm/told")
	return func() {
		_, _ = s.Exec(name, "touch /dev/shm/end") // The command may die with its container.
		kubelet, err := deviceplugin.NewPodResources(s.Path(s.Node, lab.PodResourcesDir))
		s.Must(err)
		defer kubelet.Close()
		s.Eventually("pod resources to lack "+name, func() error {
			listing, err := kubelet.List(s.Context())
			if slices.ContainsFunc(listing.Holdings, func(h deviceplugin.Holding) bool { return h.Resource == "akri.sh/"+configuration }) {
				return errors.New("it still holds its device")
			}
			return err
		})
	}
}
