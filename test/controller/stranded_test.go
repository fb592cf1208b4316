//go:build e2e

package controller

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/petiole/petiole/internal/testkit/sysfstest"
	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/test/lab"
)

// newTree fills a node's fixture root with a host that has nothing plugged in.
func newTree(t *testing.T, s *lab.Scenario, node string) *sysfstest.Host {
	root := s.Path(node, lab.FixtureRoot)
	empty := func() error {
		return errors.Join(os.RemoveAll(root+"/sys"), os.RemoveAll(root+"/dev"), os.RemoveAll(root+"/run"))
	}
	s.Must(empty())
	s.Cleanup(empty)
	// A CDI spec has the numbers that the agent sees, so they must be those of the runtime's node of that name.
	numbers := func(e sysfstest.Entry) (major, minor uint32) {
		if e.Devnode == "/dev/null" {
			return 1, 3
		}
		return 1, 5
	}
	return sysfstest.New(t, sysfstest.Options{Root: root, RealNode: numbers}, sysfstest.Sample(t).Only("host", "hub"))
}

// stickAt is the example's stick, under the name of a node that the lab's runtime finds too.
func stickAt(t *testing.T, devnode string) sysfstest.Entries {
	return sysfstest.Sample(t).Only("sonoff-zigbee").Edit(func(e *sysfstest.Entry) {
		if e.Subsystem == "tty" {
			e.Devnode, e.Symlinks = devnode, nil
		} else {
			e.Devnode = "" // The runtime has no such raw USB node.
		}
	})
}

// waitHeld waits until an Instance names the pod, as the controller needs.
func waitHeld(s *lab.Scenario, pod *corev1.Pod) {
	s.Eventually("an Instance to name pod "+pod.Name, func() error {
		holders, err := s.Kubectl("get", "instances", "--output=jsonpath={.items[*].status.holders[*].pod}")
		if !strings.Contains(holders, "/"+pod.Name) {
			return errors.Join(fmt.Errorf("the holders are %q", holders), err)
		}
		return nil
	})
}

func (r rig) movedStick(t *testing.T) {
	s := cluster.Owning(t, lab.Node3)
	from, to := r.trees[lab.Node3], r.trees[lab.Node1]
	from.Plug(stickAt(t, "/dev/zero"))
	s.Run("kubectl", "-n", s.Namespace, "apply", "-f", "examples/zigbee.yaml")
	s.Cleanup(func() error { _, err := s.Kubectl("delete", "deployment", "zigbee", "--wait=false"); return err })
	pod := &corev1.Pod{}
	next := func(node string) {
		s.Eventually("a new pod on "+node, func() error {
			list, err := s.Kube.CoreV1().Pods(s.Namespace).List(s.Context(), metav1.ListOptions{})
			if err != nil {
				return err
			}
			if pods := list.Items; len(pods) != 1 || pods[0].UID == pod.UID || pods[0].Spec.NodeName != node || !lab.Running(&pods[0]) {
				return fmt.Errorf("there are %d pods, and not just the one awaited", len(pods))
			}
			pod = &list.Items[0]
			return nil
		})
	}
	next(lab.Node3)
	waitHeld(s, pod)

	from.Unplug("sonoff-zigbee")
	to.Plug(stickAt(t, "/dev/zero"))
	timed(t, "following the stick", func() { next(lab.Node1) })
	s.WaitEvent(corev1.EventTypeWarning, "zigbee", "evicted", "now on node node1")
	waitHeld(s, pod)

	to.Unplug("sonoff-zigbee")
	to.Plug(stickAt(t, "/dev/null"))
	timed(t, "following a new number", func() { s.Await(pod.Name, "stat -c %t:%T /dev/zigbee", "1:3") })
	s.WaitEvent(corev1.EventTypeNormal, pod.Name, "can open it again")
	s.Undisturbed(pod)
}

// own makes a pod owned, by an object that starts no other.
func own(s *lab.Scenario, owner *api.Configuration) []metav1.OwnerReference {
	holder, err := s.Kube.CoreV1().ConfigMaps(s.Namespace).Create(s.Context(),
		&corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{GenerateName: owner.Name}}, metav1.CreateOptions{})
	s.Must(err)
	return []metav1.OwnerReference{*metav1.NewControllerRef(holder, corev1.SchemeGroupVersion.WithKind("ConfigMap"))}
}

// createOwned goes past the scheduler, so only the kubelet can turn the pod down.
func createOwned(s *lab.Scenario, name string, config *api.Configuration) {
	spec := lab.BrokerPod(onNode(s))
	spec.Containers[0].Resources = lab.Container("", "", lab.Requests{"akri.sh/" + config.Name: 1}).Resources
	_, err := s.Kube.CoreV1().Pods(s.Namespace).Create(s.Context(),
		&corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: name, OwnerReferences: own(s, config)}, Spec: spec}, metav1.CreateOptions{})
	s.Must(err)
}

func onNode(s *lab.Scenario) func(*corev1.PodSpec) {
	return func(spec *corev1.PodSpec) { spec.NodeName = s.Node }
}

func absentDevice(t *testing.T) {
	s := cluster.Parallel(t)
	optedIn := s.Configure(s.Namespace, 2, lab.Echo("only"), func(spec *api.ConfigurationSpec) {
		spec.StrandedPods = api.StrandedPods{Evict: true, AbsentGraceSeconds: 2}
	})
	plain := s.Configure(s.Namespace+"-plain", 1, lab.Echo("only"), func(spec *api.ConfigurationSpec) { spec.StrandedPods.AbsentGraceSeconds = 1 })
	s.WaitAllocatable("akri.sh/"+optedIn.Name, 2)
	s.WaitAllocatable("akri.sh/"+plain.Name, 1)
	createOwned(s, "owned", optedIn)
	createOwned(s, "spared", plain)
	bare, spared := s.RunPod("bare", lab.Requests{"akri.sh/" + optedIn.Name: 1}), s.WaitRunning("spared")
	for _, pod := range []*corev1.Pod{s.WaitRunning("owned"), bare, spared} {
		waitHeld(s, pod)
	}

	for _, name := range []string{plain.Name, optedIn.Name} {
		s.Configurations().Patch(name, `{"spec":{"discoveryHandler":{"discoveryDetails":"descriptions: []"}}}`)
	}
	s.WaitEvent(corev1.EventTypeWarning, "owned", "evicted", "away for 2s")
	s.WaitEvent(corev1.EventTypeWarning, "bare", "no owner", "away for 2s")
	waitGone(s, "the owned pod", func() (*corev1.Pod, error) { return getPod(s, "owned") })
	s.Undisturbed(bare, spared)
}

func rejectedPod(t *testing.T) {
	s := cluster.Parallel(t)
	config := s.Configure(s.Namespace, 1, lab.Echo("only"))
	slot := lab.Requests{"akri.sh/" + s.Namespace: 1}
	holder := s.RunPod("holder", slot)
	s.CreatePod("bare", slot, onNode(s))
	s.WaitPod("bare", "to be rejected", func(pod *corev1.Pod) bool { return pod.Status.Reason == "UnexpectedAdmissionError" })
	createOwned(s, "owned", config)
	waitGone(s, "the owned pod", func() (*corev1.Pod, error) { return getPod(s, "owned") })
	if _, err := getPod(s, "bare"); err != nil {
		t.Errorf("the pod without an owner should stay, to show why it failed: %v", err)
	}
	s.Undisturbed(holder)
}
