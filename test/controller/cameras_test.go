//go:build e2e

package controller

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/test/lab"
)

// startCamera runs a camera on a host of its own, and returns a handler that finds no other.
func (r rig) startCamera(s *lab.Scenario, address, port int) api.DiscoveryHandler {
	uuid := fmt.Sprintf("00000000-0000-4000-8000-%012d", address)
	s.StartOn(fmt.Sprint("camera", address), address, "camera", fmt.Sprintf("%s -uuid %s -port %d", r.camera, uuid, port))
	return api.DiscoveryHandler{Name: "onvif", DiscoveryDetails: "uuids: {action: Include, items: [" + uuid + "]}"}
}

func waitCamera(s *lab.Scenario, broker *corev1.Pod, what string, check func(*api.Instance) bool) {
	s.Instances().Wait(broker.Labels["akri.sh/instance"], what, check)
}

func heldOn(nodes ...string) func(*api.Instance) bool {
	return func(i *api.Instance) bool {
		var users []string
		for _, usage := range i.Spec.DeviceUsage {
			users = append(users, api.UsageNode(usage))
		}
		slices.Sort(users)
		return slices.Equal(users, nodes)
	}
}

func seenByAll(count int) func(*api.Instance) bool {
	return func(i *api.Instance) bool { return len(i.Spec.Nodes) == count }
}

func onLoss(policy api.NodeLossPolicy) change {
	return func(spec *api.ConfigurationSpec) { spec.NodeLoss = api.NodeLoss{Policy: policy, GraceSeconds: 2} }
}

func (r rig) newAddress(t *testing.T) {
	s := cluster.Parallel(t)
	s.Configure(s.Namespace, 1, r.startCamera(s, 121, 8080), lab.WithBrokers())
	old := waitBrokers(s, s.Namespace, 1)[0]
	if want := "node1-" + old.Labels["akri.sh/instance"] + "-pod"; old.Name != want {
		t.Errorf("the broker is called %s, want %s", old.Name, want)
	}
	s.Run("kill", "camera121", "camera")
	r.startCamera(s, 121, 8081)
	pod := waitBrokers(s, s.Namespace, 1, otherThan(old))[0]
	if url := s.Env(pod.Name)["ONVIF_DEVICE_SERVICE_URL"]; pod.Name != old.Name || !strings.Contains(url, ":8081/") {
		t.Errorf("pod %s follows %s, with the address %q", pod.Name, old.Name, url)
	}
}

func (r rig) poweredOffNode(t *testing.T) {
	s := cluster.Disruptive(t)
	camera := r.startCamera(s, 120, 8080)
	release, hold, patient, limited := s.Namespace+"-release", s.Namespace+"-hold", s.Namespace+"-patient", s.Namespace+"-limited"
	// Only node2 sees these at first, so that their brokers start there.
	first := among(s, lab.Node2)
	s.Configure(release, 1, camera, lab.WithBrokers(), first, onLoss(api.Release))
	s.Configure(hold, 1, camera, lab.WithBrokers(), first, onLoss(api.Hold))
	s.Configure(patient, 1, camera, lab.WithBrokers(), first)
	s.Configure(limited, 2, camera, lab.WithBrokers(), among(s.InNewNamespace(), lab.Node1, lab.Node2, lab.Node3))
	brokers := map[string]*corev1.Pod{}
	for _, name := range []string{release, hold, patient} {
		brokers[name] = waitBrokers(s, name, 1, on(lab.Node2))[0]
	}
	among(s, lab.Node1)
	for _, broker := range brokers {
		waitCamera(s, broker, "to be seen by both", seenByAll(2))
	}
	waitCamera(s, waitBrokers(s, limited, 2)[0], "to be seen by all", seenByAll(3))
	waitWorking(s, limited)
	waitBrokers(s, limited, 2)
	s.Configurations().Patch(limited, `{"spec":{"capacity":3,"brokerSpec":{"maxPerDevice":1}}}`)
	waitBrokers(s, limited, 1)

	s.ExpectRestart()
	powerOn := s.Disturb("poweroff", "poweron", s.Node)
	timed(t, "from the power cut to NotReady", func() { waitReady(s, hold, metav1.ConditionUnknown, "AgentsAbsent", "node2", "not ready") })
	timed(t, "from NotReady to a broker on node1, with 2 s of grace", func() { waitHandedOver(s, brokers[release]) })
	s.WaitEvent(corev1.EventTypeWarning, release, "node2", "free again")
	r.controller.WaitMetrics(s, `petiole_agent_stale{node="node2"} 1`)
	for _, name := range []string{hold, patient} {
		if pods, err := s.Brokers(name, 1); err != nil || pods[0].UID != brokers[name].UID {
			t.Errorf("the broker of %s should have stayed: %v", name, err)
		}
		waitCamera(s, brokers[name], "to keep its slot", heldOn(lab.Node2))
	}

	s.Must(s.Kube.CoreV1().Nodes().Delete(s.Context(), s.Node, metav1.DeleteOptions{}))
	timed(t, "from the Node's deletion to the held broker on node1", func() { waitHandedOver(s, brokers[hold]) })

	powerOn()
	s.WaitAgent()
	among(s, lab.Node2) // The new Node lacks the label.
	waitCamera(s, brokers[release], "to be seen by both, and held on node1", func(i *api.Instance) bool { return seenByAll(2)(i) && heldOn(lab.Node1)(i) })
	waitBrokers(s, release, 1, on(lab.Node1))
	waitWorking(s, release)
}

// waitHandedOver does not count pods, since a lost node's stays Terminating.
func waitHandedOver(s *lab.Scenario, lost *corev1.Pod) {
	s.WaitRunning(strings.Replace(lost.Name, lab.Node2, lab.Node1, 1))
	waitCamera(s, lost, "to be held on node1", heldOn(lab.Node1))
}

func (r rig) cutOffNode(t *testing.T) {
	if !lab.Full() {
		t.Skip("it waits a minute for a second node to be lost: run make e2e-full")
	}
	s := cluster.Disruptive(t)
	camera := r.startCamera(s, 120, 8080)
	hold := s.Namespace + "-hold"
	s.Configure(s.Namespace, 1, camera, among(s, lab.Node1, lab.Node2), onLoss(api.Release))
	s.Configure(hold, 1, camera, lab.WithBrokers(), onLoss(api.Hold))
	slot := lab.Requests{"akri.sh/" + s.Namespace: 1}
	s.RunPod("first", slot)
	broker := waitBrokers(s, hold, 1)[0]

	heal := s.Disturb("cut", "heal", s.Node)
	s.WaitEvent(corev1.EventTypeWarning, s.Namespace, "node2", "free again")
	s.On(lab.Node1).RunPod("second", slot)
	heal()
	s.WaitEvent(corev1.EventTypeWarning, s.Namespace, "given away", "node2")
	waitWorking(s, hold)
	s.Undisturbed(broker)
}
