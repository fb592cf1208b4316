//go:build e2e

package controller

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/test/lab"
)

// finalize sets a finalizer by server-side apply, as Akri does.
func finalize(s *lab.Scenario, kind, name, finalizer, manager string) {
	patch := fmt.Appendf(nil, `{"apiVersion":%q,"kind":%q,"metadata":{"name":%q,"finalizers":[%q]}}`, api.APIVersion, kind, name, finalizer)
	_, err := s.Dynamic.Resource(lab.Resource(strings.ToLower(kind)+"s")).Namespace(s.Namespace).
		Patch(s.Context(), name, types.ApplyPatchType, patch, metav1.PatchOptions{FieldManager: manager})
	s.Must(err)
}

func leftovers(t *testing.T) {
	s := cluster.Parallel(t)
	s.Configure(s.Namespace, 1, lab.Echo("only"))
	device := s.Instances().WaitCount(1)[0]
	finalize(s, api.KindConfiguration, s.Namespace, "keep", "somebody-else")
	defer s.Configurations().Patch(s.Namespace, `{"metadata":{"finalizers":null}}`)
	finalize(s, api.KindConfiguration, s.Namespace, s.Node, s.Node+"-fin")
	finalize(s, api.KindInstance, device.Name, s.Node, s.Node+"-fin")
	s.Configurations().Wait(s.Namespace, "to lose only Akri's finalizer", func(c *api.Configuration) bool { return slices.Equal(c.Finalizers, []string{"keep"}) })
	s.Instances().Wait(device.Name, "to lose Akri's finalizer", func(i *api.Instance) bool { return len(i.Finalizers) == 0 })

	for name, nodes := range map[string][]string{"emptied": nil, "of-a-deleted-node": {"deleted"}} {
		s.Instances().Create(&api.Instance{
			ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: api.InstanceSpec{ConfigurationName: s.Namespace, Capacity: 1, Shared: true, Nodes: nodes},
		})
	}
	if left := s.Instances().WaitCount(1)[0]; left.UID != device.UID {
		t.Errorf("Instance %s is left, not %s", left.Name, device.Name)
	}
}

func (r rig) stoppedAgent(t *testing.T) {
	s := cluster.Owning(t, lab.Node3)
	doomed := s.InNewNamespace()
	s.Configure(s.Namespace, 1, lab.Echo("only"))
	doomed.Configure(doomed.Namespace, 1, lab.Echo("only"), lab.WithBrokers(), lab.WithServices)
	waitWorking(s, s.Namespace)
	waitCounts(doomed, 1)

	s.StopAgent()
	waitReady(s, s.Namespace, metav1.ConditionUnknown, "AgentsAbsent", s.Node)
	r.controller.WaitMetrics(s, `petiole_agent_stale{node="node3"} 1`, `petiole_agent_stale{node="node1"} 0`)

	// Without an AgentStatus the node may still run Akri, so only the deletion takes these off.
	s.AgentStatuses().Delete(s.Node)
	finalize(doomed, api.KindConfiguration, doomed.Namespace, s.Node, s.Node+"-fin")
	finalize(doomed, api.KindInstance, doomed.Instances().WaitCount(1)[0].Name, s.Node, s.Node+"-fin")
	doomed.Configurations().Delete(doomed.Namespace)
	doomed.Configurations().WaitCount(0)
	waitCounts(doomed, 0)

	last := *s
	last.Namespace += "-last"
	namespaces := s.Kube.CoreV1().Namespaces()
	_, err := namespaces.Create(s.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: last.Namespace}}, metav1.CreateOptions{})
	s.Must(err)
	last.Configure("blocked", 1, lab.Echo("only"))
	finalize(&last, api.KindConfiguration, "blocked", s.Node, s.Node+"-fin")
	s.Must(namespaces.Delete(s.Context(), last.Namespace, metav1.DeleteOptions{}))
	waitGone(s, "the namespace", func() (*corev1.Namespace, error) {
		return namespaces.Get(s.Context(), last.Namespace, metav1.GetOptions{})
	})

	deadNames(t, s)
	waitWorking(s, s.Namespace)
}

// deadNames starts the stopped agent on a Node that lists dead resources.
func deadNames(t *testing.T, s *lab.Scenario) {
	dead, foreign := "akri.sh/"+s.Namespace+"-dead", []string{"example.com/" + s.Namespace, "squat.ai/" + s.Namespace}
	plant := func(name, count string) error {
		patch := fmt.Appendf(nil, `{"status":{"capacity":{%q:%s},"allocatable":{%[1]q:%[2]s}}}`, name, count)
		_, err := s.Kube.CoreV1().Nodes().Patch(s.Context(), s.Node, types.MergePatchType, patch, metav1.PatchOptions{}, "status")
		return err
	}
	for _, name := range append(foreign, dead) {
		s.Must(plant(name, `"0"`))
		s.Cleanup(func() error { return plant(name, "null") })
	}
	s.StartAgent()
	var node *corev1.Node
	s.Eventually(dead+" to leave the Node", func() (err error) {
		node, err = s.Kube.CoreV1().Nodes().Get(s.Context(), s.Node, metav1.GetOptions{})
		if err != nil {
			return err
		}
		if _, there := node.Status.Capacity[corev1.ResourceName(dead)]; there {
			return fmt.Errorf("it has %v", node.Status.Capacity)
		}
		return nil
	})
	for _, name := range append(foreign, "akri.sh/"+s.Namespace) {
		if _, there := node.Status.Capacity[corev1.ResourceName(name)]; !there {
			t.Errorf("%s was removed too", name)
		}
	}
}
