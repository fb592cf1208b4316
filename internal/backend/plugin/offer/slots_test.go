package offer_test

import (
	"bytes"
	"errors"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/petiole/petiole/internal/backend/plugin/offer"
	"github.com/petiole/petiole/internal/testkit/inventorytest"
	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/deviceplugin"
	"github.com/petiole/petiole/pkg/discovery"
)

func TestCapacityHoldsAcrossBothResources(t *testing.T) {
	b, _ := inventorytest.NewEcho(t, 2)
	b.WantList(pooled, "+"+id0, "+"+id1)
	b.MustAllocate(pooled, id1)
	b.WantList(pooled, "+"+id0, "+"+id1)
	b.WantList(own, "+"+id0, "-"+id1)
	b.MustAllocate(own, id1) // An ID is a ticket for any free slot.
	b.WantList(pooled, "-"+id0, "+"+id1)
	b.WantList(own, "-"+id0, "+"+id1)
	b.MustRefuse("no free slot", own, id0)

	instance, _ := b.Instance(api.Key{Namespace: "default", Name: "echo-fbcb99"}, "")
	if want := map[string]string{id1: "C:" + id1 + ":node-a", id0: "node-a"}; !maps.Equal(instance.Spec.DeviceUsage, want) {
		t.Errorf("deviceUsage is %v, want %v", instance.Spec.DeviceUsage, want)
	}
	if instance.Spec.CDIName != "akri.sh/echo=fbcb99" {
		t.Errorf("cdiName is %q", instance.Spec.CDIName)
	}
}

func TestHeldIDIsGrantedAgainToItsNextHolder(t *testing.T) {
	b, _ := inventorytest.NewEcho(t, 1)
	for range 3 {
		b.MustAllocate(pooled, id0)
	}
	b.WantList(own, "-"+id0)
}

func TestRefusedRequestTakesNothing(t *testing.T) {
	b, _ := inventorytest.NewEcho(t, 1)
	b.MustRefuse("is gone", pooled, id0, "echo-000000-0")
	b.WantList(own, "+"+id0)
}

func TestHeldIDStaysHealthyUntilItIsReleased(t *testing.T) {
	for name, loss := range map[string]func(*inventorytest.Bench, api.Key){
		"unplugged": func(b *inventorytest.Bench, key api.Key) { b.Scan(key) },
		"deleted":   func(b *inventorytest.Bench, key api.Key) { b.Delete(key) },
		"capacity cut": func(b *inventorytest.Bench, key api.Key) {
			b.Apply(inventorytest.NewEntry(key.Namespace, key.Name, 0), nil, nil)
		},
		"own resources off": func(b *inventorytest.Bench, key api.Key) {
			entry := inventorytest.NewEntry(key.Namespace, key.Name, 2)
			entry.Spec.PerDeviceResources = new(false)
			b.Apply(entry, nil, nil)
		},
		"node no longer selected": func(b *inventorytest.Bench, key api.Key) {
			entry := inventorytest.NewEntry(key.Namespace, key.Name, 2)
			entry.Spec.NodeSelector = map[string]string{"zone": "b"}
			b.SetLabels(map[string]string{"zone": "a"})
			b.Apply(entry, nil, nil)
		},
	} {
		t.Run(name, func(t *testing.T) {
			b, key := inventorytest.NewEcho(t, 2)
			b.MustAllocate(own, id1)
			loss(b, key)
			b.WantList(own, "-"+id0, "+"+id1)
			b.Pass(time.Hour)
			b.Restart()
			b.WantList(own, "+"+id1)
			b.ReleaseAll()
			b.WantList(own, "-"+id1)
			b.Pass(offer.Linger)
			b.WantGone(own)
		})
	}
}

func TestHeldIDThatCannotBeGrantedAgainTurnsUnhealthyAtOnce(t *testing.T) {
	b, key := inventorytest.NewEcho(t, 1)
	b.MustAllocate(pooled, id0)
	b.Scan(key)
	b.MustRefuse("is gone", pooled, id0)
	b.WantList(pooled, "-"+id0)
	b.WantNotice("AllocationRefused", "echo-fbcb99 is gone")
}

func TestIDLingersForItsWholeTimeAfterEachWithdrawal(t *testing.T) {
	b, key := inventorytest.NewEcho(t, 1)
	b.Scan(key)
	b.Pass(offer.Linger - time.Second)
	b.Scan(key, inventorytest.Foo0())
	b.Scan(key)
	b.Pass(offer.Linger - time.Second)
	b.WantList(pooled, "-"+id0)
	b.Pass(time.Second)
	b.WantList(pooled)
	if _, due := b.NextExpiry(); due {
		t.Error("an expiry is still due")
	}
}

func TestFailedScanRemovesNothing(t *testing.T) {
	b, key := inventorytest.NewEcho(t, 1)
	b.Observe(key, discovery.Result{Err: errors.New("sysfs is unreadable")})
	b.WantList(pooled, "+"+id0)
	b.WantNotice("DiscoveryFailed", "sysfs is unreadable")
	b.Scan(key, inventorytest.Foo0())
	b.WantNotice("Recovered", "DiscoveryFailed")
}

