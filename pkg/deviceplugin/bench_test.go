package deviceplugin_test

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"testing"
	"time"

	"github.com/petiole/petiole/internal/testkit/kubelettest"
	"github.com/petiole/petiole/pkg/deviceplugin"
)

// kubeletRootVariable turns the test binary into a kubelet, whose memory is then not counted as ours.
const kubeletRootVariable = "PETIOLE_TEST_KUBELET_ROOT"

func runKubeletProcess(root string) int {
	kubelet, err := kubelettest.Start(kubelettest.Options{Root: root})
	if err == nil {
		_, _ = io.Copy(io.Discard, os.Stdin)
		err = kubelet.Close()
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	return 0
}

func offerMany(r *rig, count int) {
	for i := range count {
		r.Set(numbered(i), healthy("device-0", "device-1"), false)
	}
}

func eachSize(b *testing.B, benchmark func(b *testing.B, r *rig, count int)) {
	for _, count := range []int{1, 1000} {
		b.Run(fmt.Sprint(count), func(b *testing.B) {
			r := newRig(b, startKubelet(b, kubelettest.Options{}), deviceplugin.Options{OnStatus: func(deviceplugin.Status) {}})
			offerMany(r, count)
			waitMany(r.run(), count)
			benchmark(b, r, count)
		})
	}
}

func waitMany(r *rig, count int) {
	for i := range count {
		r.waitDevices(numbered(i), healthy("device-0", "device-1"))
	}
}

func BenchmarkSetToList(b *testing.B) {
	eachSize(b, func(b *testing.B, r *rig, _ int) {
		for i := 0; b.Loop(); i++ {
			r.offer(numbered(0), fmt.Sprint(i))
		}
	})
}

func BenchmarkKubeletStartToLists(b *testing.B) {
	eachSize(b, func(b *testing.B, r *rig, count int) {
		for b.Loop() {
			b.StopTimer()
			r.kubelet.Stop()
			r.waitSockets(0)
			b.StartTimer()
			must(b, r.kubelet.Restart())
			waitMany(r, count)
		}
	})
}

// BenchmarkHandover times from the old Server's cue to the new one's last list, which bounds the gap.
func BenchmarkHandover(b *testing.B) {
	eachSize(b, func(b *testing.B, r *rig, count int) {
		var exit time.Duration
		for b.Loop() {
			next := newRig(b, r.kubelet, deviceplugin.Options{})
			offerMany(next, count)
			start := time.Now()
			r.stop()
			exit += time.Since(start)
			r = next.run()
			waitMany(r, count)
		}
		b.ReportMetric(exit.Seconds()*1000/float64(b.N), "ms/exit")
	})
}

func BenchmarkMemoryPerResource(b *testing.B) {
	const count = 1000
	unstarted := newKubelet(b, kubelettest.Options{})
	self, err := os.Executable()
	must(b, err)
	process := exec.CommandContext(b.Context(), self)
	process.Env, process.Stderr = append(os.Environ(), kubeletRootVariable+"="+filepath.Dir(unstarted.PluginDir())), os.Stderr
	stdin, err := process.StdinPipe()
	must(b, err)
	must(b, process.Start())
	defer func() { must(b, stdin.Close()); must(b, process.Wait()) }()

	for b.Loop() {
		r := newRig(b, unstarted, deviceplugin.Options{})
		offerMany(r, count)
		before, goroutines := memoryInUse(), runtime.NumGoroutine()
		r.run().waitStatus(0, "")
		after := memoryInUse()
		b.ReportMetric((float64(after.HeapAlloc)-float64(before.HeapAlloc))/count, "heap-B/resource")
		b.ReportMetric((float64(after.StackInuse)-float64(before.StackInuse))/count, "stack-B/resource")
		b.ReportMetric(float64(runtime.NumGoroutine()-goroutines)/count, "goroutines/resource")
		r.stop()
	}
}

func memoryInUse() (stats runtime.MemStats) {
	runtime.GC()
	runtime.GC() // Pools and stacks shrink a step at a time.
	runtime.ReadMemStats(&stats)
	return stats
}
