//go:build e2e

package chaos

import (
	"fmt"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/test/lab"
)

// fault is something that breaks or disappears.
type fault struct {
	entry
	// weight is low for the faults that take long, and 0 for one that is not possible now.
	weight int
	// begin returns what undoes the fault, or nil if it found nothing to break.
	begin func() (end func())
	// atLeast is how long it must last.
	atLeast time.Duration
	// controlPlane faults begin last and end first, since many others need the API server.
	controlPlane bool
}

func newFault(name string, weight int, effects effect, begin func() (end func())) *fault {
	return &fault{entry: entry{name: name, effects: effects}, weight: weight, begin: begin}
}

func on(node string, faults ...*fault) []*fault {
	for _, f := range faults {
		f.node = node
	}
	return faults
}

func (f *fault) of(kinds ...*kind) *fault {
	f.kinds = kinds
	return f
}

// over is the end of a fault that the cluster must undo by itself.
func over() {}

func (r *run) networkFaults(node string) []*fault {
	s := r.w.s.On(node)
	return on(node,
		newFault("node cut off", 6, offline, r.lab("cut", "heal", node)),
		newFault("connections refused", 1, offline, s.Refuse),
	)
}

func (r *run) agentFaults(node string) []*fault {
	s, agent := r.w.s.On(node), program{"agent", node}
	return on(node,
		newFault("agent frozen", 5, agentFrozen, r.freeze(agent)),
		newFault("agent killed", r.unlessRestarted(agent, 7), agentDead, r.kill(agent)),
		newFault("agent killed, state file torn", r.unlessRestarted(agent, 4), agentDead|stateLost, func() func() {
			if s.SendAgent("SIGSTOP") != nil {
				return nil
			}
			s.TearStateFile()
			return r.kill(agent)()
		}),
		newFault("agent's pod deleted", 3, agentReplaced, r.deletePod(agent)),
		newFault("kubelet killed", 3, kubeletRestarted, func() func() {
			r.forgetRestarts(node)
			return r.lab("kill", "start", node, "kubelet")()
		}),
		newFault("containerd killed", 1, runtimeKilled, func() func() {
			// It is back at once, since other faults are sent through it.
			r.lab("kill", "start", node, "containerd")()()
			s.Eventually("containerd", func() error { _, err := s.Command("exec", node, "ctr", "version"); return err })
			return over
		}),
	)
}

// sideFaults strike the programs beside the agent.
func (r *run) sideFaults(node string, spareReplug bool) []*fault {
	n, replug := r.w.neighbours[node], program{"replug", node}
	faults := on(node, newFault("other plugin stopped", 2, otherPluginDown, func() func() {
		n.stop()
		return func() { n.stop = r.w.s.On(node).Serve(n.plugin) }
	}))
	if spareReplug {
		return faults
	}
	return append(faults, on(node,
		newFault("petiole-replug frozen", 2, replugDown, r.freeze(replug)),
		newFault("petiole-replug killed", r.unlessRestarted(replug, 4), replugDown, r.kill(replug)),
		newFault("petiole-replug's pod deleted", 1, replugDown, r.deletePod(replug)),
	)...)
}

func (r *run) controllerFaults() []*fault {
	controller := program{name: "controller"}
	return []*fault{
		newFault("controller frozen", 3, 0, r.freeze(controller)),
		newFault("controller killed", r.unlessRestarted(controller, 2), controllerAway, r.kill(controller)),
		newFault("controller's pod deleted", 2, controllerAway, r.deletePod(controller)),
	}
}

func unplug(d *stick) *fault {
	return newFault("stick re-plugged", 1, deviceAway, func() func() {
		d.Unplug()
		return d.plug
	}).of(d.kind)
}

// swap brings each stick back under the number that the other had.
func swap(a, b *stick) *fault {
	return newFault("two sticks swapped", 1, deviceAway, func() func() {
		a.Unplug()
		b.Unplug()
		a.loops, b.loops = b.loops, a.loops
		return func() {
			a.Plug(a.loops[0])
			b.Plug(b.loops[0])
		}
	}).of(a.kind, b.kind)
}

func (r *run) cameraFaults(c *camera) []*fault {
	return []*fault{
		newFault("camera shut down", 2, deviceAway|instanceLost, r.lab("stop", "start", c.host, "camera")).of(c.kind),
		newFault("camera killed", 2, 0, r.lab("kill", "start", c.host, "camera")).of(c.kind),
		newFault("camera lost its address", 2, 0, func() func() {
			r.w.s.Run("exec", c.host, "ip", "addr", "flush", "dev", "eth0")
			c.addresses[0], c.addresses[1] = c.addresses[1], c.addresses[0]
			return r.w.s.Undo(func() error {
				_, err := r.w.s.Command("exec", c.host, "sh", "-c", fmt.Sprintf("ip addr add 10.77.0.%d/24 dev eth0 && ip route add default via 10.77.0.1", c.addresses[0]))
				return err
			})
		}).of(c.kind),
	}
}

