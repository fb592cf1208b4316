//go:build e2e

package bench

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/test/lab"
)

const (
	// idleMinutes spans the udev handler's rescan, the renewal of each watch, and Go's periodic collections.
	idleMinutes = 15
	heldSlots   = 10
)

// idler is a plugin beside a real kubelet, with nothing to do.
type idler struct {
	process
	who                     plugin
	name                    string
	memoryTarget, cpuTarget float64
}

// TestDeployed measures the DaemonSet's agent, with its probes. Each node has another load.
func TestDeployed(t *testing.T) {
	s := cluster.Serial(t)
	s.ChangeAgents(withShippedProbes(s))
	one, hundred, held := s.On(lab.Node1), s.On(lab.Node2), s.On(lab.Node3)
	configureNulls(one, 1)
	configureLoops(hundred, 100)
	resources := configureNulls(held, 100)
	for i, resource := range resources[:heldSlots] {
		held.RunPod(fmt.Sprint("holder-", i), lab.Requests{resource: 1})
	}
	idlers := []idler{
		{findAgent(one), petiole, "1 resource", 21, 10},
		{findAgent(hundred), petiole, "100 resources", 24, 10},
		{findAgent(held), petiole, "100 Configurations, 10 slots held", none, 10},
	}
	if os.Getenv("PLUGIN") != "" {
		idlers = append(idlers,
			idler{startOther(one, 1), other, "1 resource", none, none},
			idler{startOther(hundred, 100), other, "100 resources", none, none})
	}
	time.Sleep(time.Minute)
	began := time.Now()
	measureIdle(idlers)

	made := slices.DeleteFunc(requests(s, began, time.Now()), func(r request) bool { return r.node() != held.Node })
	results.add(petiole, figure{"Idle API requests", float64(len(made)) / idleMinutes, "/min", 3})
	results.add(petiole, figure{"Idle API writes", count(made, request.writes) / idleMinutes, "/min", 0})
}

// withShippedProbes undoes the lab's faster readiness probe.
func withShippedProbes(s *lab.Scenario) func(*corev1.PodSpec) {
	manifest, err := os.ReadFile(filepath.Join(s.Root, "deploy", "daemonset.yaml"))
	s.Must(err)
	var shipped appsv1.DaemonSet
	s.Must(yaml.Unmarshal(manifest, &shipped))
	return func(spec *corev1.PodSpec) {
		spec.Containers[0].ReadinessProbe = shipped.Spec.Template.Spec.Containers[0].ReadinessProbe
	}
}

// configureNulls makes that many Configurations, each with one resource.
func configureNulls(s *lab.Scenario, total int) (resources []string) {
	for i := range total {
		name := fmt.Sprintf("%s-%d-of-%d", s.Namespace, i, total)
		s.Configure(name, 1, lab.Udev(`SUBSYSTEM=="mem", KERNEL=="null"`), pooledOnly)
		resources = append(resources, api.PooledResource(name))
	}
	for _, resource := range resources {
		s.WaitAllocatable(resource, 1)
	}
	return resources
}

// configureLoops makes one Configuration, whose pooled resource and those of its devices are that many.
func configureLoops(s *lab.Scenario, resources int) {
	for range resources - 1 {
		s.NewLoop().Plug()
	}
	s.Configure(s.Namespace, 1, lab.Udev(`SUBSYSTEM=="block", KERNEL=="loop8??"`))
	s.WaitAllocatable(api.PooledResource(s.Namespace), int64(resources-1))
}

// measureIdle reads memory each minute, since it rises between collections.
func measureIdle(idlers []idler) {
	before := make([]time.Duration, len(idlers))
	resident := make([][]float64, len(idlers))
	for i, p := range idlers {
		before[i] = p.cpu()
	}
	for range idleMinutes {
		time.Sleep(time.Minute)
		for i, p := range idlers {
			resident[i] = append(resident[i], p.mebibytes("VmRSS"))
		}
	}
	for i, p := range idlers {
		slices.Sort(resident[i])
		results.add(p.who, figure{p.name + ": idle CPU", milliseconds(p.cpu()-before[i]) / idleMinutes, "ms/min", p.cpuTarget})
		results.add(p.who, figure{p.name + ": resident memory, median", resident[i][idleMinutes/2], "MiB", p.memoryTarget})
		results.add(p.who, figure{p.name + ": the most while idle", slices.Max(resident[i]), "MiB", none})
		results.add(p.who, figure{p.name + ": the program's file in that", p.mebibytes("RssFile"), "MiB", none})
		results.add(p.who, figure{p.name + ": the peak, start included", p.mebibytes("VmHWM"), "MiB", none})
	}
}
