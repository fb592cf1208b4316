//go:build e2e

package devices

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/test/lab"
)

// These share one fixture, since each change of the agents' host root is a rollout.
func TestUSBDevices(t *testing.T) {
	f := newFixture(t)
	t.Run("TheExamplesOpenTheirDevices", f.examples)
	t.Run("AHeldStickComesBackUnderAnotherNumber", f.replug)
	t.Run("SticksThatSwapNumbersKeepTheirPods", f.swap)
	t.Run("ACoralStaysOneDeviceAndItsPodFindsItsNewFile", f.coral)
	t.Run("AUnitIsOneDeviceAndADirectoryToo", f.units)
	t.Run("AnyUserOpensTheNodesOfADirectory", f.directory)
	t.Run("AnUnpluggedMountBecomesNoDirectory", f.mount)
	t.Run("WithTheAgentStoppedNoPodReachesAnothersDevice", f.swapUnwatched)
}

func (f fixture) examples(t *testing.T) {
	s := cluster.Serial(t)
	units := []string{"sonoff-zigbee", "c920", "i915", "coral-after-firmware", "tun"}
	f.Plug(f.sample.Only(units...))
	defer f.Unplug(units...)
	// Without CDI these users open only what is open to all.
	mode := os.FileMode(0o666)
	if s.HasCDI() {
		mode = 0o600
	}
	for _, node := range []string{lab.FixtureDev + "/ttyUSB5", lab.FixtureDev + "/video0", "/dev/dri/renderD128", "/dev/bus/usb/002/004", "/dev/net/tun"} {
		s.Must(os.Chmod(f.Path(node), mode))
	}
	s.Run("kubectl", "label", "namespace", s.Namespace, "pod-security.kubernetes.io/enforce=restricted")
	logs := map[string]string{
		"zigbee": "user 65534 opened /dev/zigbee",
		"webcam": "user 65534 opened /dev/webcam",
		"gpu":    "user 65534 opened /dev/dri/renderD128",
		"tun":    "user 65534 opened /dev/net/tun",
		"coral":  "user 65534 opened /dev/bus/usb/002/004",
	}
	var files []string
	for name := range logs {
		files = append(files, "examples/"+name+".yaml")
	}
	s.Run("kubectl", "-n", s.Namespace, "apply", "-f", strings.Join(files, ","))
	for name, want := range logs {
		s.Eventually("the example "+name, func() error {
			if log, err := s.Kubectl("logs", "deployment/"+name); !strings.Contains(log, want) {
				return errors.Join(fmt.Errorf("its log is %q", log), err)
			}
			return nil
		})
	}
	s.Expect("deployment/webcam", "ls /dev/snd | xargs", "controlC1 pcmC1D0c")
	s.Run("kubectl", "-n", s.Namespace, "delete", "deployments", "--all", "--wait=false")
}

// This stick has no serial, so the agent's link leads straight to its node.
func (f fixture) replug(t *testing.T) {
	s := cluster.Serial(t)
	f.Plug(f.sample.Only("ch340-a"))
	f.restrict(s, lab.FixtureDev+"/ttyUSB1", 20)
	s.Configure("stick", 1, lab.Udev(`SUBSYSTEM=="tty", KERNELS=="1-2.1"`), at("/dev/stick"))
	instance := hold(s, "holder", "stick", lab.AsUser())
	want := "20\n20:660\nPermission denied"
	if s.HasCDI() {
		want = "20\n1234:666"
	}
	s.Expect("holder", `echo $DEVICE_GID; stat -c %g:%a /dev/stick; (true </dev/stick) 2>&1 | sed 's/.*: //'`, want)
	if info, err := os.Stat(f.Path(lab.FixtureDev + "/ttyUSB1")); err != nil || info.Mode().Perm() != 0o660 {
		t.Errorf("the host's node is now %v, %v", info, err)
	}

	stick := f.Unplug("ch340-a")
	s.Instances().Wait(instance, "to be absent and claimed", func(i *api.Instance) bool {
		return i.Status.Presence == api.Absent && len(i.Spec.DeviceUsage) == 1
	})
	s.WaitEvent(corev1.EventTypeWarning, "stick", instance, "pod "+s.Namespace+"/holder")

	// Another stick of the same make takes its number.
	f.Plug(f.sample.Only("ch340-b").Renumber("ttyUSB2", "ttyUSB1"))
	f.Plug(stick.Renumber("ttyUSB1", "ttyUSB7").Readdress(20))
	defer f.Unplug("ch340-a", "ch340-b")
	waitProperty(s, instance, "UDEV_DEVNODE", lab.FixtureDev+"/ttyUSB7")
	s.Restart("holder")()
	s.Expect("holder", reaches("/dev/stick"), fuseNumbers)
	s.Instances().WaitCount(1)
}

