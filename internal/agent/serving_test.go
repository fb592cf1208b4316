package agent

import (
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/petiole/petiole/internal/testkit/apitest"
	"github.com/petiole/petiole/internal/testkit/kubelettest"
	"github.com/petiole/petiole/pkg/api"
)

func TestDeviceGoesToAPodAndIsFreedAfterIt(t *testing.T) {
	r := newRig(t)
	p := r.serveEcho()
	admission := r.runPod("web", pooled)
	if saved, _ := os.ReadFile(r.stateFile()); !strings.Contains(string(saved), `"id":"echo-fbcb99-0"`) {
		t.Errorf("Allocate answered before the claim was saved: %s", saved)
	}
	if got := target(admission); got != "/dev/ttyUSB0" || admission.Devices[0].ContainerPath != got {
		t.Errorf("the pod gets %+v, which leads to %q", admission.Devices, got)
	}
	r.waitHealthy(own, 0)
	r.eventually("the Node's counts", func() bool {
		status := apitest.Get[corev1.Node](r.api, apitest.Nodes, api.Key{Name: testNode}).Status
		total, free := status.Capacity[own], status.Allocatable[own]
		return total.Value() == 1 && free.Value() == 0
	})
	r.waitInstance("to name the pod", func(i *api.Instance) bool {
		return len(i.Status.Holders) == 1 && i.Status.Holders[0].Pod == "default/web"
	})
	for _, line := range []string{
		`akri_instance_count{configuration="echo",is_shared="false"} 1`, `akri_discovery_response_time_count{configuration="echo"} 1`,
		`akri_discovery_response_result{discovery_handler_name="bus",result="Success"} 1`,
		`petiole_slots_held{configuration="echo",configuration_namespace="default"} 1`, "petiole_api_available 1",
	} {
		r.waitServed(p, "/metrics", line)
	}

	r.bus.plug()
	r.waitEvent("DeviceAbsent", "pod default/web")
	r.bus.plug(stick("foo0", "/dev/ttyUSB4"))
	r.eventually("the link to follow", func() bool { return target(admission) == "/dev/ttyUSB4" })

	r.endPod("web")
	r.waitHealthy(own, 1)
	r.waitInstance("to be free", func(i *api.Instance) bool { return len(i.Spec.DeviceUsage) == 0 })
}

func TestAnIDThatIsOfferedWhileItsHolderRunsIsNotGrantedAgain(t *testing.T) {
	r := newRig(t)
	r.serveEcho()
	held := r.runPod("first", pooled).IDs[0]
	r.bus.plug(stick("foo0", "/dev/ttyUSB0"), stick("foo1", "/dev/ttyUSB1"))
	r.waitHealthy(pooled, 2)
	free := r.kubelet.Available(pooled)[0]
	prefer := func(available, mustInclude []string, want ...string) {
		t.Helper()
		if got, err := r.kubelet.Prefer(pooled, available, mustInclude, 1); err != nil || !slices.Equal(got, want) {
			t.Errorf("of %v it prefers %v (%v), want %v", available, got, err, want)
		}
	}
	prefer([]string{held}, []string{held}, held) // As after an init container.
	prefer([]string{held, free}, nil, free)
	prefer([]string{held}, nil)
	if _, err := r.kubelet.Allocate(pooled, held); err == nil {
		t.Error("the ID was granted twice")
	}
	r.waitEvent("AllocationRefused", "which a pod still has")
	if ids := r.kubelet.Healthy(own); len(ids) > 0 {
		t.Errorf("the refusal freed the slot: %v are offered", ids)
	}

	r.kubelet.Release(inDefault("first")) // Its Pod stays, so the agent has no proof of its own.
	prefer([]string{held}, nil, held)
	_, err := r.kubelet.Allocate(pooled, held)
	r.must(err)
}

