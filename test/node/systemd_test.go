//go:build e2e

package node

import (
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// outlivesSystemd has runc and systemd write their own device rules again, which have the stick's old number.
func outlivesSystemd(g *guest, pod *corev1.Pod, k, stranger *stick) {
	cgroup := g.cgroup(pod)
	disturb := func(command string) (programs string) {
		g.sh(command)
		k.isBehind(pod.Name, stickPath)
		stranger.isDenied(pod.Name, oldPath)
		g.exec(pod.Name, "test -c /dev/null && echo >/dev/null")
		programs = g.sh(`for id in $(bpftool cgroup show ` + cgroup + ` | awk '/cgroup_device/ {print $1}'); do
			bpftool prog show id $id | grep -o 'xlated [0-9]*B'; done`)
		g.t.Logf("after %.24s: %q", command, strings.Split(programs, "\n"))
		return programs
	}
	disturb("runc --root /run/containerd/runc/k8s.io update --cpu-share 100 " + containerID(pod))
	for range 4 {
		disturb("systemctl daemon-reload")
	}
}
