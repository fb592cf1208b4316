package inventory

import (
	"bytes"
	"errors"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/deviceplugin"
	"github.com/petiole/petiole/pkg/discovery"
)

// foo0 on node-a has the digest fbcb99 in Akri's contract.
const (
	pooled   = "akri.sh/echo"
	own      = "akri.sh/echo-fbcb99"
	id0, id1 = "echo-fbcb99-0", "echo-fbcb99-1"
)

func echoBench(t *testing.T, capacity int) (*bench, api.Key) {
	t.Helper()
	b, entry := newBench(t), newEntry("default", "echo", capacity)
	b.serve(entry, foo0())
	return b, entry.Key
}

func foo0() discovery.Device {
	return discovery.Device{ID: "foo0", Properties: map[string]string{"DEBUG_ECHO_DESCRIPTION": "foo0"}}
}

func TestCapacityHoldsAcrossBothResources(t *testing.T) {
	b, _ := echoBench(t, 2)
	b.wantList(pooled, "+"+id0, "+"+id1)
	b.mustAllocate(pooled, id1)
	b.wantList(pooled, "+"+id0, "+"+id1)
	b.wantList(own, "+"+id0, "-"+id1)
	b.mustAllocate(own, id1) // An ID is a ticket for any free slot.
	b.wantList(pooled, "-"+id0, "+"+id1)
	b.wantList(own, "-"+id0, "+"+id1)
	b.mustRefuse("no free slot", own, id0)

	instance, _ := b.Instance(api.Key{Namespace: "default", Name: "echo-fbcb99"}, "")
	if want := map[string]string{id1: "C:" + id1 + ":node-a", id0: "node-a"}; !maps.Equal(instance.Spec.DeviceUsage, want) {
		t.Errorf("deviceUsage is %v, want %v", instance.Spec.DeviceUsage, want)
	}
	if instance.Spec.CDIName != "akri.sh/echo=fbcb99" {
		t.Errorf("cdiName is %q", instance.Spec.CDIName)
	}
}

func TestHeldIDIsGrantedAgainToItsNextHolder(t *testing.T) {
	b, _ := echoBench(t, 1)
	for range 3 {
		b.mustAllocate(pooled, id0)
	}
	b.wantList(own, "-"+id0)
}

func TestRefusedRequestTakesNothing(t *testing.T) {
	b, _ := echoBench(t, 1)
	b.mustRefuse("is gone", pooled, id0, "echo-000000-0")
	b.wantList(own, "+"+id0)
}

func TestHeldIDStaysHealthyUntilItIsReleased(t *testing.T) {
	for name, loss := range map[string]func(*bench, api.Key){
		"unplugged":    func(b *bench, key api.Key) { b.scan(key) },
		"deleted":      func(b *bench, key api.Key) { b.Delete(key) },
		"capacity cut": func(b *bench, key api.Key) { b.Apply(newEntry(key.Namespace, key.Name, 0), nil, nil) },
		"own resources off": func(b *bench, key api.Key) {
			entry := newEntry(key.Namespace, key.Name, 2)
			entry.Spec.PerDeviceResources = new(false)
			b.Apply(entry, nil, nil)
		},
		"node no longer selected": func(b *bench, key api.Key) {
			entry := newEntry(key.Namespace, key.Name, 2)
			entry.Spec.NodeSelector = map[string]string{"zone": "b"}
			b.SetLabels(map[string]string{"zone": "a"})
			b.Apply(entry, nil, nil)
		},
	} {
		t.Run(name, func(t *testing.T) {
			b, key := echoBench(t, 2)
			b.mustAllocate(own, id1)
			loss(b, key)
			b.wantList(own, "-"+id0, "+"+id1)
			b.pass(time.Hour)
			b.restart()
			b.wantList(own, "+"+id1)
			b.releaseAll()
			b.wantList(own, "-"+id1)
			b.pass(linger)
			b.wantGone(own)
		})
	}
}

func TestHeldIDThatCannotBeGrantedAgainTurnsUnhealthyAtOnce(t *testing.T) {
	b, key := echoBench(t, 1)
	b.mustAllocate(pooled, id0)
	b.scan(key)
	b.mustRefuse("is gone", pooled, id0)
	b.wantList(pooled, "-"+id0)
	b.wantNotice("AllocationRefused", "echo-fbcb99 is gone")
}

