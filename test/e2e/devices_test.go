//go:build e2e

package e2e

import (
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/test/lab"
)

func TestOnlyAPodThatRequestsTheDeviceCanOpenIt(t *testing.T) {
	s := cluster.Parallel(t)
	loop := s.NewLoop().Plug()
	pooled, _ := offer(s, 1, 1, lab.Udev(loop.Rule()))

	s.CreatePod("asks", lab.Requests{pooled: 1})
	s.CreatePod("plain", nil)
	s.CreatePod("mounts", nil, func(spec *corev1.PodSpec) {
		spec.Volumes = []corev1.Volume{{Name: "device", VolumeSource: corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: loop.Path()}}}}
		spec.Containers[0].VolumeMounts = []corev1.VolumeMount{{Name: "device", MountPath: loop.Path()}}
	})
	for _, pod := range []string{"asks", "plain", "mounts"} {
		s.WaitRunning(pod)
	}

	s.Must(open(s, "asks", loop.Path()))
	if _, err := s.Exec("plain", "test ! -e "+loop.Path()); err != nil {
		t.Errorf("a pod that did not ask has the device's node: %v", err)
	}
	if err := open(s, "mounts", loop.Path()); err == nil || !strings.Contains(err.Error(), "Operation not permitted") {
		t.Errorf("opening the node through a hostPath volume gave %v, want it refused", err)
	}
}

func TestHotplug(t *testing.T) {
	s := cluster.Parallel(t)
	loop := s.NewLoop()
	pooled := "akri.sh/" + s.Namespace
	own := pooled + "-" + digest(s, loop.DevPath())
	s.Configure(s.Namespace, 2, lab.Udev(loop.Rule()))
	s.CreatePod("waits", lab.Requests{pooled: 1})
	s.WaitUnschedulable("waits", pooled)
	s.AgentStatuses().Wait(s.Node, "to report the empty scan", func(a *api.AgentStatus) bool {
		return slices.ContainsFunc(a.Status.Configurations, func(c api.ConfigurationReport) bool {
			return c.Namespace == s.Namespace && c.Reason == api.ReasonNothingMatched
		})
	})

	loop.Plug()
	s.WaitRunning("waits")
	s.Must(open(s, "waits", loop.Path()))
	s.DeletePod("waits")

	for round := range lab.Rounds(10) {
		if round > 0 {
			loop.Plug()
		}
		s.WaitAllocatable(pooled, 2)
		s.WaitAllocatable(own, 2)
		s.Instances().WaitCount(1)
		loop.Unplug()
		s.WaitAllocatable(pooled, 0)
		s.WaitAllocatable(own, 0)
		s.Instances().WaitCount(0)
	}
}

// The kubelet replays its saved answer at a restart, so only the agent's link can keep a container
// from starting without its device.
func TestARestartedContainerWaitsForItsDevice(t *testing.T) {
	s := cluster.Parallel(t)
	loop := s.NewLoop().Plug()
	pooled, instances := offer(s, 1, 1, lab.Udev(loop.Rule()), func(spec *api.ConfigurationSpec) { spec.ContainerPath = "/dev/stick" })
	s.RunPod("holder", lab.Requests{pooled: 1})

	loop.Unplug()
	waitPresence(s, instances[0].Name, api.Absent)
	s.Restart("holder")
	s.WaitPod("holder", "to miss its link", func(pod *corev1.Pod) bool {
		waiting := pod.Status.ContainerStatuses[0].State.Waiting
		return waiting != nil && strings.Contains(waiting.Message, "/run/petiole/")
	})

	loop.Plug()
	s.WaitRunning("holder")
	s.Must(open(s, "holder", "/dev/stick"))
	waitHolders(s, instances[0].Name, "holder")
}

func TestAkrisNamesAndVariables(t *testing.T) {
	s := cluster.Parallel(t)
	loop := s.NewLoop().Plug()
	_, instances := offer(s, 1, 1, lab.Udev(loop.Rule()), func(spec *api.ConfigurationSpec) {
		spec.BrokerProperties = map[string]string{"BAUD": "115200"}
	})
	hash := digest(s, loop.DevPath())
	name := s.Namespace + "-" + hash
	s.RunPod("holder", lab.Requests{"akri.sh/" + name: 1})

	instance := waitHolders(s, name, "holder")
	spec := instance.Spec
	if instances[0].Name != name || spec.CDIName != "akri.sh/"+s.Namespace+"="+hash || spec.ConfigurationName != s.Namespace ||
		spec.Shared || !slices.Equal(spec.Nodes, []string{s.Node}) || spec.DeviceUsage[name+"-0"] != s.Node {
		t.Errorf("Instance %s has the spec %+v", instance.Name, spec)
	}
	if owners := instance.OwnerReferences; len(owners) != 1 || owners[0].Name != s.Namespace || len(instance.Finalizers) > 0 {
		t.Errorf("the Instance has the owners %v and the finalizers %v", owners, instance.Finalizers)
	}
	env := s.Env("holder")
	for key, want := range map[string]string{"UDEV_DEVNODE": loop.Path(), "UDEV_DEVPATH": loop.DevPath(), "BAUD": "115200"} {
		suffixed := key + "_" + strings.ToUpper(hash)
		if env[key] != want || env[suffixed] != want || spec.BrokerProperties[key] != want {
			t.Errorf("%s=%q, %s=%q, and the Instance has %q; want %q", key, env[key], suffixed, env[suffixed], spec.BrokerProperties[key], want)
		}
	}
}

func TestSeveralDevicesInOneContainer(t *testing.T) {
	s := cluster.Parallel(t)
	first, second := s.NewLoop().Plug(), s.NewLoop().Plug()
	// With three slots each, only the agent's preference makes two IDs two devices.
	pooled, instances := offer(s, 2, 3, lab.Udev(first.Rule(), second.Rule()))
	s.RunPod("both", lab.Requests{pooled: 2})

	env := s.Env("both")
	for _, loop := range []lab.Loop{first, second} {
		s.Must(open(s, "both", loop.Path()))
		if key := "UDEV_DEVNODE_" + strings.ToUpper(digest(s, loop.DevPath())); env[key] != loop.Path() {
			t.Errorf("%s=%q, want %s", key, env[key], loop.Path())
		}
	}
	for _, instance := range instances {
		waitHolders(s, instance.Name, "both")
	}
}
