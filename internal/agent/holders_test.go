package agent

import (
	"net/http"
	"slices"
	"testing"

	"github.com/petiole/petiole/internal/base/async"
	"github.com/petiole/petiole/internal/contract/order"
	"github.com/petiole/petiole/internal/testkit/apitest"
	"github.com/petiole/petiole/pkg/api"
)

func (r *rig) waitNamed(pod string) {
	r.Helper()
	r.waitInstance("to name "+pod, func(i *api.Instance) bool {
		return len(i.Status.Holders) == 1 && i.Status.Holders[0].Pod == "default/"+pod
	})
}

func TestHoldersAreFollowedWithoutListingPodResources(t *testing.T) {
	r := newRig(t)
	p := r.serveEcho()
	for _, pod := range []string{"first", "second"} {
		r.runPod(pod, pooled)
		r.waitNamed(pod)
		p.stop()
		p = r.start()
		r.must(r.kubelet.Restart())
		r.endPod(pod)
		r.waitHealthy(own, 1)
		r.waitHealthy(pooled, 1)
	}
	if calls := r.kubelet.PodResourcesCalls(); calls > 0 {
		t.Errorf("pod resources were listed %d times", calls)
	}
}

func TestAnUnreadableCheckpointIsReportedAndPodResourcesStandIn(t *testing.T) {
	r := newRig(t)
	r.kubelet.BreakCheckpoint()
	r.serveEcho()
	r.waitCondition(api.ConditionHoldersTracked, "CheckpointUnreadable")
	r.runPod("web", pooled)
	r.waitNamed("web")
	r.endPod("web")
	r.waitHealthy(own, 1)
}

func TestAStaticPodThatCameAndWentUnseenLosesItsSlot(t *testing.T) {
	r := newRig(t)
	p := r.serveEcho()
	r.putPod("agent", "cpu")
	r.api.Down()
	_, err := r.kubelet.Admit(inDefault("static"), pooled, 1)
	r.must(err)
	r.waitHealthy(own, 0)
	p.stop()
	r.kubelet.Release(inDefault("static"))
	r.api.Up()
	r.start()
	r.waitHealthy(own, 1)
}

// waitOrdered waits until petiole-replug can tell whose container a grant is for.
func (r *rig) waitOrdered(uid string) {
	r.Helper()
	orders := order.Orders(r.linkDir)
	r.eventually("an order for pod "+uid, func() bool {
		names, _ := orders.Names()
		return slices.ContainsFunc(names, func(name string) bool {
			written, _ := orders.Read(name)
			return written.PodUID == uid && len(written.Containers) > 0
		})
	})
}

func TestAnOrderNamesItsPodWithoutTheAPIServer(t *testing.T) {
	r := newRig(t)
	r.configure("echo", 3, "")
	r.start()
	r.waitHealthy(pooled, 3)
	// admit leaves the API server without the pod, as a watch that is behind does.
	admit := func(pod string) {
		r.kubelet.SetUID(inDefault(pod), "uid-of-"+pod)
		_, err := r.kubelet.Admit(inDefault(pod), pooled, 1)
		r.must(err)
		r.waitOrdered("uid-of-" + pod)
	}
	hanging := async.NewSignal()
	r.runPod("first", pooled)
	r.waitNamed("first")
	r.api.Intercept(apitest.Match{Verb: "list", Resource: apitest.Pods}, func(_ http.ResponseWriter, request *http.Request, _ http.Handler) {
		hanging.Raise()
		<-request.Context().Done()
	})
	admit("second")
	<-hanging
	admit("third")
}
