//go:build e2e

package bench

import (
	"os"
	"testing"
	"time"

	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/test/lab"
)

// processOf returns the first process of a pod's first container, by the container's cgroup.
// TestReplug starts its clock before the kernel adds the device, and so ahead of the offer. petiole-replug makes
// the device file last, so the device is usable once that is there.
func TestReplug(t *testing.T) {
	const rounds, pace, idle = 100, 500 * time.Millisecond, time.Minute
	s := cluster.Serial(t)
	loops := []lab.Loop{s.NewLoop(), s.NewLoop()}
	disk := s.NewDisk("stick").Plug(loops[0])
	s.Configure(s.Namespace, 1, disk.Handler(), func(spec *api.ConfigurationSpec) { spec.ContainerPath = "/dev/stick" })
	holder := processOf(s, s.RunPod("holder", lab.Requests{"akri.sh/" + s.Namespace: 1}))
	replug := processOf(s, s.ReplugPod())
	idleCPU := func(name string) {
		replug.awaitQuiet()
		before := replug.cpu()
		time.Sleep(idle)
		results.add(petiole, figure{name, float64(replug.cpu()-before) / float64(time.Millisecond), "ms/min", none})
	}
	idleCPU("petiole-replug: idle CPU with a holder")

	await := func(present bool) {
		for deadline := time.Now().Add(lab.Patience); time.Now().Before(deadline); time.Sleep(200 * time.Microsecond) {
			if _, err := os.Lstat(holder.path("root/dev/stick")); err == nil == present {
				return
			}
		}
		t.Fatal("the container did not follow")
	}
	var lost, usable []time.Duration
	for round := range rounds {
		began := time.Now()
		disk.Unplug()
		await(false)
		lost = append(lost, time.Since(began))
		time.Sleep(pace)
		began = time.Now()
		disk.Plug(loops[(round+1)%2])
		await(true)
		usable = append(usable, time.Since(began))
		time.Sleep(pace)
	}
	s.Expect("holder", "head -n 1 /dev/stick", "stick")
	results.addLatency(petiole, "Unplug to gone from the running container", lost, none, none)
	results.addLatency(petiole, "Re-plug to usable in the running container", usable, 50, none)
	idleCPU("petiole-replug: idle CPU once a container has followed a re-plug")
	results.add(petiole, figure{"petiole-replug: resident memory, at the peak", replug.mebibytes("VmHWM"), "MiB", 6})
	results.add(petiole, figure{"petiole-replug: resident memory", replug.mebibytes("VmRSS"), "MiB", 6})
}
