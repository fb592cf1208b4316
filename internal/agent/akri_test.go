package agent

import (
	"maps"
	"net/http"
	"slices"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/petiole/petiole/internal/testkit/apitest"
	"github.com/petiole/petiole/pkg/api"
)

// putAkris stores an Instance of echo as Akri writes it: with no label and no status.
func (r *rig) putAkris(digest string, capacity int, usage map[string]string, nodes ...string) {
	apitest.Put(r.api, apitest.Instances, &api.Instance{
		TypeMeta:   metav1.TypeMeta{APIVersion: api.APIVersion, Kind: api.KindInstance},
		ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "echo-" + digest, Finalizers: nodes},
		Spec: api.InstanceSpec{
			ConfigurationName: "echo", CDIName: "akri.sh/echo=" + digest, Capacity: capacity,
			Shared: len(nodes) > 1, Nodes: nodes, DeviceUsage: usage,
		},
	})
}

func (r *rig) runFromAkri(pod, resource, id string) {
	r.putPod(pod, resource)
	r.kubelet.Hold(inDefault(pod), resource, id)
}

func (r *rig) waitHealthyIDs(resource string, ids ...string) {
	r.Helper()
	r.eventually(resource+" to list the right IDs", func() bool { return slices.Equal(r.kubelet.Healthy(resource), ids) })
}

func TestAkrisClaimsAreKeptAndItsStaleOnesFreed(t *testing.T) {
	r := newRig(t)
	r.configure("echo", 3, "")
	r.putAkris("fbcb99", 3, map[string]string{"echo-fbcb99-0": testNode, "echo-fbcb99-1": testNode, "echo-fbcb99-2": "C:echo-0:node-a"}, testNode)
	uid := r.instance().UID
	r.runFromAkri("virtual", pooled, "echo-0")
	r.runFromAkri("direct", own, "echo-fbcb99-1")
	p := r.start()

	want := map[string]string{"echo-fbcb99-1": testNode, "echo-fbcb99-2": "C:echo-0:node-a"}
	r.waitInstance("to keep the live claims in their slots", func(i *api.Instance) bool {
		return i.UID == uid && maps.Equal(i.Spec.DeviceUsage, want) && len(i.Status.Holders) == 2 && i.Status.Holders[1].Pod == "default/virtual"
	})
	r.waitHealthyIDs(pooled, "echo-0", "echo-fbcb99-0")
	for _, list := range r.kubelet.Lists(pooled) {
		healthy := 0
		for _, device := range list.Devices {
			healthy += oneIf(device.Healthy)
		}
		if healthy > 2 {
			t.Errorf("a held slot was offered: %v", list.Devices)
		}
	}

	p.stop()
	r.must(r.kubelet.Restart())
	r.start()
	r.waitHealthyIDs(pooled, "echo-0", "echo-fbcb99-0")
	r.endPod("virtual")
	r.waitHealthyIDs(pooled, "echo-fbcb99-0", "echo-fbcb99-1")
}

func TestAPodKeepsAkrisIDWhileItsDeviceIsAway(t *testing.T) {
	r := newRig(t)
	r.bus.plug()
	r.configure("echo", 1, "")
	r.putAkris("fbcb99", 1, map[string]string{"echo-fbcb99-0": "C:echo-0:node-a"}, testNode)
	r.runFromAkri("virtual", pooled, "echo-0")
	r.start()
	r.waitHealthyIDs(pooled, "echo-0")
	r.waitInstance("to be absent", func(i *api.Instance) bool { return i.Status.Presence == api.Absent })

	r.bus.plug(stick("foo0", "/dev/ttyUSB0"))
	r.waitInstance("to be the same device", func(i *api.Instance) bool {
		return i.Status.Presence == api.Present && i.Status.Identity.Port == "foo0" && len(i.Status.Holders) == 1
	})
	r.waitHealthyIDs(pooled, "echo-0")
}