func TestPartialListAddsAndRemovesNothing(t *testing.T) {
	b, key := inventorytest.NewEcho(t, 1)
	b.Observe(key, discovery.Result{Partial: true, Devices: []discovery.Device{{ID: "foo1"}}})
	b.WantList(pooled, "+"+id0, "+"+inventorytest.InstanceOf("echo", discovery.Device{ID: "foo1"})+"-0")
	if _, known := b.Instance(api.Key{Namespace: "default", Name: "echo-000000"}, "echo"); known {
		t.Error("an Instance is judged by a partial list")
	}
}

func TestHolderIsOutdatedWhileItsDeviceHasAnotherNumber(t *testing.T) {
	b, entry := inventorytest.NewBench(t), inventorytest.NewEntry("default", "radio", 1)
	first := inventorytest.Stick("A", "1-1", "ttyUSB0")
	b.Serve(entry, first)
	key := api.Key{Namespace: "default", Name: inventorytest.InstanceOf("radio", first)}
	want := func(outdated bool) {
		t.Helper()
		if instance, _ := b.Instance(key, ""); instance.Status.Holders[0].Outdated != outdated {
			t.Errorf("the holders are %+v", instance.Status.Holders)
		}
	}
	b.MustAllocate("akri.sh/radio", key.Name+"-0")
	b.Scan(entry.Key, inventorytest.Stick("A", "1-2", "ttyUSB0"))
	want(false)
	b.Restart()
	b.Synced()
	b.Scan(entry.Key, inventorytest.Stick("A", "1-2", "ttyUSB1"))
	want(true)
	b.MustAllocate("akri.sh/radio", key.Name+"-0")
	want(false)
}

func TestBadEditChangesNothing(t *testing.T) {
	b, key := inventorytest.NewEcho(t, 1)
	edit := inventorytest.NewEntry(key.Namespace, key.Name, -1)
	b.Apply(edit, nil, edit.Spec.Validate())
	b.WantList(pooled, "+"+id0)
	b.WantState(key, api.ReasonInvalid, "spec.capacity: is -1")
	b.Restart()
	b.MustAllocate(pooled, id0)
}

func TestClaimsAreRebuiltWithoutTheStateFile(t *testing.T) {
	entry := inventorytest.NewEntry("default", "zigbee", 1)
	first, moved := inventorytest.Stick("A", "1-1", "ttyUSB0"), inventorytest.Stick("A", "1-2", "ttyUSB3")
	name := inventorytest.InstanceOf("zigbee", first)

	t.Run("from the Instance", func(t *testing.T) {
		b := inventorytest.NewBench(t)
		b.Serve(entry, first)
		b.MustAllocate("akri.sh/zigbee", name+"-0")
		instance, _ := b.Instance(api.Key{Namespace: "default", Name: name}, "")
		b.Blank()
		b.Recall(instance)
		b.WantList("akri.sh/zigbee", "+"+name+"-0")
		b.Apply(entry, nil, nil)
		b.Synced()
		if _, known := b.Instance(instance.Key(), "zigbee"); known {
			t.Error("the Instance is judged before any scan")
		}
		b.Scan(entry.Key, moved)
		b.WantList("akri.sh/"+name, "-"+name+"-0")
	})
	t.Run("from the kubelet", func(t *testing.T) {
		b := inventorytest.NewBench(t)
		b.SetHolders(b.HoldersFor(api.Key{Name: "hub"}, deviceplugin.Grant{}, "akri.sh/zigbee", name+"-0"))
		b.Serve(entry, first)
		b.WantList("akri.sh/"+name, "-"+name+"-0")
	})
}

func TestPreferPicksDistinctDevicesThenTheLeastLoaded(t *testing.T) {
	b, entry := inventorytest.NewBench(t), inventorytest.NewEntry("default", "gpu", 3)
	x, y := inventorytest.Stick("X", "1-1", "ttyUSB0"), inventorytest.Stick("Y", "1-2", "ttyUSB1")
	b.Serve(entry, x, y)
	xs, ys := inventorytest.InstanceOf("gpu", x), inventorytest.InstanceOf("gpu", y)
	available := []string{xs + "-0", xs + "-1", ys + "-0", ys + "-1"}
	check := func(mustInclude []string, size int, want ...string) {
		t.Helper()
		got := b.Prefer("akri.sh/gpu", available, mustInclude, size)
		slices.Sort(got)
		slices.Sort(want)
		if !slices.Equal(got, want) {
			t.Errorf("preferred %v, want %v", got, want)
		}
	}
	check(nil, 2, xs+"-0", ys+"-0")
	check([]string{ys + "-1"}, 2, xs+"-0", ys+"-1")
	for _, busy := range [][2]string{{xs, ys}, {ys, xs}} {
		b.MustAllocate("akri.sh/"+busy[0], busy[0]+"-0")
		check(nil, 1, busy[1]+"-0")
		b.ReleaseAll()
	}
	// A held ID whose holder has ended costs no slot.
	b.MustAllocate("akri.sh/gpu", xs+"-1")
	check(nil, 2, xs+"-1", ys+"-0")
}

