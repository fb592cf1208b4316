//go:build e2e

package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/test/lab"
)

func TestAKubeletRestartDisturbsNoPod(t *testing.T) {
	s := cluster.Disruptive(t)
	plain, initial, away, spare := s.NewLoop().Plug(), s.NewLoop().Plug(), s.NewLoop().Plug(), s.NewLoop().Plug()
	offer(s, 4, 1, lab.Udev(plain.Rule(), initial.Rule(), away.Rule(), spare.Rule()))
	instanceOf := func(loop lab.Loop) string { return s.Namespace + "-" + digest(s, loop.DevPath()) }
	request := func(loop lab.Loop) lab.Requests { return lab.Requests{"akri.sh/" + instanceOf(loop): 1} }

	s.CreatePod("plain", request(plain))
	s.CreatePod("away", request(away))
	s.CreatePod("init", nil, func(spec *corev1.PodSpec) {
		spec.InitContainers = []corev1.Container{lab.Container("flash", "true < "+initial.Path(), request(initial))}
	})
	// A container that has restarted once is the one that the kubelet may mistake for a stopped one.
	s.Restart("away")
	pods := []*corev1.Pod{
		s.WaitPod("away", "to restart", func(pod *corev1.Pod) bool { return lab.Running(pod) && lab.Restarts(pod) == 1 }),
		s.WaitRunning("plain"), s.WaitRunning("init"),
	}
	away.Unplug()
	waitPresence(s, instanceOf(away), api.Absent)

	for round := range lab.Rounds(5) {
		s.Run("stop", s.Node, "kubelet")
		s.Run("start", s.Node, "kubelet")
		// A new pod runs only once the kubelet has admitted the old ones again. Until then it also keeps the last round's ID.
		s.RunPod(fmt.Sprint("first-", round), nil)
		name := fmt.Sprint("new-", round)
		s.RunPod(name, request(spare))
		s.Must(open(s, name, spare.Path()))
		s.DeletePod(name)
		waitHolders(s, instanceOf(spare))
		s.Undisturbed(pods...)
	}

	// The release of the spare shows that the agent has had its chance to free these wrongly.
	for _, loop := range []lab.Loop{plain, initial, away} {
		instance, err := s.Instances().Get(instanceOf(loop))
		s.Must(err)
		if len(instance.Spec.DeviceUsage) != 1 {
			t.Errorf("%s has the claims %v, want one", loop.Path(), instance.Spec.DeviceUsage)
		}
	}
}

// A kubelet of 1.34 or later crashes if Allocate succeeds for an ID that its latest list lacks.
func TestADeviceThatVanishesDuringAllocateSparesTheKubelet(t *testing.T) {
	s := cluster.Disruptive(t)
	logStart := len(s.Log(s.Node, "kubelet"))
	pooled := "akri.sh/" + s.Namespace
	// A device that stays keeps the resource registered. Its ID is taken before the others come.
	anchor, early, late, marker := s.NewLoop().Plug(), s.NewLoop(), s.NewLoop(), s.NewLoop()
	wire := startRelay(s, pooled)
	offer(s, 1, 1, lab.Udev(anchor.Rule(), early.Rule(), late.Rule(), marker.Rule()), func(spec *api.ConfigurationSpec) {
		// When two resources change at once, the kubelet may leave the older state in its checkpoint.
		spec.PerDeviceResources = new(false)
	})
	holder := s.RunPod("anchor", lab.Requests{pooled: 1})

	for _, c := range []struct {
		loop  lab.Loop
		point pausePoint
		// ended says whether the pod has come as far as it can.
		ended func(*corev1.Pod) bool
	}{
		{early, beforeTheAgent, func(pod *corev1.Pod) bool { return pod.Status.Reason == "UnexpectedAdmissionError" }},
		{late, beforeTheKubelet, func(pod *corev1.Pod) bool {
			statuses := pod.Status.ContainerStatuses
			return len(statuses) > 0 && statuses[0].State.Waiting != nil && statuses[0].State.Waiting.Reason == "CreateContainerError"
		}},
	} {
		for round := range lab.Rounds(3) {
			name := fmt.Sprintf("%s-%d", c.point, round)
			c.loop.Plug()
			s.WaitAllocatable(pooled, 2)
			resume := wire.pauseAllocate(c.point, func() { s.CreatePod(name, lab.Requests{pooled: 1}) })
			c.loop.Unplug()
			// Lists arrive in order, so the kubelet has seen the unplugging once it knows a later device.
			marker.Plug()
			s.Eventually("the kubelet to get a newer list", func() error { return kubeletKnows(s, pooled, digest(s, marker.DevPath())) })
			resume()
			s.WaitPod(name, "to get its answer", c.ended)
			marker.Unplug()
			s.DeletePod(name)
			s.Instances().WaitCount(1)
			s.WaitAllocatable(pooled, 1)
		}
	}

	if log := s.Log(s.Node, "kubelet")[logStart:]; strings.Contains(log, "panic:") {
		t.Error("the kubelet's log has a panic")
	}
	s.Undisturbed(holder)
}

// kubeletKnows looks in the kubelet's checkpoint for a healthy ID of the device with this digest.
func kubeletKnows(s *lab.Scenario, resource, digest string) error {
	data, err := os.ReadFile(s.Path(s.Node, lab.PluginDir+"/kubelet_internal_checkpoint"))
	if err != nil {
		return err
	}
	var checkpoint struct {
		Data struct{ RegisteredDevices map[string][]string }
	}
	if err := json.Unmarshal(data, &checkpoint); err != nil {
		return err
	}
	if ids := checkpoint.Data.RegisteredDevices[resource]; !strings.Contains(strings.Join(ids, " "), digest) {
		return fmt.Errorf("it has %v", ids)
	}
	return nil
}
