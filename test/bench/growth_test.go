//go:build e2e

package bench

import (
	"fmt"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/test/lab"
)

// TestGrowth measures starting, and one change, among 100 and 1,000 of each thing. Sysfs stays the same.
func TestGrowth(t *testing.T) {
	s := quietLab(t)
	for _, thing := range []string{"devices", "Configurations", "slots"} {
		for _, total := range []int{100, 1000} {
			name := fmt.Sprint(total, " ", thing)
			t.Run(name, func(t *testing.T) {
				n := newNode(t, s, petiole)
				host := n.useFixture(1000)
				resource, resources, healthy := n.grow(thing, total)
				began := n.start()
				n.listed(resource, healthy, began)
				n.allListed(resources, began)
				n.awaitQuiet()
				results.add(petiole, figure{name + ": CPU from start to quiet", milliseconds(n.cpu()), "ms", none})
				results.add(petiole, figure{name + ": resident memory", n.mebibytes("VmRSS"), "MiB", none})

				before := n.cpu()
				var times []time.Duration
				if thing == "slots" {
					times = n.allocate(resource, func() { time.Sleep(eventGap) })
				} else {
					times = n.toggleSensor(host, resource, healthy)
				}
				n.awaitQuiet()
				results.addLatency(petiole, name+": one change", times, none, none)
				results.add(petiole, figure{name + ": CPU for one change", milliseconds(n.cpu()-before) / events, "ms", none})
			})
		}
	}
}

// grow returns the resource that has sensor0, how many resources there are, and that one's healthy IDs.
func (n *node) grow(thing string, total int) (resource string, resources, healthy int) {
	resource = api.PooledResource(n.Namespace)
	switch thing {
	case "devices":
		rules := []string{`KERNEL=="sensor?"`, `KERNEL=="sensor??"`, `KERNEL=="sensor???"`}
		n.Configure(n.Namespace, 1, lab.Udev(rules[:len(fmt.Sprint(total-1))]...))
		return resource, 1 + total, total
	case "slots":
		n.Configure(n.Namespace, total, lab.Udev(`KERNEL=="sensor0"`))
		return resource, 2, total
	}
	for i := range total {
		resource = n.configureSensor(total - 1 - i)
	}
	return resource, total, 1
}

func TestPodsSurviveARealKubeletsRestartAmongAThousandResources(t *testing.T) {
	s := cluster.Serial(t)
	s.ChangeAgents(lab.WithFlags(roomForAThousand))
	s.Configure(s.Namespace, 1, echoes("device", 1000))
	instances := s.Instances().WaitCount(1000)
	// The kubelet checks the devices of a container that has ended again, and those of an init container too.
	withInit := func(spec *corev1.PodSpec) {
		spec.InitContainers = []corev1.Container{lab.Container("init", "true", nil)}
		spec.InitContainers[0].Resources = spec.Containers[0].Resources
	}
	pods := []*corev1.Pod{
		s.RunPod("pooled", lab.Requests{api.PooledResource(s.Namespace): 1}, withInit),
		s.RunPod("middle", lab.Requests{instances[500].Status.ResourceName: 1}),
		s.RunPod("last", lab.Requests{instances[999].Status.ResourceName: 1}, withInit),
	}
	var times []time.Duration
	for range 5 {
		s.Run("stop", s.Node, "kubelet")
		began := time.Now()
		s.Run("start", s.Node, "kubelet")
		s.Eventually("all resources to return", func() error {
			// Each held device has no free slot in its other resource.
			if offered, err := s.Offered(); err != nil || len(offered) < len(instances) {
				return fmt.Errorf("%d are back: %w", len(offered), err)
			}
			return nil
		})
		times = append(times, time.Since(began))
		s.Undisturbed(pods...)
	}
	results.add(petiole, figure{"A real kubelet's start to 1,000 resources, pods undisturbed, p50 of 5", percentile(times, 50), "ms", none})
}