// objectFaults strike what the API server has of a kind.
func (r *run) objectFaults(k *kind) []*fault {
	w := r.w
	faults := []*fault{
		newFault("Instances deleted", 3, instanceLost, func() (end func()) {
			instances, err := w.s.Instances().List()
			w.s.Must(err)
			client := w.s.Dynamic.Resource(lab.Resource("instances")).Namespace(w.s.Namespace)
			for _, instance := range instances {
				// The agent may have deleted it first.
				if instance.Spec.ConfigurationName == w.name(k.name) && client.Delete(w.s.Context(), instance.Name, metav1.DeleteOptions{}) == nil {
					end = over
				}
			}
			return end
		}).of(k),
		newFault("Configuration deleted", 2, withdrawn|instanceLost, func() func() {
			w.s.Configurations().Delete(w.name(k.name))
			return func() { w.create(k) }
		}).of(k),
	}
	if k.dra {
		faults = append(faults, newFault("ResourceSlices deleted", 3, 0, func() func() {
			w.s.Must(w.s.Kube.ResourceV1().ResourceSlices().DeleteCollection(w.s.Context(), metav1.DeleteOptions{}, metav1.ListOptions{}))
			return over
		}))
	}
	if k.switching {
		faults = append(faults, r.switchBackEnd(k))
	}
	return faults
}

// switchBackEnd is an edit, and not counted. It is in the journal because it withdraws a resource.
func (r *run) switchBackEnd(k *kind) *fault {
	return newFault(switched, 15, withdrawn, func() func() {
		next := api.AllocationDRA
		if r.w.usesDRA(k) {
			next = api.AllocationDevicePlugin
		}
		r.w.s.Configurations().Patch(r.w.name(k.name), fmt.Sprintf(`{"spec":{"allocation":%q}}`, next))
		return over
	}).of(k)
}

const switched = "back end switched"

func (r *run) controlPlaneFaults() []*fault {
	faults := []*fault{
		newFault("RBAC withdrawn", 6, offline, r.withdrawRights),
		newFault("API server frozen", 6, offline, r.lab("pause", "resume", "cp", "apiserver")),
		newFault("etcd frozen", 6, offline, r.lab("pause", "resume", "cp", "etcd")),
		newFault("etcd killed", 1, offline, r.lab("kill", "start", "cp", "etcd")),
	}
	for _, f := range faults {
		f.controlPlane = true
	}
	return faults
}

func (r *run) withdrawRights() func() {
	s := r.w.s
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

// The slow faults come at set points of a long run.

func (r *run) longCut(node string) *fault {
	f := newFault("node cut off for 20 s", 1, offline, r.lab("cut", "heal", node))
	f.node, f.atLeast = node, 20*time.Second // The agent gives its connection up.
	return f
}

func (r *run) reboot(node string) *fault {
	f := newFault("node rebooted", 1, rebooted|kubeletRestarted|agentDead|replugDown, func() func() {
		for _, p := range []program{{"agent", node}, {"replug", node}, {name: "controller"}} {
			r.restarted[p] = true
		}
		return r.lab("poweroff", "poweron", node)()
	})
	f.node = node
	return f
}

func (r *run) killAPIServer() *fault {
	f := newFault("API server killed, history compacted", 1, offline, func() func() {
		start := r.lab("kill", "start", "cp", "apiserver")()
		r.w.s.Compact()
		return start
	})
	f.controlPlane = true
	return f
}

func (r *run) restore(snapshot string) *fault {
	f := newFault("etcd restored", 1, restored|offline|kubeletRestarted|withdrawn|instanceLost, func() func() {
		startControllers, restartKubelets := r.w.s.RestoreEtcd(snapshot)
		return func() {
			startControllers()
			restartKubelets()
		}
	})
	f.controlPlane = true
	return f
}

// lab begins a fault with a command of hack/lab, and ends it with its opposite.
func (r *run) lab(command, opposite string, args ...string) func() (end func()) {
	return func() func() {
		r.w.s.Run(append([]string{command}, args...)...)
		return r.w.s.Undo(func() error {
			_, err := r.w.s.Command(append([]string{opposite}, args...)...)
			return err
		})
	}
}