func TestAHeldIDIsALastResortWhileItsHolderCannotBeChecked(t *testing.T) {
	r := newRig(t)
	r.bus.plug(stick("foo0", "/dev/ttyUSB0"), stick("foo1", "/dev/ttyUSB1"))
	r.configure("echo", 1, "")
	r.start()
	r.waitHealthy(pooled, 2)
	held := r.runPod("first", pooled).IDs[0]
	free := r.kubelet.Available(pooled)[0]
	r.kubelet.SetPodResources(kubelettest.PodResourcesFailing)
	if got, err := r.kubelet.Prefer(pooled, []string{held, free}, nil, 1); err != nil || !slices.Equal(got, []string{free}) {
		t.Errorf("it prefers %v (%v), want %s", got, err, free)
	}
	_, err := r.kubelet.Allocate(pooled, held)
	r.must(err)
}

func TestInstanceIsKeptTrue(t *testing.T) {
	r := newRig(t)
	p := r.serveEcho()
	first := r.instance()
	r.api.Delete(apitest.Instances, first.Key())
	r.waitInstance("to be created again", func(i *api.Instance) bool { return i.UID != first.UID })
	apitest.Edit(r.api, apitest.Instances, first.Key(), func(i *api.Instance) {
		i.Labels, i.Spec.Capacity = map[string]string{"team": "blue"}, 9
	})
	r.waitInstance("to be fixed, with the user's label", func(i *api.Instance) bool { return i.Spec.Capacity == 1 && len(i.Labels) == 2 })

	p.stop()
	if left, _ := filepath.Glob(r.kubelet.PluginDir() + "/*.sock"); r.instance() == nil || len(left) != 1 {
		t.Fatalf("after shutdown the Instance is %v, and the kubelet's directory has %v", r.instance(), left)
	}
	r.bus.plug()
	r.must(os.Remove(r.stateFile()))
	r.start()
	r.eventually("the Instance to go", func() bool { return r.instance() == nil })
	r.eventually("the links to go", func() bool { left, _ := os.ReadDir(r.linkDir); return len(left) == 0 })
}

func TestAnotherNodesInstanceIsLeftAlone(t *testing.T) {
	r := newRig(t)
	theirs := apitest.Put(r.api, apitest.Instances, &api.Instance{
		ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "echo-fbcb99"}, Spec: api.InstanceSpec{Nodes: []string{"node-b"}},
	})
	r.configure("echo", 1, "")
	r.start()
	r.eventually("an Instance with a longer digest", func() bool { return len(apitest.List[api.Instance](r.api, apitest.Instances)) == 2 })
	if r.instance().ResourceVersion != theirs.ResourceVersion {
		t.Errorf("it was changed to %+v", r.instance())
	}
}

func TestBadConfigurationsHarmOnlyThemselves(t *testing.T) {
	r := newRig(t)
	r.api.PutJSON(apitest.Configurations, `{"metadata":{"namespace":"default","name":"garbled"},"spec":{"capacity":"many"}}`)
	r.configure("negative", -1, "")
	r.configure("validate", 1, "panic in Validate")
	r.configure("discover", 1, "panic in Discover")
	p := r.serveEcho()
	r.waitEvent("InvalidConfiguration", "cannot be read")
	r.waitEvent("InvalidConfiguration", "spec.capacity: is -1")
	r.waitEvent("PanicRecovered", "in configuration: panic: boom")
	r.waitEvent("PanicRecovered", "in discovery: panic: boom")
	r.waitServed(p, "/metrics", `petiole_panics_total{where="discovery"}`)
	r.waitStatus("four faults", func(report api.AgentReport) bool {
		failed := 0
		for _, c := range report.Configurations {
			failed += oneIf(c.Reason.Failed())
		}
		return failed == 4 && len(report.Configurations) == 5
	})
	r.bus.fix()
	r.waitHealthy("akri.sh/validate", 1)
	r.waitHealthy("akri.sh/discover", 1)
}

