//go:build e2e

package dra

import (
	"errors"
	"os"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/petiole/petiole/test/lab"
)

// kubeletRetry is the least time after which a kubelet asks again for a ResourceClaim that it could not prepare.
const kubeletRetry = time.Minute

// holdEcho runs the pod "holder" with the one slot of a made-up device.
func holdEcho(s *lab.Scenario) {
	s.Configure(s.Namespace, 1, lab.Echo("stick"), lab.WithDRA)
	s.RunPod("holder", nil, lab.Claiming(s.Namespace))
	waitHolders(s, "holder")
}

func expectDevice(s *lab.Scenario, pod string) {
	s.Expect(pod, "echo $DEBUG_ECHO_DESCRIPTION", "stick")
}

// reboot returns how long the holder took to run again.
func reboot(s *lab.Scenario, ahead ...string) time.Duration {
	before := lab.Restarts(s.WaitRunning("holder"))
	s.ExpectRestart()
	s.Run("poweroff", s.Node)
	began := time.Now()
	s.Run(append([]string{"poweron", s.Node}, ahead...)...)
	// Each wait is bounded, and together they outlast the kubelet's retry.
	s.WaitAgent()
	s.WaitSlots(localPool(s), 1)
	runsAgain := func(pod *corev1.Pod) bool { return lab.Running(pod) && lab.Restarts(pod) > before }
	s.WaitPod("holder", "to be asked for again", func(pod *corev1.Pod) bool { return runsAgain(pod) || time.Since(began) > kubeletRetry })
	s.WaitPod("holder", "to run again", runsAgain)
	took := time.Since(began)
	expectDevice(s, "holder")
	waitHolders(s, "holder")
	return took
}

func reboots(t *testing.T) {
	s := cluster.Owning(t, lab.Node2)
	holdEcho(s)
	for range lab.Rounds(5) {
		s.ReplaceAgent() // Or the kubelet's back-off would grow with each round.
		t.Logf("a bare pod ran again %.0f s after power-on", reboot(s).Seconds())
	}
}

func earlyUnit(t *testing.T) {
	s := cluster.Owning(t, lab.Node2)
	s.ReplaceAgent()
	s.InstallEarly()
	holdEcho(s)
	t.Logf("a bare pod ran again %.0f s after power-on", reboot(s, "early").Seconds())
	if events, err := s.Kubectl("get", "events", "--field-selector", "reason=FailedPrepareDynamicResources", "-o", "name"); events != "" || err != nil {
		t.Errorf("the kubelet had to ask twice: %s %v", events, err)
	}
}

// lostState also restarts the kubelet, which deletes the node's slices.
func lostState(t *testing.T) {
	s := cluster.Owning(t, lab.Node2)
	holdEcho(s)
	s.StopAgent()
	s.Must(os.Remove(s.Path(s.Node, lab.StateFile)))
	s.Run("exec", s.Node, "sh", "-c", "rm /var/run/cdi/petiole-claim-*")
	s.StartAgent()
	s.Restart("holder")()
	expectDevice(s, "holder")

	before := s.WaitSlots(localPool(s), 1)[0].UID
	s.Run("stop", s.Node, "kubelet")
	s.Run("start", s.Node, "kubelet")
	s.Eventually("the slice to be made again", func() error {
		if found, err := s.Slices(localPool(s)); err != nil || len(found) != 1 || found[0].UID == before {
			return errors.Join(errors.New("it has not been"), err)
		}
		return nil
	})
	s.CreatePod("next", nil, lab.Claiming(s.Namespace))
	waitTurnedDown(s, "next", noFreeSlot)
	s.DeletePod("holder")
	s.WaitRunning("next")
	waitHolders(s, "next")
}

func stoppedAgent(t *testing.T) {
	s := cluster.Owning(t, lab.Node3)
	s.Configure(s.Namespace, 2, lab.Echo("stick"), lab.WithDRA)
	running := s.RunPod("running", nil, lab.Claiming(s.Namespace))
	s.StopAgent()
	s.CreatePod("arriving", nil, lab.Claiming(s.Namespace))
	began := time.Now()
	s.WaitEvent(corev1.EventTypeWarning, "arriving", "not registered")
	s.StartAgent()
	s.WaitPod("arriving", "to be asked for again", func(pod *corev1.Pod) bool { return lab.Running(pod) || time.Since(began) > kubeletRetry })
	s.WaitRunning("arriving")
	t.Logf("a pod that came while the agent was down ran %.0f s later", time.Since(began).Seconds())
	expectDevice(s, "arriving")
	s.Undisturbed(running)
}
