//go:build e2e

package bench

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/test/lab"
)

const (
	// kubeletCeiling is where the test kills the kubelet, in MiB, before that takes the machine down.
	kubeletCeiling = 2048
	// settling outlasts the kubelet's next update of its Node.
	settling = 15 * time.Second
)

func guardMemory(t *testing.T, kubelet process) {
	ctx, cancel := context.WithCancel(t.Context())
	var guarding sync.WaitGroup
	t.Cleanup(func() { cancel(); guarding.Wait() })
	guarding.Go(func() {
		for ; ctx.Err() == nil; time.Sleep(50 * time.Millisecond) {
			if kubelet.mebibytes("VmRSS") > kubeletCeiling {
				_, err := kubelet.s.Command("kill", kubelet.s.Node, "kubelet")
				t.Error("the kubelet passed 2 GiB, and was killed", err)
				return
			}
		}
	})
}

func echoes(prefix string, count int) api.DiscoveryHandler {
	var descriptions []string
	for i := range count {
		descriptions = append(descriptions, fmt.Sprint(prefix, i))
	}
	return lab.Echo(descriptions...)
}

// TestTheKubeletsGrowth gives a real kubelet more than the default budget, on one node in each of two ways.
func TestTheKubeletsGrowth(t *testing.T) {
	measure := func(node, name string, load func(s *lab.Scenario)) {
		t.Run(name, func(t *testing.T) {
			s := cluster.Serial(t).On(node)
			kubelet := findKubelet(s)
			guardMemory(t, kubelet)
			before := kubelet.mebibytes("VmRSS")
			load(s)
			time.Sleep(settling)
			results.add(petiole, figure{name + ": the kubelet's growth at its peak", kubelet.mebibytes("VmHWM") - before, "MiB", 150})
			results.add(petiole, figure{name + ": the Node", nodeKibibytes(s), "KiB", 256})
		})
	}
	measure(lab.Node1, "2,000 devices, two edits and a deletion", func(s *lab.Scenario) {
		left, right := s.Namespace+"-left", s.Namespace+"-right"
		for _, name := range []string{left, right} {
			s.Configure(name, 1, echoes("first", 1000))
		}
		s.WaitAllocatable(api.PooledResource(right), 1000)
		for _, capacity := range []int{2, 100} {
			s.Configurations().Patch(left, fmt.Sprintf(`{"spec":{"capacity":%d,"discoveryHandler":{"discoveryDetails":%q}}}`, capacity, echoes(fmt.Sprint(capacity, "-"), 1000).DiscoveryDetails))
			time.Sleep(settling)
		}
		s.Configurations().Delete(left)
		s.RunPod("user", lab.Requests{api.PooledResource(right): 1})
	})
	measure(lab.Node2, "600 Configurations of capacity 50, and a new agent", func(s *lab.Scenario) {
		for i := range 600 {
			s.Configure(fmt.Sprintf("%s-with-a-long-name-%04d", s.Namespace, i), 50, lab.Echo("only"), pooledOnly)
		}
		time.Sleep(settling)
		s.ReplaceAgent()
		time.Sleep(settling)
	})
}