func TestRefusedWriteReachesKubectl(t *testing.T) {
	r := newRig(t)
	undo := r.api.Fail(apitest.Match{Verb: "create", Resource: apitest.Instances}, http.StatusForbidden)
	r.configure("echo", 1, "")
	r.start()
	r.waitHealthy(pooled, 1)
	r.waitEvent("InstanceNotWritten", "default/echo-fbcb99")
	r.waitCondition(api.ConditionAPISynced, "InstanceNotWritten")
	undo()
	r.waitInstance("to exist", func(*api.Instance) bool { return true })
	r.waitCondition(api.ConditionAPISynced, "OK")
}

func TestWrongKubeletFolderIsNamedInReadiness(t *testing.T) {
	r := newRig(t)
	p := r.start(func(o *Options) { o.PodResourcesDir = "/nowhere/pod-resources" })
	r.waitServed(p, "/readyz", "/nowhere/pod-resources")
	if ready, _ := p.get("/readyz"); ready != http.StatusServiceUnavailable {
		t.Errorf("/readyz gives %d", ready)
	}
	r.waitCondition(api.ConditionKubeletConnected, "PodResourcesUnreachable")
}

func TestAgentStatusIsWrittenOnlyOnChange(t *testing.T) {
	r := newRig(t)
	p := r.serveEcho()
	r.waitCondition(api.ConditionAPIAvailable, "OK")
	r.waitStatus("the device", func(s api.AgentReport) bool { return len(s.Configurations) == 1 && s.Configurations[0].Devices == 1 })
	status := apitest.Get[api.AgentStatus](r.api, apitest.AgentStatuses, api.Key{Name: testNode})
	node := apitest.Get[corev1.Node](r.api, apitest.Nodes, api.Key{Name: testNode})
	if wrote, err := p.cluster.report.write(t.Context(), status, node.UID); wrote || err != nil || status.OwnerReferences[0].UID != node.UID {
		t.Errorf("with no change it wrote: %v, %v; the owner is %v", wrote, err, status.OwnerReferences)
	}
	r.api.Delete(apitest.AgentStatuses, api.Key{Name: testNode})
	r.waitCondition(api.ConditionConfigurationsServed, "OK")
}

func TestOnlyOurOwnDeadNamesLeaveTheNode(t *testing.T) {
	r := newRig(t)
	r.must(os.WriteFile(r.stateFile(), []byte(`{"version":1,"borrowedNames":["squat.ai/ours","squat.ai/taken-over"]}`), 0o600))
	kept := []string{pooled, "akri.sh/requested", "squat.ai/theirs", "squat.ai/taken-over", "vendor.example/gpu"}
	apitest.Edit(r.api, apitest.Nodes, api.Key{Name: testNode}, func(n *corev1.Node) {
		n.Status.Capacity = corev1.ResourceList{}
		for _, name := range append([]string{"akri.sh/dead", "lab.akri.sh/dead", "squat.ai/ours"}, kept...) {
			n.Status.Capacity[corev1.ResourceName(name)] = resource.MustParse("0")
		}
		n.Status.Capacity["squat.ai/taken-over"] = resource.MustParse("1")
	})
	r.putPod("waiting", "akri.sh/requested")
	r.bus.plug()
	r.configure("echo", 1, "")
	r.start(func(o *Options) { o.AllowedDomains = []string{"squat.ai"} })
	r.eventually("exactly the dead names to go", func() bool {
		capacity := apitest.Get[corev1.Node](r.api, apitest.Nodes, api.Key{Name: testNode}).Status.Capacity
		return len(capacity) == len(kept) && !slices.ContainsFunc(kept, func(name string) bool { _, has := capacity[corev1.ResourceName(name)]; return !has })
	})
}

func TestRefusedNodePatchIsReportedUntilItIsAllowedAgain(t *testing.T) {
	r := newRig(t)
	undo := r.api.Fail(apitest.Match{Verb: "patch", Resource: apitest.Nodes}, http.StatusForbidden)
	r.serveEcho()
	r.waitCondition(api.ConditionAPISynced, "NodeCountsNotPatched")
	undo()
	r.waitCondition(api.ConditionAPISynced, "OK")
}
