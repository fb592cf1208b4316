//go:build e2e

package node

import (
	"fmt"
	"regexp"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/petiole/petiole/test/lab"
)

const mebibyte = 1 << 20

func limitsAreEnforced(g *guest) {
	for _, c := range []struct {
		name, buffer string
		killed       bool
	}{{"under", "8M", false}, {"over", "64M", true}} {
		g.CreatePod(c.name, nil, func(spec *corev1.PodSpec) {
			spec.RestartPolicy = corev1.RestartPolicyNever
			spec.Containers[0].Command = []string{"dd", "if=/dev/zero", "of=/dev/null", "count=1", "bs=" + c.buffer}
			spec.Containers[0].Resources.Limits[corev1.ResourceMemory] = resource.MustParse("32Mi")
		})
		pod := g.WaitPod(c.name, "to end", func(pod *corev1.Pod) bool {
			return len(pod.Status.ContainerStatuses) > 0 && pod.Status.ContainerStatuses[0].State.Terminated != nil
		})
		// The kernel says why. containerd can miss an OOM kill, and then gives the reason Error.
		killed := regexp.MustCompile("oom-kill:constraint=CONSTRAINT_MEMCG.*" + containerID(pod)).MatchString(g.sh("dmesg"))
		if end := pod.Status.ContainerStatuses[0].State.Terminated; killed != c.killed || (end.ExitCode != 0) != c.killed {
			g.t.Errorf("with a buffer of %s the pod ended as %v; killed for its limit: %t", c.buffer, end, killed)
		}
	}
}

// checkMemory checks that each of Petiole's pods runs under its limit, and has restarted only for the reboot.
// A zero time means that there was none.
func (g *guest) checkMemory(reboot time.Time) {
	var reboots int32
	if !reboot.IsZero() {
		reboots = 1
	}
	for _, pod := range g.waitPetiole(reboot) {
		var limit, peak, anonymous, kills int64
		_, err := fmt.Sscan(g.sh("cd "+g.cgroup(&pod)+`; cat memory.max memory.peak
			sed -n 's/^anon //p' memory.stat; sed -n 's/^oom_kill //p' memory.events`), &limit, &peak, &anonymous, &kills)
		g.Must(err)
		container := pod.Spec.Containers[0]
		g.t.Logf("%s: memory.peak is %.1f of %d MiB; %.1f MiB are anonymous now",
			container.Name, float64(peak)/mebibyte, limit/mebibyte, float64(anonymous)/mebibyte)
		if shipped := container.Resources.Limits.Memory(); limit != shipped.Value() {
			g.t.Errorf("%s has a limit of %d; want %s", container.Name, limit, shipped)
		}
		if kills > 0 || lab.Restarts(&pod) > reboots {
			g.t.Errorf("%s had %d OOM kills, and %d reboots left it as %v", container.Name, kills, reboots, pod.Status.ContainerStatuses)
		}
	}
}
