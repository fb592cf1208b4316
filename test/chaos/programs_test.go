//go:build e2e

package chaos

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/petiole/petiole/test/lab"
)

// program is one of Petiole's containers. The controller's has no node, since it may be on any.
type program struct{ name, node string }

// send returns the ID of the container that got the signal, and its node. The ID is empty if none runs.
func (r *run) send(p program, signal string) (id string, s *lab.Scenario) {
	for _, node := range r.w.s.Nodes {
		if p.node == "" || p.node == node {
			if id, err := r.w.s.On(node).Send(p.name, signal); err == nil {
				return id, r.w.s.On(node)
			}
		}
	}
	return "", nil
}

func (r *run) freeze(p program) func() (end func()) {
	return func() func() {
		id, s := r.send(p, "SIGSTOP")
		if id == "" {
			return nil
		}
		return s.Undo(func() error {
			_ = s.SendTo(id, "SIGCONT") // A rollout may have ended it meanwhile.
			return nil
		})
	}
}

func (r *run) kill(p program) func() (end func()) {
	return func() func() {
		id, _ := r.send(p, "SIGKILL")
		if id == "" {
			return nil
		}
		r.journal.killed[id], r.restarted[p] = true, true
		return over
	}
}

func (r *run) deletePod(p program) func() (end func()) {
	return func() func() {
		selector := metav1.ListOptions{LabelSelector: programLabel + "=petiole-" + p.name}
		if p.node != "" {
			selector.FieldSelector = "spec.nodeName=" + p.node
		}
		r.w.s.Must(r.w.s.Kube.CoreV1().Pods(lab.AgentNamespace).DeleteCollection(r.w.s.Context(), metav1.DeleteOptions{}, selector))
		delete(r.restarted, p)
		return over
	}
}

// unlessRestarted keeps a program from being killed twice in one pod, or the kubelet's back-off would grow to minutes.
func (r *run) unlessRestarted(p program, weight int) int {
	if r.restarted[p] {
		return 0
	}
	return weight
}

// forgetRestarts follows a restart of the kubelet, which keeps its back-off in memory.
func (r *run) forgetRestarts(node string) {
	delete(r.restarted, program{"agent", node})
	delete(r.restarted, program{"replug", node})
}