func TestASharedInstanceOfAkrisIsJoinedBesideItsOtherNodes(t *testing.T) {
	a, b := twoNodes(t, 3)
	usage := map[string]string{"echo-8120fe-1": "C:echo-0:node-b", "echo-8120fe-2": "C:echo-0:node-a"}
	a.putAkris("8120fe", 3, usage, "node-a", "node-b")
	apitest.Edit(a.api, apitest.Instances, inDefault("echo-8120fe"), func(i *api.Instance) {
		i.Spec.BrokerProperties = map[string]string{"URL": "as Akri has it"}
	})
	a.runFromAkri("first", pooled, "echo-0")
	b.runFromAkri("second", pooled, "echo-0")
	for holders, node := range []*rig{a, b} {
		node.start()
		node.waitHealthyIDs(pooled, "echo-0", "echo-8120fe-0")
		node.waitShared("to keep both claims", func(i api.Instance) bool {
			return maps.Equal(i.Spec.DeviceUsage, usage) && len(i.Status.Holders) == holders+1 && i.Labels[api.IdentityLabel] != "" &&
				slices.Equal(i.Spec.Nodes, []string{"node-a", "node-b"}) && i.Spec.BrokerProperties["URL"] == []string{"as Akri has it", "foo0"}[holders]
		})
	}
	b.endPod("second")
	a.waitHealthy(pooled, 3)
}

func TestAVirtualIDWithNoRecordStillCounts(t *testing.T) {
	r := newRig(t)
	r.configure("echo", 1, "")
	r.runFromAkri("virtual", pooled, "echo-0")
	r.start()
	r.waitEvent("ClaimGuessed", "default/virtual")
	r.waitHealthyIDs(pooled, "echo-0")
	r.waitHealthy(own, 0)
}

func TestAVirtualIDInTwoInstancesIsNotSettledInSilence(t *testing.T) {
	r := newRig(t)
	r.bus.plug(stick("foo0", "/dev/ttyUSB0"), stick("foo1", "/dev/ttyUSB1"))
	r.configure("echo", 1, "")
	for _, digest := range []string{"fbcb99", api.Digest("foo1", testNode, api.DigestBytes)} {
		r.putAkris(digest, 1, map[string]string{"echo-" + digest + "-0": "C:echo-0:node-a"}, testNode)
	}
	r.runFromAkri("virtual", pooled, "echo-0")
	r.start()
	r.waitEvent("ClaimGuessed", "Akri gave echo-0 to both")
}

func TestNothingIsOfferedUntilAkrisClaimsCanBeRead(t *testing.T) {
	r := newRig(t)
	r.serveEcho()
	lists := apitest.Match{Verb: "list", Resource: apitest.Instances}
	fix := r.api.Fail(lists, http.StatusForbidden)
	r.runFromAkri("virtual", pooled, "echo-0")
	r.must(r.kubelet.Restart()) // It has the agent ask the kubelet.
	r.waitEvent("SlotsNotFreed", "pods hold devices from Akri")
	r.waitHealthy(own, 0)
	fix()
	r.waitHealthyIDs(pooled, "echo-0")
}

func TestConfigurationsOutsideTheNamespacesAreIgnored(t *testing.T) {
	r := newRig(t)
	apitest.Put(r.api, apitest.Configurations, &api.Configuration{
		ObjectMeta: metav1.ObjectMeta{Namespace: "other", Name: "echo"},
		Spec:       api.ConfigurationSpec{DiscoveryHandler: api.DiscoveryHandler{Name: "bus"}},
	})
	r.start(func(o *Options) { o.Namespaces = []string{"default"} })
	r.configure("echo", 2, "")
	r.waitHealthy(pooled, 2)
	r.waitStatus("one Configuration", func(report api.AgentReport) bool {
		return len(report.Configurations) == 1 && report.Configurations[0].Namespace == "default"
	})
}
