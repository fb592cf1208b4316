package ledger_test

import (
	"fmt"
	"testing"

	"github.com/petiole/petiole/internal/contract/pool"
	"github.com/petiole/petiole/pkg/api"
)

// BenchmarkPlug is the work between a scan that has one more device and the write of its slice.
func BenchmarkPlug(b *testing.B) {
	for _, size := range []struct{ devices, capacity int }{{api.MaxDevices, 1}, {api.MaxDevices, 10}, {2, api.MaxCapacity}} {
		b.Run(fmt.Sprintf("%d devices of capacity %d", size.devices, size.capacity), func(b *testing.B) {
			n := newNode(b, size.devices, size.capacity)
			for i := range n.sticks {
				n.sticks[i].Attributes = map[string]string{
					"vendor": "10c4", "product": "ea60", "serial": fmt.Sprint(i), "port": "1-1",
					"subsystem": "tty", "model": "CP2102", "interface": "0",
				}
			}
			n.Scan(n.entry.Key, n.sticks[1:]...)
			n.Flush()
			n.Scan(n.entry.Key, n.sticks...)
			name := pool.Name(n.entry.Key, n.Node())
			for b.Loop() {
				if wanted, _ := n.Ledger.Pool(name); wanted.Plan(n.Pools[name]).Count() == 0 {
					b.Fatal("nothing is written")
				}
			}
		})
	}
}

// BenchmarkPrepare is the main loop's work for one more pod, on a device that a full node's pods have already.
func BenchmarkPrepare(b *testing.B) {
	const pods = 250
	n := newNode(b, 1, api.MaxCapacity)
	for i := range pods {
		pod, claim := own(fmt.Sprint("pod", i), n.slot(0, i))
		if _, err := n.Ledger.Prepare(claim, pod); err != nil {
			b.Fatal(err)
		}
	}
	pod, claim := own("last", n.slot(0, pods))
	for b.Loop() {
		n.Ledger.Unprepare(claim.UID)
		if _, err := n.Ledger.Prepare(claim, pod); err != nil {
			b.Fatal(err)
		}
		for _, name := range n.Ledger.Changes().Specs {
			n.Ledger.Spec(name)
		}
	}
}
