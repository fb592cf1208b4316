package inventory

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/configmap"
	"github.com/petiole/petiole/pkg/discovery"
)

func budgetOf(names int) func(*Options) { return func(o *Options) { o.MaxResources = names } }

func devicesCalled(prefix string, count int) (devices []discovery.Device) {
	for i := range count {
		devices = append(devices, discovery.Device{ID: fmt.Sprint(prefix, i)})
	}
	return devices
}

func withBrokers(entry configmap.Entry) configmap.Entry {
	entry.Spec.BrokerSpec = &api.BrokerSpec{}
	return entry
}

// ownNames returns the registered resources of a Configuration's single devices.
func (b *bench) ownNames(configuration string) []string {
	b.flush()
	return slices.DeleteFunc(slices.Sorted(maps.Keys(b.lists)), func(name string) bool { return !strings.HasPrefix(name, "akri.sh/"+configuration+"-") })
}

// forgetDeadNames lets the kubelet and the sweep finish with the resources that have gone.
func (b *bench) forgetDeadNames() {
	b.flush()
	b.pass(linger)
	b.flush()
	b.pass(kubeletMemory + time.Second)
	b.SetNamesOnNode(nil)
	b.flush()
}

func TestPastTheBudgetThePooledResourceServesEveryDevice(t *testing.T) {
	b, entry := newBench(t, budgetOf(20)), newEntry("default", "echo", 1)
	b.serve(entry, devicesCalled("foo", 30)...)
	named := b.ownNames("echo")
	if len(named) != 14 || len(b.lists[pooled]) != 30 {
		t.Fatalf("%d devices have their own resource, and %d are pooled", len(named), len(b.lists[pooled]))
	}
	b.wantState(entry.Key, api.ReasonDevicesFound, "16 devices have no resource of their own")
	for _, device := range b.lists[pooled] {
		b.mustAllocate(pooled, device.ID)
	}
	b.restart()
	if again := b.ownNames("echo"); !slices.Equal(again, named) {
		t.Errorf("a restart changed the names from %v to %v", named, again)
	}
}

func TestDeadNamesCountUntilTheyAreOffTheNode(t *testing.T) {
	b, entry := newBench(t, budgetOf(20)), newEntry("default", "echo", 1)
	b.serve(entry, devicesCalled("old", 14)...)
	old := b.ownNames("echo")
	b.scan(entry.Key, devicesCalled("new", 14)...)
	b.flush()
	b.pass(linger)
	b.flush()
	b.pass(kubeletMemory + time.Second)
	if !b.SetNamesOnNode(old) || len(b.ownNames("echo")) != 0 {
		t.Fatalf("these are served beside the dead names: %v", b.ownNames("echo"))
	}
	if b.SetNamesOnNode(nil) || len(b.ownNames("echo")) != 14 {
		t.Fatalf("once those are gone, only these are served: %v", b.ownNames("echo"))
	}
}

func TestBrokersTakeNamesFromDevicesThatNobodyHolds(t *testing.T) {
	b, plain, cameras := newBench(t, budgetOf(20)), newEntry("default", "echo", 1), withBrokers(newEntry("default", "cam", 1))
	b.serve(plain, devicesCalled("foo", 30)...)
	held := b.ownNames("echo")[0]
	b.mustAllocate(held, b.lists[held][0].ID)
	b.serve(cameras, devicesCalled("cam", 14)...)
	b.flush()
	b.wantState(cameras.Key, api.ReasonLimitExceeded, "which their brokers need")
	b.forgetDeadNames()
	if got := b.ownNames("echo"); !slices.Equal(got, []string{held}) || len(b.ownNames("cam")) != 14 {
		t.Errorf("the names are %v and %v", got, b.ownNames("cam"))
	}
	b.wantState(cameras.Key, api.ReasonDevicesFound, "")
}

func TestAPooledNamePastTheBudgetWaitsForRoom(t *testing.T) {
	b := newBench(t, budgetOf(4))
	for i := range 5 {
		b.serve(newEntry("default", fmt.Sprint("c", i), 1))
	}
	b.wantGone("akri.sh/c4")
	b.wantState(api.Key{Namespace: "default", Name: "c4"}, api.ReasonLimitExceeded, "--max-resources")
	b.Delete(api.Key{Namespace: "default", Name: "c0"})
	b.forgetDeadNames()
	b.wantList("akri.sh/c4")
}

func TestNoHistoryOfConfigurationsPassesTheBudget(t *testing.T) {
	const limit = 24
	for seed := range uint64(50) {
		random, b := rand.New(rand.NewPCG(seed, 0)), newBench(t, budgetOf(limit)) //nolint:gosec // Seeded on purpose.
		onNode := set[string]{}
		for step := range 60 {
			entry := newEntry("default", fmt.Sprint("c", random.IntN(30)), []int{1, 3, 100}[random.IntN(3)])
			switch random.IntN(8) {
			case 0:
				b.Delete(entry.Key)
			case 1:
				b.forgetDeadNames()
				clear(onNode)
			case 2:
				b.serve(withBrokers(entry), devicesCalled(fmt.Sprint(step), random.IntN(20))...)
			default:
				b.serve(entry, devicesCalled(fmt.Sprint(random.IntN(2)), random.IntN(20))...)
			}
			b.flush()
			healthy := 0
			for name, list := range b.lists {
				onNode.add(name)
				for _, device := range list {
					healthy += map[bool]int{true: 1}[device.Healthy]
				}
			}
			if len(onNode) > limit || healthy > limit*idsPerResource {
				t.Fatalf("seed %d, step %d: %d names and %d healthy IDs", seed, step, len(onNode), healthy)
			}
		}
	}
}

func TestLargeDevicesLeaveOthersTheirOwnResources(t *testing.T) {
	b := newBench(t)
	b.serve(withBrokers(newEntry("default", "before", 1)), foo0())
	b.serve(newEntry("default", "large", api.MaxCapacity), devicesCalled("large", 1)...)
	b.serve(newEntry("default", "after", 1), foo0())
	b.restart()
	if before, after := b.ownNames("before"), b.ownNames("after"); len(before) != 1 || len(after) != 1 {
		t.Errorf("their own resources are %v and %v", before, after)
	}
}