func TestSeveralDevicesInOneContainer(t *testing.T) {
	b, entry := inventorytest.NewBench(t), inventorytest.NewEntry("default", "zigbee", 2)
	entry.Spec.ContainerPath, entry.Spec.BrokerProperties = "/dev/zigbee", map[string]string{"BAUD": "115200"}
	x, y := inventorytest.Stick("X", "1-1", "ttyUSB0"), inventorytest.Stick("Y", "1-2", "ttyUSB1")
	common := discovery.Node{Path: "/dev/vfio/vfio", Permissions: "rwm", Common: true}
	x.Nodes, y.Nodes = append(x.Nodes, common), append(y.Nodes, common)
	b.Serve(entry, x, y)
	names := []string{inventorytest.InstanceOf("zigbee", x), inventorytest.InstanceOf("zigbee", y)}
	slices.Sort(names)
	grant := b.MustAllocate("akri.sh/zigbee", names[0]+"-0", names[0]+"-1", names[1]+"-0")

	var paths []string
	for _, spec := range grant.Devices {
		paths = append(paths, spec.ContainerPath)
	}
	if want := []string{"/dev/zigbee", "/dev/vfio/vfio", "/dev/zigbee1"}; !slices.Equal(paths, want) {
		t.Errorf("the container gets %+v, want %v", grant.Devices, want)
	}
	suffix := func(i int) string { return "_" + strings.ToUpper(strings.TrimPrefix(names[i], "zigbee-")) }
	want := map[string]string{
		"UDEV_DEVNODE": "/dev/zigbee", "UDEV_DEVNODE" + suffix(0): "/dev/zigbee", "UDEV_DEVNODE" + suffix(1): "/dev/zigbee1",
		"BAUD": "115200", "BAUD" + suffix(0): "115200", "BAUD" + suffix(1): "115200",
	}
	if !maps.Equal(grant.Env, want) {
		t.Errorf("the variables are %v, want %v", grant.Env, want)
	}
}

func TestPasswordsInPlaceAreNotSavedAndComeBackDespiteABadEdit(t *testing.T) {
	b, entry := inventorytest.NewBench(t), inventorytest.NewEntry("default", "echo", 1)
	entry.Spec.DiscoveryHandler.DiscoveryProperties = []api.DiscoveryProperty{{Name: "password", Value: new("hunter")}}
	b.Serve(entry, inventorytest.Foo0())
	b.Restart()
	if strings.Contains(string(b.StateFile), "hunter") || b.Discovery(entry.Key) != nil {
		t.Fatalf("discovery is %v, from %s", b.Discovery(entry.Key), b.StateFile)
	}
	entry.Spec.ContainerPath = "relative"
	b.Apply(entry, nil, entry.Spec.Validate())
	if settings := b.Discovery(entry.Key); settings == nil || *settings.DiscoveryProperties[0].Value != "hunter" {
		t.Errorf("discovery is %v", settings)
	}
}

func TestEveryEditOfTheHandlersSettingsAsksForAFreshScan(t *testing.T) {
	b, key := inventorytest.NewEcho(t, 1)
	b.Flush()
	entry := inventorytest.NewEntry(key.Namespace, key.Name, 1)
	entry.Spec.DiscoveryHandler.DiscoveryProperties = []api.DiscoveryProperty{}
	b.Apply(entry, nil, nil)
	if !slices.Equal(b.Flush().Rescans, []api.Key{key}) {
		t.Error("the handler, seeing an equal request, would never report again")
	}
}

func TestASavedSpecThatIsNowRefusedKeepsItsHoldersAndHarmsNoOther(t *testing.T) {
	b, key := inventorytest.NewEcho(t, 2)
	other := inventorytest.NewEntry("default", "other", 1)
	b.Serve(other, inventorytest.Foo0())
	b.MustAllocate(pooled, id0)
	b.StateFile = bytes.Replace(b.StateFile, []byte(`"capacity":2`), []byte(`"capacity":2,"containerPath":"relative"`), 1)
	b.Restart()
	b.WantList(pooled, "+"+id0)
	b.WantList("akri.sh/other", "+other-fbcb99-0")
	b.Apply(inventorytest.NewEntry(key.Namespace, key.Name, 2), nil, nil)
	b.Scan(key, inventorytest.Foo0())
	b.WantList(pooled, "+"+id0, "+"+id1)
}

func TestChangesThatWereNotActedOnComeAgain(t *testing.T) {
	b, _ := inventorytest.NewEcho(t, 1)
	offered, changes := b.Offers.Changes(), b.Inventory.Changes()
	b.Offers.Repeat(offered)
	b.Inventory.Repeat(changes)
	b.WantList(pooled, "+"+id0)
	if b.StateFile == nil {
		t.Error("nothing was saved")
	}
}
