//go:build e2e

package lab

import (
	"os"
	"path/filepath"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// HasCDI reports whether the lab's runtime has CDI. Each test of what differs asserts both ways.
func (s *Scenario) HasCDI() bool {
	s.t.Helper()
	node, err := s.Kube.CoreV1().Nodes().Get(s.Context(), s.Node, metav1.GetOptions{})
	s.Must(err)
	return !strings.HasPrefix(node.Status.NodeInfo.ContainerRuntimeVersion, "containerd://1.")
}

// AsUser runs a pod as a user and group that no host knows, with these further groups.
func AsUser(groups ...int64) func(*corev1.PodSpec) {
	return func(spec *corev1.PodSpec) {
		spec.SecurityContext = &corev1.PodSecurityContext{RunAsUser: new(int64(1234)), RunAsGroup: new(int64(1234)), SupplementalGroups: groups}
	}
}

// AsAnyUser is AsUser with CDI. Without it the pod stays root, who alone can count on opening a node.
func (s *Scenario) AsAnyUser() func(*corev1.PodSpec) {
	s.t.Helper()
	if s.HasCDI() {
		return AsUser()
	}
	return func(*corev1.PodSpec) {}
}

// TurnOffCDI has the node's containerd do without CDI until the test ends.
func (s *Scenario) TurnOffCDI() {
	s.t.Helper()
	s.need(ownNode)
	if !s.HasCDI() {
		return
	}
	path := filepath.Join(s.Dir, s.Node, "containerd.toml")
	config, err := os.ReadFile(path)
	s.Must(err)
	restartWith := func(config []byte) error {
		if err := os.WriteFile(path, config, 0o600); err != nil {
			return err
		}
		for _, command := range []string{"stop", "start"} {
			if _, err := s.Command(command, s.Node, "containerd"); err != nil {
				return err
			}
		}
		return poll(func() error { _, err := s.Command("exec", s.Node, "ctr", "version"); return err })
	}
	s.Cleanup(func() error { return restartWith(config) })
	s.Must(restartWith([]byte(string(config) + "  enable_cdi = false\n")))
}

// Restart ends a pod's container, and returns a function that waits for the next one.
func (s *Scenario) Restart(pod string) (waitRestarted func()) {
	s.t.Helper()
	before := Restarts(s.WaitRunning(pod))
	s.Await(pod, "echo up", "up") // The kubelet may not have found a restarted runtime yet.
	_, _ = s.Exec(pod, "kill 1")  // The command may die with its container.
	return func() {
		s.t.Helper()
		s.WaitPod(pod, "to restart", func(p *corev1.Pod) bool { return Restarts(p) > before && Running(p) })
	}
}

// Expect fails the test unless a shell script in a pod prints want.
func (s *Scenario) Expect(pod, script, want string) {
	s.t.Helper()
	if got, err := s.Exec(pod, script); err != nil || got != want {
		s.t.Errorf("in pod %s, %q gave %q, %v; want %q", pod, script, got, err, want)
	}
}
