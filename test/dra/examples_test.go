//go:build e2e

package dra

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/test/lab"
)

// applyExample changes only what the example says to: the namespace in the DeviceClass's name.
func applyExample(t *testing.T, s *lab.Scenario, name string) {
	example, err := os.ReadFile(filepath.Join(s.Root, "examples", "dra", name))
	s.Must(err)
	copied := filepath.Join(t.TempDir(), name)
	s.Must(os.WriteFile(copied, []byte(strings.ReplaceAll(string(example), ".default.akri.sh", "."+s.Namespace+".akri.sh")), 0o600))
	s.Run("kubectl", "-n", s.Namespace, "apply", "-f", copied)
}

func (r rig) plug(t *testing.T, labels ...string) {
	r.host.Plug(r.sample.Only(labels...))
	t.Cleanup(func() { r.host.Unplug(labels...) })
}

func (r rig) stickBySerial(t *testing.T) {
	s := cluster.Owning(t, lab.Node1)
	r.plug(t, "cp2102", "conbee2", "sonoff-zigbee", "ch340-a")
	applyExample(t, s, "stick-by-serial.yaml")
	waitLog(s, "my-stick", "opened /dev/stick")
	s.Expect("my-stick", reaches("/dev/stick"), fuseNumbers)
	s.Instances().WaitCount(4)
	s.DeletePod("my-stick")
}

func (r rig) twoPorts(t *testing.T) {
	s := cluster.Owning(t, lab.Node1)
	r.plug(t, "ft2232h")
	// A second unit, of which one port is taken.
	other := r.sample.Only("ft2232h").Labelled("other").Move("1-9", 30).Renumber("ttyUSB3", "ttyUSB13").Renumber("ttyUSB4", "ttyUSB14")
	r.host.Plug(other)
	t.Cleanup(func() { r.host.Unplug("other") })
	s.Configure("taken", 1, lab.Udev(`KERNEL=="ttyUSB14"`))
	s.RunPod("neighbour", lab.Requests{"akri.sh/taken": 1})

	applyExample(t, s, "two-ports-of-one-unit.yaml")
	waitLog(s, "both-ports", "opened /dev/uart and /dev/uart1")
	s.Expect("both-ports", reaches("/dev/uart"), zeroNumbers)
	s.Expect("both-ports", reaches("/dev/uart1"), nullNumbers)
	s.WaitSlots(s.Namespace+"/uarts/"+s.Node, 3)
	s.DeletePod("both-ports")
	s.DeletePod("neighbour")
}

func (r rig) cameraInTheHall(t *testing.T) {
	s := cluster.Parallel(t)
	r.startCamera(s, 121, "yard")
	applyExample(t, s, "camera-in-the-hall.yaml")
	s.Configurations().Patch("cameras", `{"spec":{"nodeSelector":{"kubernetes.io/hostname":"node1"}}}`)
	s.Configurations().Wait("cameras", "to find a camera", func(c *api.Configuration) bool { return c.Status.Devices > 0 })
	waitTurnedDown(s, "hall-camera", noFreeSlot)
	r.startCamera(s, 122, "hall")
	waitLog(s, "hall-camera", "the camera is at http://10.77.0.122:8080/")
}

// replug also shows that a pod gets the same variables as from the device plugin.
func (r rig) replug(t *testing.T) {
	s := cluster.Owning(t, lab.Node1)
	r.plug(t, "sonoff-zigbee")
	s.Configure(s.Namespace, 2, lab.Udev(`SUBSYSTEM=="tty", ATTRS{idVendor}=="10c4"`), func(spec *api.ConfigurationSpec) {
		spec.ContainerPath, spec.BrokerProperties = "/dev/zigbee", map[string]string{"BAUD": "115200"}
	})
	s.RunPod("plugin", lab.Requests{api.PooledResource(s.Namespace): 1}, lab.AsUser())
	s.Configurations().Patch(s.Namespace, `{"spec":{"allocation":"DRA"}}`)
	s.RunPod("claim", nil, lab.Claiming(s.Namespace), lab.AsUser())
	const contents = "env | grep -v ^HOSTNAME= | sort; find /dev -type c | sort"
	want, err := s.Exec("plugin", contents)
	s.Must(err)
	if !strings.Contains(want, "BAUD=115200") || !strings.Contains(want, "/dev/zigbee") {
		t.Fatalf("the device plugin's pod has only\n%s", want)
	}
	s.Expect("claim", contents, want)
	s.DeletePod("plugin")
	waitHealth(s, "claim", corev1.ResourceHealthStatusHealthy)

	unit := r.host.Unplug("sonoff-zigbee")
	s.WaitSlots(localPool(s), 0)
	waitHealth(s, "claim", corev1.ResourceHealthStatusUnhealthy)
	restarted := s.Restart("claim")
	s.WaitEvent(corev1.EventTypeWarning, "claim", "CDI")
	r.host.Plug(unit.Renumber("ttyUSB5", "ttyUSB9").Readdress(40))
	restarted()
	s.Expect("claim", reaches("/dev/zigbee"), fuseNumbers)
	waitHealth(s, "claim", corev1.ResourceHealthStatusHealthy)
	s.Instances().Wait(waitHolders(s, "claim").Name, "to show a current holder", func(i *api.Instance) bool {
		return i.Status.Holders[0].CDI && !i.Status.Holders[0].Outdated
	})
	s.DeletePod("claim")
}

func waitHealth(s *lab.Scenario, name string, health corev1.ResourceHealthStatus) {
	s.WaitPod(name, "to have a device that is "+string(health), func(pod *corev1.Pod) bool {
		statuses := pod.Status.ContainerStatuses[0].AllocatedResourcesStatus
		return len(statuses) == 1 && len(statuses[0].Resources) == 1 && statuses[0].Resources[0].Health == health
	})
}
