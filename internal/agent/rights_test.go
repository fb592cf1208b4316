package agent

import (
	"net/http"
	"slices"
	"testing"

	"github.com/petiole/petiole/internal/testkit/apitest"
	"github.com/petiole/petiole/pkg/api"
)

// A verb that is added to the roles needs a step here that makes the agent use it.
func TestEveryRightIsUsed(t *testing.T) {
	const manifest = "../../deploy/rbac.yaml"
	r := withDRA(newRig(t))
	r.serveEcho()
	r.waitStatus("the device, whose going is then an update", func(report api.AgentReport) bool {
		return len(report.Configurations) == 1 && report.Configurations[0].Devices == 1
	})
	r.runPod("web", pooled)
	r.waitInstance("to name the pod", func(i *api.Instance) bool { return len(i.Status.Holders) == 1 && i.Status.Holders[0].Pod != "" })
	for range 2 { // A repeated Event is a patch.
		if _, err := r.kubelet.Allocate(own, "echo-fbcb99-0"); err == nil {
			t.Fatal("the slot was granted twice")
		}
		r.waitEvent("AllocationRefused", "")
	}
	undo := r.api.Fail(instanceUpdates, http.StatusConflict)
	r.endPod("web")
	r.eventually("a fresh read after the conflict", func() bool { return r.api.Count(apitest.Match{Verb: "get", Resource: apitest.Instances}) > 0 })
	undo()

	r.allocateBy(api.AllocationDRA)
	r.register()
	r.waitSlots(firstSlot)
	r.editEcho(func(spec *api.ConfigurationSpec) { spec.Capacity = new(2) })
	r.waitSlots(firstSlot, secondSlot)
	claim := r.schedule("web", localPool, firstSlot)
	r.prepare(claim)
	r.must(r.driver.Unprepare(t.Context(), claim))
	r.bus.plug()
	absent := &api.KeyRef{Name: "none", Key: "k", Optional: true}
	apitest.Edit(r.api, apitest.Configurations, inDefault("echo"), func(c *api.Configuration) {
		c.Spec.DiscoveryHandler.DiscoveryProperties = []api.DiscoveryProperty{
			{Name: "a", ValueFrom: &api.PropertySource{SecretKeyRef: absent}}, {Name: "b", ValueFrom: &api.PropertySource{ConfigMapKeyRef: absent}},
		}
	})

	var missing, unused []string
	defer func() {
		if len(slices.Concat(missing, unused)) > 0 {
			t.Errorf("%s lacks %q, and has the unused %q", manifest, missing, unused)
		}
	}()
	r.eventually("every right to be used", func() bool { missing, unused = r.api.Rights(manifest); return len(unused) == 0 })
}
