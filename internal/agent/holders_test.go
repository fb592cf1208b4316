package agent

import (
	"testing"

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
