//go:build e2e

package node

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"
)

// outlivesSystemd has runc and systemd write their own device rules again, which have the stick's old number.
func outlivesSystemd(g *guest, pod *corev1.Pod, k, stranger *stick) {
	cgroup := g.cgroup(pod)
	// If the old number opens for even a moment, these bytes come out of the stranger.
	g.exec(pod.Name, "(while :; do printf leak >"+oldPath+"; sleep 0.1; done) >/dev/null 2>&1 & echo $! >/dev/shm/prober")
	disturb := func(name, command string) (programs string) {
		// This shell joins the container's cgroup, since kubectl exec is too slow to time anything.
		outage := g.sh(fmt.Sprintf(`%s; start=$(date +%%s%%3N)
			timeout 30 sh -c 'echo $$ >%s/cgroup.procs; until true 2>/dev/null <%s; do sleep 0.05; done'
			echo $(($(date +%%s%%3N) - start))`, command, cgroup, k.tty.path))
		k.isBehind(pod.Name, stickPath)
		stranger.isDenied(pod.Name, oldPath)
		g.exec(pod.Name, "test -c /dev/null && echo >/dev/null")
		programs = g.sh(`for id in $(bpftool cgroup show ` + cgroup + ` | awk '/cgroup_device/ {print $1}'); do
			bpftool prog show id $id | grep -o 'xlated [0-9]*B'; done | sort | xargs`)
		g.t.Logf("%s ms after %s the new number opened; the device programs are %s", outage, name, programs)
		return programs
	}

	disturb("runc update", "runc --root /run/containerd/runc/k8s.io update --cpu-share 100 "+containerID(pod))
	// The first reload may add one, since systemd then writes the same rules in another order.
	const reload = "systemctl daemon-reload"
	first := disturb("a reload", reload)
	for range 2 {
		if now := disturb("a reload", reload); now != first || now == "" {
			g.t.Errorf("the device programs were %q, and are %q", first, now)
		}
	}
	g.exec(pod.Name, "kill $(cat /dev/shm/prober)")
}
