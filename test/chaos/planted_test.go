//go:build e2e

package chaos

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/petiole/petiole/test/lab"
)

// Each fault here is kept out of the journal, so its check must find it.
func TestEachCheckFindsAPlantedFault(t *testing.T) {
	s := cluster.Bare(t)
	s.Install()
	w, j := newWorld(t, s), &journal{}
	s = w.s
	crowded := w.addSticks(&kind{name: "crowded", node: lab.Node1, capacity: 1}, 1)
	misled := w.addSticks(&kind{name: "misled", node: lab.Node1, capacity: 1}, 1)
	opened := w.addSticks(&kind{name: "opened", node: lab.Node1, capacity: 1}, 1)
	other := w.addNeighbour(lab.Node1)
	s.Must(within(lostAfter, func() error { return errors.Join(w.running(j), w.converged()) }))
	for _, f := range judge(w, j).findings {
		t.Errorf("before any fault, %s: %s", f.check, f.text)
	}
	create := func(name string, k *kind, changes ...func(*corev1.Pod)) {
		pod := w.newPod(name, k, forever)
		for _, change := range changes {
			change(pod)
		}
		s.Must(w.createPod(s.Context(), pod))
	}

	// The agent is told of more slots than the device has.
	s.Configurations().Patch(w.name(crowded.name), `{"spec":{"capacity":2}}`)
	create("first", crowded)
	create("second", crowded)

	// A stick's link leads to another stick.
	stray := s.NewLoop()
	s.NewDisk("stray").Plug(stray)
	s.Must(errors.Join(os.Symlink(stray.Path(), w.sticks[1].Link()+".new"), os.Rename(w.sticks[1].Link()+".new", w.sticks[1].Link())))
	create("misled", misled)

	// A Configuration lacks its allowedNamespaces. The intruder outlasts the drain below, so its slot looks leaked too.
	opened.restricted = true
	create("intruder", opened, func(pod *corev1.Pod) { pod.Namespace = w.stranger.Namespace })

	// The other plugin loses its socket, and a pod has one of its devices without asking.
	s.Must(os.Remove(s.Path(lab.Node1, lab.PluginDir+"/"+s.OtherSocket())))
	for _, name := range []string{"twin1", "twin2"} {
		create(name, other, func(pod *corev1.Pod) {
			main := &pod.Spec.Containers[0]
			main.Resources.Limits, main.Env = nil, append(main.Env, corev1.EnvVar{Name: "ID", Value: other.devices[0]})
		})
	}

	// A pod goes round the scheduler, and asks for more than there is.
	create("greedy", misled, func(pod *corev1.Pod) {
		pod.Spec.NodeName = lab.Node1
		pod.Spec.Containers[0].Resources = lab.Container("", "", lab.Requests{w.resource(misled): 2}).Resources
	})

	// The agent on the other node misses an edit, and then dies.
	second := s.On(lab.Node2)
	s.Must(second.SendAgent("SIGSTOP"))
	w.editSpare(rand.New(rand.NewPCG(1, 0)))
	if err := within(time.Second, w.converged); err == nil || !strings.Contains(err.Error(), lab.Node2+" reports "+w.name("spare")) {
		t.Errorf("%s: the check gave %v", lostUpdate, err)
	}
	s.Must(second.SendAgent("SIGKILL"))

	for _, want := range []finding{
		{overCapacity, "crowded-0 has 1 slots"},
		{wrongDevice, "read stray"},
		{foreignNamespace, "intruder"},
		{harmedNeighbour, "lost its registration"},
		{harmedNeighbour, "node1-a has 1 slots"},
		{unexplainedRefusal, "greedy"},
		{crash, "exited with 137"},
	} {
		s.Eventually(fmt.Sprintf("the finding %q", want), func() error {
			findings := judge(w, j).findings
			if !slices.ContainsFunc(findings, func(f finding) bool { return f.check == want.check && strings.Contains(f.text, want.text) }) {
				return fmt.Errorf("there are %q", findings)
			}
			return nil
		})
	}
	if err := w.fill("fill-", 5*time.Second); err == nil || !strings.Contains(err.Error(), "opened has 1 slots, but only 0") {
		t.Errorf("%s: the check gave %v", leakedSlot, err)
	}
}
