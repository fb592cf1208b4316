//go:build e2e

package e2e

import (
	"fmt"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/petiole/petiole/test/lab"
)

func TestAPodBeyondCapacityWaitsForTheHolder(t *testing.T) {
	s := cluster.Parallel(t)
	pooled, instances := offer(s, 1, 1, lab.Echo("only"))
	s.RunPod("holder", lab.Requests{pooled: 1})
	s.CreatePod("next", lab.Requests{pooled: 1})
	s.WaitUnschedulable("next", pooled)

	s.DeletePod("holder")
	s.WaitRunning("next")
	waitHolders(s, instances[0].Name, "next")
}

func TestCapacityHoldsAcrossBothResources(t *testing.T) {
	s := cluster.Parallel(t)
	pooled, instances := offer(s, 1, 2, lab.Echo("only"))
	name := instances[0].Name
	own := "akri.sh/" + name

	s.RunPod("pooled", lab.Requests{pooled: 1})
	s.WaitAllocatable(own, 1)
	s.RunPod("own", lab.Requests{own: 1})
	s.WaitAllocatable(pooled, 1)
	instance := waitHolders(s, name, "pooled", "own")
	for _, holder := range instance.Status.Holders {
		want := map[string]string{own: s.Node, pooled: "C:" + holder.ID + ":" + s.Node}[holder.Resource]
		if got := instance.Spec.DeviceUsage[holder.Slot]; got != want {
			t.Errorf("the slot of %+v is %q, want %q", holder, got, want)
		}
	}

	// A slot that one resource gives up serves the other.
	s.CreatePod("third", lab.Requests{own: 1})
	s.WaitUnschedulable("third", own)
	s.DeletePod("pooled")
	s.WaitRunning("third")
	s.WaitAllocatable(pooled, 0)
	waitHolders(s, name, "own", "third")
}

func TestReplacingACapacityOnePodNeverFailsAdmission(t *testing.T) {
	s := cluster.Parallel(t)
	pooled, instances := offer(s, 1, 1, lab.Echo("only"))
	holder := s.RunPod("pod-0", lab.Requests{pooled: 1}).Name
	for round := range lab.Rounds(20) {
		// The successor is already waiting, so the scheduler binds it the moment the holder goes.
		next := fmt.Sprintf("pod-%d", round+1)
		s.CreatePod(next, lab.Requests{pooled: 1})
		s.DeletePod(holder)
		holder = s.WaitRunning(next).Name
	}
	waitHolders(s, instances[0].Name, holder)

	events, err := s.Kube.CoreV1().Events(s.Namespace).List(s.Context(), metav1.ListOptions{})
	s.Must(err)
	for _, event := range events.Items {
		if strings.Contains(event.Reason, "Admission") {
			t.Errorf("%s: %s: %s", event.InvolvedObject.Name, event.Reason, event.Message)
		}
	}
}
