//go:build e2e

package devices

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"

	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/test/lab"
)

// What a pod hears when it opens a node of the unassigned major.
const (
	allowed   = "No such device or address"
	forbidden = "Operation not permitted"
)

func paths(details string) api.DiscoveryHandler {
	return api.DiscoveryHandler{Name: "path", DiscoveryDetails: "paths: [" + details + "]"}
}

func (f fixture) directory(t *testing.T) {
	const card, render = "/dev/dri/card7", "/dev/dri/renderD135"
	s := cluster.Serial(t)
	f.mknod(s, card, unix.S_IFCHR, 1)
	s.Configure("gpu", 1, paths("/dev/dri"))
	hold(s, "holder", "gpu", s.AsAnyUser())
	s.Expect("holder", tries(card), "1\n"+allowed)
	f.mknod(s, render, unix.S_IFCHR, 2)
	s.Restart("holder")()
	s.Expect("holder", tries(render), "2\n"+allowed)
}

func (f fixture) mount(t *testing.T) {
	const node = lab.FixtureDev + "/event0"
	s := cluster.Serial(t)
	f.mknod(s, node, unix.S_IFCHR, 3)
	s.Configure("input", 1, paths("{path: "+node+", type: Mount, containerPath: /input}"))
	instance := hold(s, "holder", "input")
	s.Must(os.Remove(f.Path(node)))
	s.Instances().Wait(instance, "to be absent", func(i *api.Instance) bool { return i.Status.Presence == api.Absent })
	restarted := s.Restart("holder")
	waitBlocked(s, "holder")
	if info, err := os.Lstat(f.Path(node)); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("the host now has %v, %v", info, err)
	}
	f.mknod(s, node, unix.S_IFCHR, 4)
	restarted()
	s.Expect("holder", "stat -c %T /input", "4")
}

func waitBlocked(s *lab.Scenario, pod string) {
	s.WaitPod(pod, "to be kept from starting", func(pod *corev1.Pod) bool {
		waiting := pod.Status.ContainerStatuses[0].State.Waiting
		return waiting != nil && strings.HasSuffix(waiting.Reason, "Error")
	})
}

func privileged(spec *corev1.PodSpec) {
	spec.Containers[0].SecurityContext = &corev1.SecurityContext{Privileged: new(true)}
}

// Every container may open the sticks' two numbers, so no cgroup helps there. The links of the path
// handler lead to nodes that are no USB unit's, so only the cgroup helps there.
func (f fixture) swapUnwatched(t *testing.T) {
	s := cluster.Serial(t)
	f.Plug(f.sample.Only("sonoff-zigbee").Renumber("ttyUSB5", "ttyUSB10"))
	f.Plug(f.sample.Only("cp2102").Renumber("ttyUSB0", "ttyUSB11"))
	defer f.Unplug("sonoff-zigbee", "cp2102")
	for name, serial := range map[string]string{"zigbee": "00112233445566778899aabbccddeeff", "zwave": "0001"} {
		s.Configure(name, 1, lab.Udev(`SUBSYSTEM=="tty", ATTRS{idVendor}=="10c4", ATTRS{serial}=="`+serial+`"`), at("/dev/stick"))
	}
	hold(s, "zigbee", "zigbee", s.AsAnyUser())
	hold(s, "zwave", "zwave", privileged)
	link := func(name string, minor int) {
		s.Must(os.RemoveAll(f.Path(lab.FixtureDev + "/" + name)))
		s.Must(os.Symlink(fmt.Sprint(name, minor), f.Path(lab.FixtureDev+"/"+name)))
	}
	kinds := map[string]uint32{"port": unix.S_IFCHR, "disk": unix.S_IFBLK}
	for name, kind := range kinds {
		f.mknod(s, lab.FixtureDev+"/"+name+"1", kind, 1)
		f.mknod(s, lab.FixtureDev+"/"+name+"2", kind, 2)
		link(name, 1)
		s.Configure(name, 1, paths(lab.FixtureDev+"/"+name), at("/dev/stick"))
		hold(s, name, name, s.AsAnyUser())
	}
	f.mknod(s, lab.FixtureDev+"/untouched", unix.S_IFCHR, 9)
	s.Configure("untouched", 1, paths(lab.FixtureDev+"/untouched"), at("/dev/stick"))
	hold(s, "untouched", "untouched", s.AsAnyUser())
	s.Expect("zigbee", reaches("/dev/stick"), zeroNumbers)
	s.Expect("zwave", reaches("/dev/stick"), nullNumbers)

	s.StopAgent()
	zigbee, zwave := f.Unplug("sonoff-zigbee"), f.Unplug("cp2102")
	f.Plug(zwave.Renumber("ttyUSB11", "ttyUSB10").Readdress(31))
	f.Plug(zigbee.Renumber("ttyUSB10", "ttyUSB11").Readdress(32))
	link("port", 2)
	link("disk", 2)
	restarted := map[string]func(){}
	for _, pod := range []string{"zigbee", "zwave", "port", "disk", "untouched"} {
		restarted[pod] = s.Restart(pod)
	}
	restarted["untouched"]()
	s.Expect("untouched", tries("/dev/stick"), "9\n"+allowed)
	for name := range kinds {
		restarted[name]()
		if s.HasCDI() {
			s.Expect(name, tries("/dev/stick"), "1\n"+forbidden)
		} else {
			s.Expect(name, tries("/dev/stick"), "2\n"+allowed)
		}
	}
	if s.HasCDI() {
		for _, pod := range []string{"zigbee", "zwave"} {
			s.WaitPod(pod, "to fail to start", func(pod *corev1.Pod) bool {
				last := pod.Status.ContainerStatuses[0].LastTerminationState.Terminated
				return last != nil && last.Reason == "StartError" && strings.Contains(last.Message, "/dev/bus/usb/")
			})
		}
		s.StartAgent()
	}
	restarted["zigbee"]()
	restarted["zwave"]()
	s.Expect("zigbee", reaches("/dev/stick"), nullNumbers)
	s.Expect("zwave", reaches("/dev/stick"), zeroNumbers)
}
