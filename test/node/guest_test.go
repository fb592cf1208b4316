//go:build e2e

package node

import (
	"fmt"
	"net"
	"path/filepath"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/petiole/petiole/test/lab"
	"github.com/petiole/petiole/test/qemu"
)

const (
	guestNode = "guest"
	// ownPods are the agent, the controller and the re-plug program.
	ownPods = 3
)

// guest is one test's view of the node under QEMU.
type guest struct {
	*lab.Scenario
	t       *testing.T
	monitor *qemu.Monitor
}

// boot returns once all of Petiole runs on a new guest.
func boot(t *testing.T, s *lab.Scenario) *guest {
	g := &guest{Scenario: s.On(guestNode), t: t}
	start := time.Now()
	s.Cleanup(func() error { _, err := s.Command("guest", "down"); return err })
	s.Run("guest", "up")
	t.Logf("the Node was ready after %.0f s", time.Since(start).Seconds())

	// The lab keeps the controller on node1, where nothing enforces its limit.
	s.Must(g.placeController(guestNode, 1))
	s.Cleanup(func() error { return g.placeController(lab.Node1, 0) })
	g.waitPetiole(start)
	t.Logf("Petiole was ready after %.0f s, on\n%s", time.Since(start).Seconds(),
		g.sh("uname -r; for program in systemctl containerd runc kubelet; do $program --version | head -1; done"))

	connection, err := net.Dial("unix", filepath.Join(s.Dir, guestNode, "monitor"))
	s.Must(err)
	s.Cleanup(connection.Close)
	g.monitor, err = qemu.Connect(connection)
	s.Must(err)
	return g
}

func (g *guest) placeController(node string, replicas int) error {
	patch := fmt.Sprintf(`{"spec": {"replicas": %d, "template": {"spec": {"nodeSelector": {%q: %q}}}}}`, replicas, corev1.LabelHostname, node)
	_, err := g.Command("kubectl", "-n", lab.AgentNamespace, "patch", "deployment", "petiole-controller", "-p", patch)
	return err
}

// waitPetiole returns Petiole's pods on the guest, once each is ready in a container that started after a time.
func (g *guest) waitPetiole(since time.Time) (pods []corev1.Pod) {
	g.t.Helper()
	g.Eventually("Petiole's pods on the guest", func() error {
		list, err := g.Kube.CoreV1().Pods(lab.AgentNamespace).List(g.Context(), metav1.ListOptions{FieldSelector: "spec.nodeName=" + guestNode})
		if err != nil {
			return err
		}
		if pods = list.Items; len(pods) != ownPods {
			return fmt.Errorf("there are %d", len(pods))
		}
		for _, pod := range pods {
			if !runsSince(&pod, since) || !pod.Status.ContainerStatuses[0].Ready {
				return fmt.Errorf("%s is not ready: %v", pod.Name, pod.Status.ContainerStatuses)
			}
		}
		return nil
	})
	return pods
}

// run runs a subtest in a namespace of its own, which has no pods left when the next one starts.
func (g *guest) run(name string, test func(*guest)) {
	g.t.Run(name, func(t *testing.T) {
		own := &guest{Scenario: g.In(t).InNewNamespace(), t: t, monitor: g.monitor}
		own.Cleanup(func() error {
			if t.Failed() {
				own.describe()
			}
			_, err := own.Kubectl("delete", "pods", "--all", "--timeout", lab.Patience.String())
			return err
		})
		test(own)
	})
}

func (g *guest) describe() {
	logs, err := g.Command("guest", "run", "journalctl -n 20 -u kubelet -u petiole-early | cut -c -300; tail -n 20 /var/log/pods/"+lab.AgentNamespace+"_*/*/*.log")
	g.t.Logf("--- the guest\n%s\n%v", logs, err)
}

// sh runs a script as the guest's root.
func (g *guest) sh(script string) string {
	g.t.Helper()
	return g.Run("guest", "run", script)
}

// exec runs a script in a pod, where it must succeed.
func (g *guest) exec(pod, script string) string {
	g.t.Helper()
	output, err := g.Exec(pod, script)
	g.Must(err)
	return output
}

func runsSince(pod *corev1.Pod, since time.Time) bool {
	return lab.Running(pod) && pod.Status.ContainerStatuses[0].State.Running.StartedAt.After(since)
}

func containerID(pod *corev1.Pod) string {
	return strings.TrimPrefix(pod.Status.ContainerStatuses[0].ContainerID, "containerd://")
}

// scope is the systemd unit of a pod's container.
func scope(pod *corev1.Pod) string { return "cri-containerd-" + containerID(pod) + ".scope" }

// cgroup is the directory of that unit.
func (g *guest) cgroup(pod *corev1.Pod) string {
	g.t.Helper()
	path := g.sh("systemctl show --value -p ControlGroup " + scope(pod))
	if path == "" {
		g.t.Fatalf("systemd does not run %s", scope(pod))
	}
	return "/sys/fs/cgroup" + path
}
