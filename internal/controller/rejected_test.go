package controller

import (
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/petiole/petiole/internal/testkit/apitest"
	"github.com/petiole/petiole/pkg/api"
)

func rejectedFor(resource string) corev1.PodStatus {
	message := "Pod was rejected: Allocate failed due to no healthy devices present; cannot allocate unhealthy devices " + resource + ", which is unexpected"
	return corev1.PodStatus{Phase: corev1.PodFailed, Reason: rejectedReason, Message: message}
}

// No Event is needed: a kubelet that rejects pods at its boot has no API server to tell yet.
func TestOnlyOwnedPodsRejectedOverOursAreRemoved(t *testing.T) {
	simulate(t, api.ConfigurationSpec{}, func(c *cluster) {
		rejected := corev1.PodStatus{Phase: corev1.PodFailed, Reason: rejectedReason}
		c.workload("ours", true, "akri.sh/cam", rejected)
		c.workload("out", true, "akri.sh/cam", corev1.PodStatus{Phase: corev1.PodFailed, Reason: "OutOfakri.sh/cam"})
		c.workload("cpu", true, "akri.sh/cam", corev1.PodStatus{Phase: corev1.PodFailed, Reason: "OutOfcpu"})
		c.workload("bare", false, "akri.sh/cam", rejected)
		c.workload("gpu", true, "example.com/gpu", rejected)
		c.workload("late", true, "akri.sh/cam", corev1.PodStatus{Phase: corev1.PodPending})
		c.start()
		c.equal("pods", c.names(apitest.Pods), "bare cpu gpu late")
		c.setPod("late", rejected)
		c.equal("pods", c.names(apitest.Pods), "bare cpu gpu")
	})
}

func TestAFreshRejectionLowersTheNodesCount(t *testing.T) {
	simulate(t, api.ConfigurationSpec{}, func(c *cluster) {
		allocatable := func() corev1.ResourceList {
			return apitest.Get[corev1.Node](c.server, apitest.Nodes, api.Key{Name: "a"}).Status.Allocatable
		}
		c.workload("old", false, "akri.sh/cam", rejectedFor("akri.sh/cam"))
		c.start()
		c.workload("gpu", true, "example.com/gpu", rejectedFor("example.com/gpu"))
		c.pass(moment)
		c.equal("counts after an old rejection and a stranger's", len(allocatable()), 0)
		c.workload("new", true, "akri.sh/cam", rejectedFor("akri.sh/cam"))
		c.pass(moment)
		count, found := allocatable()["akri.sh/cam"]
		c.equal("a count of 0", found && count.IsZero(), true)
	})
}

func TestRejectionsThatCameByTheOldCountCauseNoFurtherPatch(t *testing.T) {
	simulate(t, api.ConfigurationSpec{}, func(c *cluster) {
		c.start()
		for _, name := range []string{"first", "second", "third"} {
			c.workload(name, true, "akri.sh/cam", rejectedFor("akri.sh/cam"))
			c.pass(stragglers / 4)
		}
		c.equal("patches", c.count("write", apitest.Nodes), 1)
		c.pass(stragglers)
		c.workload("later", true, "akri.sh/cam", rejectedFor("akri.sh/cam"))
		c.pass(moment)
		c.equal("patches", c.count("write", apitest.Nodes), 2)
	})
}
