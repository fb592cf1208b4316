package offer_test

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/petiole/petiole/internal/backend/plugin/offer"
	"github.com/petiole/petiole/internal/base/set"
	"github.com/petiole/petiole/internal/testkit/inventorytest"
	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/configmap"
	"github.com/petiole/petiole/pkg/discovery"
)

func budgetOf(names int) func(*inventorytest.Options) {
	return func(o *inventorytest.Options) { o.Offer.MaxResources = names }
}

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
func ownNames(b *inventorytest.Bench, configuration string) []string {
	b.Flush()
	return slices.DeleteFunc(slices.Sorted(maps.Keys(b.Lists)), func(name string) bool { return !strings.HasPrefix(name, "akri.sh/"+configuration+"-") })
}

// forgetDeadNames lets the kubelet and the sweep finish with the resources that have gone.
func forgetDeadNames(b *inventorytest.Bench) {
	b.Flush()
	b.Pass(offer.Linger)
	b.Flush()
	b.Pass(offer.KubeletMemory + time.Second)
	b.SetNamesOnNode(nil)
	b.Flush()
}

func TestPastTheBudgetThePooledResourceServesEveryDevice(t *testing.T) {
	b, entry := inventorytest.NewBench(t, budgetOf(20)), inventorytest.NewEntry("default", "echo", 1)
	b.Serve(entry, devicesCalled("foo", 30)...)
	named := ownNames(b, "echo")
	if len(named) != 14 || len(b.Lists[pooled]) != 30 {
		t.Fatalf("%d devices have their own resource, and %d are pooled", len(named), len(b.Lists[pooled]))
	}
	b.WantState(entry.Key, api.ReasonDevicesFound, "16 devices have no resource of their own")
	for _, device := range b.Lists[pooled] {
		b.MustAllocate(pooled, device.ID)
	}
	b.Restart()
	if again := ownNames(b, "echo"); !slices.Equal(again, named) {
		t.Errorf("a restart changed the names from %v to %v", named, again)
	}
}

func TestDeadNamesCountUntilTheyAreOffTheNode(t *testing.T) {
	b, entry := inventorytest.NewBench(t, budgetOf(20)), inventorytest.NewEntry("default", "echo", 1)
	b.Serve(entry, devicesCalled("old", 14)...)
	old := ownNames(b, "echo")
	b.Scan(entry.Key, devicesCalled("new", 14)...)
	b.Flush()
	b.Pass(offer.Linger)
	b.Flush()
	b.Pass(offer.KubeletMemory + time.Second)
	if !b.SetNamesOnNode(old) || len(ownNames(b, "echo")) != 0 {
		t.Fatalf("these are served beside the dead names: %v", ownNames(b, "echo"))
	}
	if b.SetNamesOnNode(nil) || len(ownNames(b, "echo")) != 14 {
		t.Fatalf("once those are gone, only these are served: %v", ownNames(b, "echo"))
	}
}

func TestBrokersTakeNamesFromDevicesThatNobodyHolds(t *testing.T) {
	b, plain, cameras := inventorytest.NewBench(t, budgetOf(20)), inventorytest.NewEntry("default", "echo", 1), withBrokers(inventorytest.NewEntry("default", "cam", 1))
	b.Serve(plain, devicesCalled("foo", 30)...)
	held := ownNames(b, "echo")[0]
	b.MustAllocate(held, b.Lists[held][0].ID)
	b.Serve(cameras, devicesCalled("cam", 14)...)
	b.Flush()
	b.WantState(cameras.Key, api.ReasonLimitExceeded, "which their brokers need")
	forgetDeadNames(b)
	if got := ownNames(b, "echo"); !slices.Equal(got, []string{held}) || len(ownNames(b, "cam")) != 14 {
		t.Errorf("the names are %v and %v", got, ownNames(b, "cam"))
	}
	b.WantState(cameras.Key, api.ReasonDevicesFound, "")
}

func TestAPooledNamePastTheBudgetWaitsForRoom(t *testing.T) {
	b := inventorytest.NewBench(t, budgetOf(4))
	for i := range 5 {
		b.Serve(inventorytest.NewEntry("default", fmt.Sprint("c", i), 1))
	}
	b.WantGone("akri.sh/c4")
	b.WantState(api.Key{Namespace: "default", Name: "c4"}, api.ReasonLimitExceeded, "--max-resources")
	b.Delete(api.Key{Namespace: "default", Name: "c0"})
	forgetDeadNames(b)
	b.WantList("akri.sh/c4")
}

func TestPooledNamesDoNotWaitForTheNamesThatMadeRoomForThem(t *testing.T) {
	const configurations = 30
	b := inventorytest.NewBench(t, budgetOf(40))
	for i := range configurations {
		entry := inventorytest.NewEntry("default", fmt.Sprint("c", i), 1)
		b.Serve(entry, devicesCalled("foo", 7)...)
		b.Flush()
		b.Pass(offer.Linger)
		b.Flush()
		if list := b.Lists[api.PooledResource(entry.Key.Name)]; len(list) != 7 {
			t.Fatalf("%s offers %v", entry.Key, list)
		}
	}
}

func TestNoHistoryOfConfigurationsPassesTheBudget(t *testing.T) {
	const limit = 24
	for seed := range uint64(12) {
		random, b := rand.New(rand.NewPCG(seed, 0)), inventorytest.NewBench(t, budgetOf(limit)) //nolint:gosec // Seeded on purpose.
		onNode := set.Of[string]{}
		for step := range 80 {
			name := fmt.Sprint(strings.Repeat("c", 1+4*int(seed)), random.IntN(60))
			entry := inventorytest.NewEntry("default", name, []int{1, 3, 100}[random.IntN(3)])
			switch random.IntN(8) {
			case 0:
				b.Delete(entry.Key)
			case 1:
				forgetDeadNames(b)
				clear(onNode)
			case 2:
				b.Serve(withBrokers(entry), devicesCalled(fmt.Sprint(step), random.IntN(20))...)
			default:
				b.Serve(entry, devicesCalled(fmt.Sprint(random.IntN(2)), random.IntN(20))...)
			}
			b.Flush()
			healthy := 0
			for name, list := range b.Lists {
				onNode.Add(name)
				for _, device := range list {
					healthy += map[bool]int{true: 1}[device.Healthy]
				}
			}
			bytes := len(strings.Join(slices.Collect(maps.Keys(onNode)), ""))
			if len(b.Lists) > limit || len(onNode) > 2*limit || bytes > 100*limit || healthy > limit*offer.IDsPerResource {
				t.Fatalf("seed %d, step %d: %d resources, %d names of %d bytes, and %d healthy IDs", seed, step, len(b.Lists), len(onNode), bytes, healthy)
			}
		}
	}
}

func TestLargeDevicesLeaveOthersTheirOwnResources(t *testing.T) {
	b := inventorytest.NewBench(t)
	b.Serve(withBrokers(inventorytest.NewEntry("default", "before", 1)), inventorytest.Foo0())
	b.Serve(inventorytest.NewEntry("default", "large", api.MaxCapacity), devicesCalled("large", 1)...)
	b.Serve(inventorytest.NewEntry("default", "after", 1), inventorytest.Foo0())
	b.Restart()
	if before, after := ownNames(b, "before"), ownNames(b, "after"); len(before) != 1 || len(after) != 1 {
		t.Errorf("their own resources are %v and %v", before, after)
	}
}
