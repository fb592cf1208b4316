//go:build e2e

package node

import (
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/petiole/petiole/test/lab"
)

// oldPath is a device file that Petiole does not know of, with the number that a pod's stick had first.
const oldPath = "/dev/old"

func (b backEnd) comesBack(g *guest) {
	k := g.newStick().plug(1)
	pod := b.runHolder(g, k, lab.AsUser())
	const ownerAndMode = "stat -c '%u:%g %a' "
	oldRaw := k.raw.path
	before := g.exec(pod.Name, ownerAndMode+stickPath+" "+oldRaw)
	// This pod cannot make one itself.
	g.sh(fmt.Sprintf("mknod -m 666 /proc/$(head -1 %s/cgroup.procs)/root%s c %s", g.cgroup(pod), oldPath, k.tty.number))
	k.isBehind(pod.Name, stickPath)
	k.isBehind(pod.Name, oldPath)

	stranger := k.renumber(1, 2)
	k.isBehind(pod.Name, stickPath)
	for _, raw := range []string{k.raw.path, oldRaw} {
		// Sticks have the same descriptors, so the number says which one it is.
		const numberAndDescriptors = "stat -c %%t:%%T %s; od -An -tx1 <%[1]s"
		g.Await(pod.Name, fmt.Sprintf(numberAndDescriptors, raw), g.sh(fmt.Sprintf(numberAndDescriptors, k.raw.path)))
		g.Expect(pod.Name, ownerAndMode+stickPath+" "+raw, before)
	}
	stranger.isDenied(pod.Name, oldPath)
	g.waitFollowed(pod)

	outlivesSystemd(g, pod, k, stranger)
	g.Undisturbed(pod)
}

func (b backEnd) swap(g *guest) {
	withMknod := func(spec *corev1.PodSpec) {
		spec.Containers[0].SecurityContext.Capabilities.Add = []corev1.Capability{"MKNOD"}
	}
	sticks := []*stick{g.newStick().plug(1), g.newStick().plug(2)}
	var pods []*corev1.Pod
	var old []deviceFile
	for _, k := range sticks {
		pod := b.runHolder(g, k, withMknod)
		g.exec(pod.Name, "mknod "+oldPath+" c "+k.tty.number)
		k.isBehind(pod.Name, oldPath)
		pods, old = append(pods, pod), append(old, k.tty)
	}

	sticks[0].unplug()
	sticks[1].unplug()
	sticks[1].plug(2)
	sticks[0].plug(1)
	for i, pod := range pods {
		own, other := sticks[i], sticks[1-i]
		if other.tty != old[i] {
			g.t.Fatalf("the other stick is %v, not %v", other.tty, old[i])
		}
		own.isBehind(pod.Name, stickPath)
		other.isDenied(pod.Name, oldPath)
		// The runtime lets a container make any device file, so only the open can fail.
		g.exec(pod.Name, "mknod /dev/made c "+old[i].number)
		other.isDenied(pod.Name, "/dev/made")
		g.waitFollowed(pod)
	}
	g.Undisturbed(pods...)
}

// waitFollowed waits for the pod's Event of a re-plug, and allows none of a failure.
func (g *guest) waitFollowed(pod *corev1.Pod) {
	g.t.Helper()
	g.Eventually("DeviceFollowed on pod "+pod.Name, func() error {
		events, err := g.Kube.CoreV1().Events(g.Namespace).List(g.Context(), metav1.ListOptions{FieldSelector: "involvedObject.name=" + pod.Name})
		if err != nil {
			return err
		}
		err = errors.New("there is none")
		for _, event := range events.Items {
			switch event.Reason {
			case "DeviceNotFollowed":
				return lab.Final(errors.New(event.Message))
			case "DeviceFollowed":
				err = nil
			}
		}
		return err
	})
}
