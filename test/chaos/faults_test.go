//go:build e2e

package chaos

import (
	"math/rand/v2"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/test/lab"
)

// pastPing is long enough for the agent to give its connection up.
const pastPing = 20 * time.Second

type fault struct {
	name string
	// weight is low for the faults that take long.
	weight int
	// inject returns when the fault has ended. It calls change once, when the agent is least able to see it.
	inject func(s *lab.Scenario, length time.Duration, change func())
}

func faults(b *brokers) []fault {
	return []fault{
		{"node cut off", 10, lasting(cut)},
		{"node cut off for 20 s", 1, func(s *lab.Scenario, _ time.Duration, change func()) { lasting(cut)(s, pastPing, change) }},
		{"connections refused", 10, lasting((*lab.Scenario).Refuse)},
		{"RBAC withdrawn", 6, lasting(withdrawRights)},
		{"agent frozen", 8, lasting(freeze)},
		{"agent killed", 8, killing(kill)},
		{"agent killed while cut off", 4, killing(func(s *lab.Scenario) {
			defer cut(s)()
			kill(s)
			time.Sleep(3 * time.Second)
		})},
		{"state file torn", 4, killing(func(s *lab.Scenario) {
			s.TearStateFile()
			kill(s)
		})},
		{"kubelet killed", 8, func(s *lab.Scenario, _ time.Duration, change func()) {
			defer s.Disturb("kill", "start", s.Node, "kubelet")()
			change()
		}},
		{"node rebooted", 3, func(s *lab.Scenario, _ time.Duration, change func()) {
			s.ExpectRestart()
			if s.Node == lab.Node1 {
				b.controller.ExpectRestart()
			}
			defer s.Disturb("poweroff", "poweron", s.Node)()
			change()
		}},
		{"Instances deleted", 6, func(s *lab.Scenario, _ time.Duration, change func()) {
			change()
			instances, err := list[api.Instance](s, "instances", s.Namespace)
			s.Must(err)
			for _, instance := range instances {
				if instance.Spec.ConfigurationName != s.Namespace+"-"+untouched {
					// The agent may have deleted it first.
					_ = s.Dynamic.Resource(lab.Resource("instances")).Namespace(s.Namespace).Delete(s.Context(), instance.Name, metav1.DeleteOptions{})
				}
			}
		}},
		{"API server frozen", 5, controlPlane("pause", "resume", "apiserver")},
		{"etcd frozen", 4, controlPlane("pause", "resume", "etcd")},
		{"etcd killed", 2, controlPlane("kill", "start", "etcd")},
		{"API server killed, compacted", 2, func(s *lab.Scenario, _ time.Duration, change func()) {
			defer s.Refuse()()
			change()
			defer s.Disturb("kill", "start", "cp", "apiserver")()
			s.Compact()
		}},
		{"controller killed", 4, b.killController},
	}
}

func pickFault(random *rand.Rand, b *brokers) fault {
	var weighted []fault
	for _, f := range faults(b) {
		for range f.weight {
			weighted = append(weighted, f)
		}
	}
	return weighted[random.IntN(len(weighted))]
}

func lasting(begin func(*lab.Scenario) (end func())) func(*lab.Scenario, time.Duration, func()) {
	return func(s *lab.Scenario, length time.Duration, change func()) {
		defer begin(s)()
		change()
		time.Sleep(length)
	}
}

// controlPlane changes just before its fault, since nothing can be written during it.
func controlPlane(command, opposite, program string) func(*lab.Scenario, time.Duration, func()) {
	return func(s *lab.Scenario, length time.Duration, change func()) {
		thaw := freeze(s)
		change()
		defer s.Disturb(command, opposite, "cp", program)()
		thaw()
		time.Sleep(length)
	}
}

// killing replaces a pod that has restarted before, or the kubelet's back-off would grow to minutes.
func killing(end func(*lab.Scenario)) func(*lab.Scenario, time.Duration, func()) {
	return func(s *lab.Scenario, _ time.Duration, change func()) {
		if lab.Restarts(s.AgentPod()) > 0 {
			s.ReplaceAgent()
		}
		s.ExpectRestart()
		s.Must(s.SendAgent("SIGSTOP"))
		change()
		end(s)
	}
}

func kill(s *lab.Scenario) { s.Must(s.SendAgent("SIGKILL")) }

func cut(s *lab.Scenario) func() { return s.Disturb("cut", "heal", s.Node) }

func freeze(s *lab.Scenario) func() {
	s.Must(s.SendAgent("SIGSTOP"))
	return s.Undo(func() error { return s.SendAgent("SIGCONT") })
}

func withdrawRights(s *lab.Scenario) func() {
	bindings := s.Kube.RbacV1().ClusterRoleBindings()
	binding, err := bindings.Get(s.Context(), lab.AgentName, metav1.GetOptions{})
	s.Must(err)
	s.Must(bindings.Delete(s.Context(), binding.Name, metav1.DeleteOptions{}))
	return s.Undo(func() error {
		binding.ResourceVersion, binding.UID = "", ""
		_, err := bindings.Create(s.Context(), binding, metav1.CreateOptions{})
		return err
	})
}
