//go:build e2e

package bench

import (
	"fmt"
	"testing"
	"time"

	"github.com/petiole/petiole/internal/contract/pool"
	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/test/lab"
)

// kubeletIdle spans several of the kubelet's rounds of housekeeping and status.
const kubeletIdle = 30 * time.Second

// TestCostToTheKubelet gives each case a node with a new kubelet, whose peak is its own.
func TestCostToTheKubelet(t *testing.T) {
	// DRA goes first, since it leaves no resource names on the Node.
	for _, allocation := range []api.Allocation{api.AllocationDRA, api.AllocationDevicePlugin} {
		t.Run(string(allocation), func(t *testing.T) {
			s := cluster.Serial(t)
			if allocation == api.AllocationDRA {
				s.NeedDRA()
			}
			s.StartController()
			for node, devices := range map[string]int{lab.Node2: 100, lab.Node3: 2000} {
				t.Run(fmt.Sprint(devices), func(t *testing.T) {
					t.Parallel()
					measureCost(t, s.In(t).InNewNamespace().On(node), allocation, devices)
				})
			}
		})
	}
}

func measureCost(t *testing.T, s *lab.Scenario, allocation api.Allocation, devices int) {
	s.Run("stop", s.Node, "kubelet")
	s.Run("start", s.Node, "kubelet")
	time.Sleep(settling)
	kubelet := findKubelet(s)
	guardMemory(t, kubelet)
	idleBefore := kubelet.cpuRate(kubeletIdle)
	memoryBefore, nodeBefore := kubelet.mebibytes("VmRSS"), nodeKibibytes(s)

	began, cpuBefore := time.Now(), kubelet.cpu()
	offer(s, allocation, devices)
	time.Sleep(settling)
	loading := milliseconds(kubelet.cpu()-cpuBefore) - idleBefore*time.Since(began).Minutes()
	idleAfter := kubelet.cpuRate(kubeletIdle)

	name := fmt.Sprintf("%s, %d devices: ", allocation, devices)
	results.add(petiole, figure{name + "the kubelet's growth at its peak", kubelet.mebibytes("VmHWM") - memoryBefore, "MiB", 150})
	results.add(petiole, figure{name + "its growth when idle again", kubelet.mebibytes("VmRSS") - memoryBefore, "MiB", none})
	results.add(petiole, figure{name + "its CPU to take them and start a pod", loading, "ms", none})
	results.add(petiole, figure{name + "its idle CPU before", idleBefore, "ms/min", none})
	results.add(petiole, figure{name + "its idle CPU after", idleAfter, "ms/min", none})
	results.add(petiole, figure{name + "the Node before", nodeBefore, "KiB", none})
	results.add(petiole, figure{name + "the Node after", nodeKibibytes(s), "KiB", 256})
	results.add(petiole, figure{name + "the agent's resident memory", findAgent(s).mebibytes("VmRSS"), "MiB", none})
}

// offer divides the devices between two Configurations, since one has at most 1,000, and runs a pod with one of them.
func offer(s *lab.Scenario, allocation api.Allocation, devices int) {
	names := []string{s.Namespace + "-left", s.Namespace + "-right"}
	for _, name := range names {
		s.Configure(name, 1, echoes("device", devices/2), func(spec *api.ConfigurationSpec) { spec.Allocation = allocation })
	}
	for _, name := range names {
		if allocation == api.AllocationDRA {
			s.WaitSlots(pool.Name(api.Key{Namespace: s.Namespace, Name: name}, s.Node), devices/2)
		} else {
			s.WaitAllocatable(api.PooledResource(name), int64(devices/2))
		}
	}
	if allocation == api.AllocationDRA {
		s.RunPod("user", nil, lab.Claiming(names[0]))
	} else {
		s.RunPod("user", lab.Requests{api.PooledResource(names[0]): 1})
	}
}

func nodeKibibytes(s *lab.Scenario) float64 {
	return float64(len(s.Run("kubectl", "get", "--raw", "/api/v1/nodes/"+s.Node))) / 1024
}