// These sticks have one USB id and two serials, so the agent's links lead to udev's.
func (f fixture) swap(t *testing.T) {
	const zigbeeSerial, zwaveSerial = "00112233445566778899aabbccddeeff", "0001"
	s := cluster.Serial(t)
	f.Plug(f.sample.Only("sonoff-zigbee", "cp2102"))
	instances := map[string]string{}
	for name, serial := range map[string]string{"zigbee": zigbeeSerial, "zwave": zwaveSerial} {
		s.Configure(name, 1, lab.Udev(`SUBSYSTEM=="tty", ATTRS{idVendor}=="10c4", ATTRS{serial}=="`+serial+`"`), at("/dev/"+name))
		instances[name] = hold(s, name, name)
		properties := waitProperty(s, instances[name], "DEVICE_SERIAL", serial).Spec.BrokerProperties
		env := s.Env(name)
		for key, want := range map[string]string{"DEVICE_VENDOR": "10c4", "DEVICE_PRODUCT": "ea60", "DEVICE_SERIAL": serial, "DEVICE_GID": "0"} {
			if env[key] != want || properties[key] != want {
				t.Errorf("%s: %s is %q in the pod and %q in the Instance; want %q", name, key, env[key], properties[key], want)
			}
		}
	}

	// While the Zigbee stick is away and the other has its number, its pod must get nothing.
	zigbee, zwave := f.Unplug("sonoff-zigbee"), f.Unplug("cp2102")
	f.Plug(zwave.Renumber("ttyUSB0", "ttyUSB5").Move("1-10", 21))
	waitProperty(s, instances["zwave"], "UDEV_DEVNODE", lab.FixtureDev+"/ttyUSB5")
	zigbeeRestarted, zwaveRestarted := s.Restart("zigbee"), s.Restart("zwave")
	s.WaitPod("zigbee", "to wait for its stick", func(pod *corev1.Pod) bool {
		waiting := pod.Status.ContainerStatuses[0].State.Waiting
		return waiting != nil && strings.Contains(waiting.Message, "/run/petiole/") && lab.Restarts(pod) == 0
	})

	f.Plug(zigbee.Renumber("ttyUSB5", "ttyUSB0").Move("1-1", 22))
	defer f.Unplug("sonoff-zigbee", "cp2102")
	zwaveRestarted()
	s.Expect("zwave", reaches("/dev/zwave"), zeroNumbers)
	zigbeeRestarted()
	s.Expect("zigbee", reaches("/dev/zigbee"), fuseNumbers)
	s.Instances().WaitCount(2)
}

func (f fixture) coral(t *testing.T) {
	const before, after = "/dev/bus/usb/002/002", "/dev/bus/usb/002/005"
	s := cluster.Serial(t)
	f.Plug(f.sample.Only("coral-before-firmware"))
	s.Configure("tpu", 1, api.DiscoveryHandler{
		Name: "udev", DiscoveryDetails: "usb: [{vendor: 1a6e, product: 089a}, {vendor: 18d1, product: 9302}]\n" +
			fmt.Sprint("usbBusFolder: ", !s.HasCDI()),
	})
	// Without CDI only the whole bus has the new node.
	others := "/dev/bus/usb/002/001 "
	if s.HasCDI() {
		others = ""
	}
	instance := hold(s, "holder", "tpu", s.AsAnyUser())
	s.Expect("holder", reaches(before), nullNumbers)

	f.Unplug("coral-before-firmware")
	f.Plug(f.sample.Only("coral-after-firmware").Move("2-1", 5))
	defer f.Unplug("coral-after-firmware")
	if holders := waitProperty(s, instance, "DEVICE_VENDOR", "18d1").Status.Holders; len(holders) != 1 || holders[0].Pod != s.Namespace+"/holder" {
		t.Errorf("the holders are now %+v", holders)
	}
	s.Instances().WaitCount(1)
	s.WaitEvent("", "tpu", instance, "pod "+s.Namespace+"/holder")
	if s.HasCDI() {
		others = before + " " // The first path stays, and leads to the same device.
		s.Await("holder", "ls /dev/bus/usb/*/* | xargs", others+after)
		s.Expect("holder", reaches(before)+"; "+reaches(after), fuseNumbers+"\n"+fuseNumbers)
	}

	s.Restart("holder")()
	s.Expect("holder", "ls /dev/bus/usb/*/* | xargs", others+after)
	s.Expect("holder", reaches(after), fuseNumbers)
	if s.HasCDI() {
		s.Expect("holder", "echo $UDEV_DEVNODE", after)
		s.Instances().Wait(instance, "not to be outdated", func(i *api.Instance) bool { return !i.Status.Holders[0].Outdated })
	}
}
