package udev

import (
	"fmt"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/petiole/petiole/internal/discovery/fanout"
	"github.com/petiole/petiole/internal/testkit/handlertest"
	"github.com/petiole/petiole/internal/testkit/sysfstest"
)

func liveHeap() int64 {
	runtime.GC()
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

// BenchmarkPlug times a serial stick from its uevents to its report.
func BenchmarkPlug(b *testing.B) {
	for _, size := range []struct{ entries, others int }{{50, 0}, {5000, 0}, {5000, 1000}} {
		b.Run(fmt.Sprintf("entries=%d/configurations=%d", size.entries, size.others+1), func(b *testing.B) {
			sample := sysfstest.Sample(b)
			stick := sample.Only("cp2102")
			host := sysfstest.New(b, sysfstest.Options{NoDatabase: true}, slices.Concat(sample.Only("host"), sysfstest.Virtual("filler", 240, 0, size.entries)))
			handler := newHandler(b, Options{HostRoot: host.Root})
			kernel := newFakeKernel(handler)

			heap, start := liveHeap(), time.Now()
			run := handlertest.Start(b, handler, rules(`SUBSYSTEM=="tty", ATTRS{idVendor}=="10c4"`))
			var others []*handlertest.Run
			for i := range size.others {
				others = append(others, handlertest.Start(b, handler, rules(fmt.Sprintf(`SUBSYSTEM=="filler", KERNEL=="filler%d"`, i))))
			}
			run.Count(0)
			for _, other := range others {
				other.Count(1)
			}
			startup := time.Since(start)
			heap = liveHeap() - heap

			for b.Loop() {
				b.StopTimer()
				time.Sleep(3 * fanout.PaceInterval) // Stay below the rate at which flapping is slowed.
				host.Plug(stick)
				b.StartTimer()
				kernel.announce(stick)
				run.Count(1)
				b.StopTimer()
				kernel.announce(host.Unplug("cp2102"))
				run.Count(0)
				b.StartTimer()
			}
			b.ReportMetric(float64(startup.Milliseconds()), "start-ms")
			b.ReportMetric(float64(heap)/1024, "heap-KiB")
		})
	}
}