func TestIDLingersForItsWholeTimeAfterEachWithdrawal(t *testing.T) {
	b, key := echoBench(t, 1)
	b.scan(key)
	b.pass(linger - time.Second)
	b.scan(key, foo0())
	b.scan(key)
	b.pass(linger - time.Second)
	b.wantList(pooled, "-"+id0)
	b.pass(time.Second)
	b.wantList(pooled)
	if _, due := b.NextExpiry(); due {
		t.Error("an expiry is still due")
	}
}

func TestFailedScanRemovesNothing(t *testing.T) {
	b, key := echoBench(t, 1)
	b.Observe(key, discovery.Result{Err: errors.New("sysfs is unreadable")})
	b.wantList(pooled, "+"+id0)
	b.wantNotice("DiscoveryFailed", "sysfs is unreadable")
	b.scan(key, foo0())
	b.wantNotice("Recovered", "DiscoveryFailed")
}

func TestPartialListAddsAndRemovesNothing(t *testing.T) {
	b, key := echoBench(t, 1)
	b.Observe(key, discovery.Result{Partial: true, Devices: []discovery.Device{{ID: "foo1"}}})
	b.wantList(pooled, "+"+id0, "+"+instanceOf("echo", discovery.Device{ID: "foo1"})+"-0")
	if _, known := b.Instance(api.Key{Namespace: "default", Name: "echo-000000"}, "echo"); known {
		t.Error("an Instance is judged by a partial list")
	}
}

func TestHolderIsOutdatedWhileItsDeviceHasAnotherNumber(t *testing.T) {
	b, entry := newBench(t), newEntry("default", "radio", 1)
	first := stick("A", "1-1", "ttyUSB0")
	b.serve(entry, first)
	key := api.Key{Namespace: "default", Name: instanceOf("radio", first)}
	want := func(outdated bool) {
		t.Helper()
		if instance, _ := b.Instance(key, ""); instance.Status.Holders[0].Outdated != outdated {
			t.Errorf("the holders are %+v", instance.Status.Holders)
		}
	}
	b.mustAllocate("akri.sh/radio", key.Name+"-0")
	b.scan(entry.Key, stick("A", "1-2", "ttyUSB0"))
	want(false)
	b.restart()
	b.Synced()
	b.scan(entry.Key, stick("A", "1-2", "ttyUSB1"))
	want(true)
	b.mustAllocate("akri.sh/radio", key.Name+"-0")
	want(false)
}

func TestBadEditChangesNothing(t *testing.T) {
	b, key := echoBench(t, 1)
	edit := newEntry(key.Namespace, key.Name, -1)
	b.Apply(edit, nil, edit.Spec.Validate())
	b.wantList(pooled, "+"+id0)
	b.wantState(key, api.ReasonInvalid, "spec.capacity: is -1")
	b.restart()
	b.mustAllocate(pooled, id0)
}

func TestClaimsAreRebuiltWithoutTheStateFile(t *testing.T) {
	entry := newEntry("default", "zigbee", 1)
	first, moved := stick("A", "1-1", "ttyUSB0"), stick("A", "1-2", "ttyUSB3")
	name := instanceOf("zigbee", first)

	t.Run("from the Instance", func(t *testing.T) {
		b := newBench(t)
		b.serve(entry, first)
		b.mustAllocate("akri.sh/zigbee", name+"-0")
		instance, _ := b.Instance(api.Key{Namespace: "default", Name: name}, "")
		b.blank()
		b.Recall(instance)
		b.wantList("akri.sh/zigbee", "+"+name+"-0")
		b.Apply(entry, nil, nil)
		b.Synced()
		if _, known := b.Instance(instance.Key(), "zigbee"); known {
			t.Error("the Instance is judged before any scan")
		}
		b.scan(entry.Key, moved)
		b.wantList("akri.sh/"+name, "-"+name+"-0")
	})
	t.Run("from the kubelet", func(t *testing.T) {
		b := newBench(t)
		b.SetHolders(b.holdersFor(api.Key{Name: "hub"}, deviceplugin.Grant{}, "akri.sh/zigbee", name+"-0"))
		b.serve(entry, first)
		b.wantList("akri.sh/"+name, "-"+name+"-0")
	})
}

func TestPreferPicksDistinctDevicesThenTheLeastLoaded(t *testing.T) {
	b, entry := newBench(t), newEntry("default", "gpu", 3)
	x, y := stick("X", "1-1", "ttyUSB0"), stick("Y", "1-2", "ttyUSB1")
	b.serve(entry, x, y)
	xs, ys := instanceOf("gpu", x), instanceOf("gpu", y)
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
		b.mustAllocate("akri.sh/"+busy[0], busy[0]+"-0")
		check(nil, 1, busy[1]+"-0")
		b.releaseAll()
	}
	// A held ID whose holder has ended costs no slot.
	b.mustAllocate("akri.sh/gpu", xs+"-1")
	check(nil, 2, xs+"-1", ys+"-0")
}

func TestSeveralDevicesInOneContainer(t *testing.T) {
	b, entry := newBench(t), newEntry("default", "zigbee", 2)
	entry.Spec.ContainerPath, entry.Spec.BrokerProperties = "/dev/zigbee", map[string]string{"BAUD": "115200"}
	x, y := stick("X", "1-1", "ttyUSB0"), stick("Y", "1-2", "ttyUSB1")
	common := discovery.Node{Path: "/dev/vfio/vfio", Permissions: "rwm", Common: true}
	x.Nodes, y.Nodes = append(x.Nodes, common), append(y.Nodes, common)
	b.serve(entry, x, y)
	names := []string{instanceOf("zigbee", x), instanceOf("zigbee", y)}
	slices.Sort(names)
	grant := b.mustAllocate("akri.sh/zigbee", names[0]+"-0", names[0]+"-1", names[1]+"-0")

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
	b, entry := newBench(t), newEntry("default", "echo", 1)
	entry.Spec.DiscoveryHandler.DiscoveryProperties = []api.DiscoveryProperty{{Name: "password", Value: new("hunter")}}
	b.serve(entry, foo0())
	b.restart()
	if strings.Contains(string(b.saved), "hunter") || b.Discovery(entry.Key) != nil {
		t.Fatalf("discovery is %v, from %s", b.Discovery(entry.Key), b.saved)
	}
	entry.Spec.ContainerPath = "relative"
	b.Apply(entry, nil, entry.Spec.Validate())
	if settings := b.Discovery(entry.Key); settings == nil || *settings.DiscoveryProperties[0].Value != "hunter" {
		t.Errorf("discovery is %v", settings)
	}
}

func TestEveryEditOfTheHandlersSettingsAsksForAFreshScan(t *testing.T) {
	b, key := echoBench(t, 1)
	b.flush()
	entry := newEntry(key.Namespace, key.Name, 1)
	entry.Spec.DiscoveryHandler.DiscoveryProperties = []api.DiscoveryProperty{}
	b.Apply(entry, nil, nil)
	if !slices.Equal(b.flush().Rescans, []api.Key{key}) {
		t.Error("the handler, seeing an equal request, would never report again")
	}
}

func TestASavedSpecThatIsNowRefusedKeepsItsHoldersAndHarmsNoOther(t *testing.T) {
	b, key := echoBench(t, 2)
	other := newEntry("default", "other", 1)
	b.serve(other, foo0())
	b.mustAllocate(pooled, id0)
	b.saved = bytes.Replace(b.saved, []byte(`"capacity":2`), []byte(`"capacity":2,"containerPath":"relative"`), 1)
	b.restart()
	b.wantList(pooled, "+"+id0)
	b.wantList("akri.sh/other", "+other-fbcb99-0")
	b.Apply(newEntry(key.Namespace, key.Name, 2), nil, nil)
	b.scan(key, foo0())
	b.wantList(pooled, "+"+id0, "+"+id1)
}

func TestChangesThatWereNotActedOnComeAgain(t *testing.T) {
	b, _ := echoBench(t, 1)
	b.Repeat(b.Changes())
	b.wantList(pooled, "+"+id0)
	if b.saved == nil {
		t.Error("nothing was saved")
	}
}
