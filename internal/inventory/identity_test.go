package inventory

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/discovery"
)

func TestSticksThatSwapNumbersKeepTheirPods(t *testing.T) {
	b, entry := newBench(t), newEntry("default", "radio", 1)
	zigbee, zwave := stick("A", "1-1", "ttyUSB0"), stick("B", "1-2", "ttyUSB1")
	b.serve(entry, zigbee, zwave)
	name := instanceOf("radio", zigbee)
	grant := b.mustAllocate("akri.sh/radio", name+"-0")
	b.SetHolders(b.holdersFor(api.Key{Namespace: "home", Name: "hub"}, grant, "akri.sh/radio", name+"-0"))

	b.scan(entry.Key, stick("B", "1-1", "ttyUSB0"))
	if got := b.reach(grant); got != "" {
		t.Errorf("while its stick is away the pod reaches %s", got)
	}
	b.wantNotice("DeviceAbsent", "pod home/hub")
	instance, _ := b.Instance(api.Key{Namespace: "default", Name: name}, "")
	if instance == nil || instance.Status.Presence != api.Absent || instance.Status.Holders[0].Pod != "home/hub" {
		t.Errorf("the Instance of the held stick is %+v", instance)
	}

	b.restart()
	b.scan(entry.Key, stick("B", "1-1", "ttyUSB0"), stick("A", "1-2", "ttyUSB1"))
	if got := b.reach(grant); got != "/dev/ttyUSB1" {
		t.Errorf("the pod reaches %q, want /dev/ttyUSB1", got)
	}
	b.wantList("akri.sh/radio", "+"+name+"-0", "+"+instanceOf("radio", zwave)+"-0")
}

func TestUnheldDeviceComesBackUnderItsName(t *testing.T) {
	b, entry := newBench(t), newEntry("default", "coral", 1)
	before := stick("", "2-1", "bus007")
	b.serve(entry, before)
	b.scan(entry.Key)
	key := api.Key{Namespace: "default", Name: instanceOf("coral", before)}
	if instance, known := b.Instance(key, "coral"); instance != nil || !known {
		t.Errorf("an unclaimed device that left has the Instance %v (known: %v)", instance, known)
	}
	b.pass(time.Hour)
	b.scan(entry.Key, stick("", "2-1", "bus009"))
	b.wantList("akri.sh/coral", "+"+key.Name+"-0")
}

func TestSerialSeenTwiceFallsBackToThePort(t *testing.T) {
	b, entry := newBench(t), newEntry("default", "clone", 1)
	first, second := stick("0001", "1-1", "ttyUSB0"), stick("0001", "1-2", "ttyUSB1")
	first.Nodes[0].StablePath, second.Nodes[0].StablePath = "/dev/serial/by-id/clone", "/dev/serial/by-id/clone"
	b.serve(entry, first)
	grant := b.mustAllocate("akri.sh/clone", instanceOf("clone", first)+"-0")
	if got := b.reach(grant); got != "/dev/serial/by-id/clone" {
		t.Errorf("alone, the stick is reached by %q", got)
	}
	b.scan(entry.Key, first, second)
	if got := b.reach(grant); got != "/dev/ttyUSB0" {
		t.Errorf("beside its twin, the stick is reached by %q", got)
	}
	b.restart()
	b.scan(entry.Key, second)
	if got := b.reach(grant); got != "" {
		t.Errorf("the pod reaches its stick's twin at %s", got)
	}
}

func TestNewcomerWithATakenDigestGetsALongerOne(t *testing.T) {
	b, entry := newBench(t), newEntry("default", "radio", 1)
	b.serve(entry, stick("A", "1-1", "ttyUSB0"))
	b.scan(entry.Key, stick("B", "1-1", "ttyUSB0"))
	b.pass(linger)
	b.flush()
	if list := b.lists["akri.sh/radio"]; len(list) != 1 || len(list[0].ID) != len("radio-12345678-0") {
		t.Errorf("the list is %v", list)
	}
}

func TestRenameMakesWayForAnotherNode(t *testing.T) {
	b, _ := echoBench(t, 1)
	key := api.Key{Namespace: "default", Name: "echo-fbcb99"}
	b.mustAllocate(pooled, id0)
	if b.Rename(key) {
		t.Fatal("a held device was renamed")
	}
	b.releaseAll()
	if !b.Rename(key) || b.Knows(key) || len(b.InstanceKeys()) != 1 {
		t.Fatalf("after the renaming the devices are %v", b.InstanceKeys())
	}
	b.wantList(pooled, "-"+id0, "+"+b.InstanceKeys()[0].Name+"-0")
}

func TestEditThatRegroupsNodesKeepsTheDeviceAndItsHolder(t *testing.T) {
	b, entry := newBench(t), newEntry("default", "radio", 1)
	port := stick("A/tty", "1-1/tty", "ttyUSB0")
	b.serve(entry, port)
	name := instanceOf("radio", port)
	grant := b.mustAllocate("akri.sh/radio", name+"-0")
	entry.Spec.DiscoveryHandler.DiscoveryDetails = "groupRecursive: true"
	b.serve(entry, stick("A", "1-1", "ttyUSB0"))
	b.wantList("akri.sh/radio", "+"+name+"-0")
	if got := b.reach(grant); got != "/dev/ttyUSB0" {
		t.Errorf("the holder reaches %q", got)
	}
}

func TestUnusableDeviceIsRefusedAlone(t *testing.T) {
	for cause, bad := range map[string]discovery.Device{
		"it has no ID": {},
		"NUL":          {ID: "odd", Properties: map[string]string{"NAME": "a\x00b"}},
	} {
		b, key := echoBench(t, 1)
		b.scan(key, bad, foo0())
		b.wantList(pooled, "+"+id0)
		b.wantState(key, api.ReasonDiscoveryFailed, cause)
	}
}

func manyDevices(from, to int) []discovery.Device {
	var devices []discovery.Device
	for i := from; i < to; i++ {
		devices = append(devices, discovery.Device{ID: fmt.Sprint("device", i)})
	}
	return devices
}

func TestLimitsKeepEveryListUnderTheKubeletsLimit(t *testing.T) {
	b, entry := newBench(t), newEntry("default", strings.Repeat("n", 253), 1)
	entry.Spec.PerDeviceResources = new(false)
	b.serve(entry, manyDevices(0, 3)...)
	entry.Spec.Capacity = new(api.MaxCapacity)
	b.Apply(entry, nil, nil)
	b.wantState(entry.Key, api.ReasonLimitExceeded, "3 devices match and only 2 are offered")
	for round := 1; round <= 3; round++ {
		b.scan(entry.Key, manyDevices(3*round, 3*round+3)...)
	}
	b.flush()
	const fieldBytes = 6 + len("Unhealthy") // Tags and lengths of one protobuf entry.
	size := 0
	for _, device := range b.lists[api.PooledResource(entry.Key.Name)] {
		size += len(device.ID) + fieldBytes
	}
	if size == 0 || size >= 4<<20 {
		t.Errorf("the list has %d bytes", size)
	}
	entry.Spec.Capacity = new(1)
	b.Apply(entry, nil, nil)
	if report := b.reportOf(entry.Key); report.Devices != 3 || report.Reason != api.ReasonDevicesFound {
		t.Errorf("with room again, the report is %+v", report)
	}
}

func TestPastDevicesAreRememberedWithinABound(t *testing.T) {
	b, entry := newBench(t), newEntry("default", "many", 1)
	b.serve(entry, manyDevices(0, 2*maxRemembered)...)
	b.scan(entry.Key)
	b.pass(linger)
	b.flush()
	if len(b.lists) != 1 || len(b.InstanceKeys()) != maxRemembered {
		t.Errorf("%d resources and %d records remain", len(b.lists), len(b.InstanceKeys()))
	}
}

func TestTwoConfigurationsOnOneDeviceAreWarned(t *testing.T) {
	b, one, two := newBench(t), newEntry("default", "one", 1), newEntry("default", "two", 1)
	b.serve(one, stick("A", "1-1", "ttyUSB0"))
	b.flush()
	b.serve(two, stick("A", "1-1", "ttyUSB0"))
	b.wantNotice("ConfigurationWarning", "default/one also matches /dev/ttyUSB0")
	b.wantNotice("ConfigurationWarning", "default/two also matches /dev/ttyUSB0")
	b.Delete(one.Key)
	if warnings := b.reportOf(two.Key).Warnings; len(warnings) > 0 {
		t.Errorf("the warning stays: %v", warnings)
	}
}

func TestOneChangeTouchesOneDevice(t *testing.T) {
	b, entry := newBench(t), newEntry("default", "many", 1)
	b.serve(newEntry("default", "bystander", 1), foo0())
	b.serve(entry, manyDevices(0, 100)...)
	b.flush()
	b.scan(entry.Key, manyDevices(0, 101)...)
	if c := b.flush(); len(c.Instances) != 1 || len(c.Resources) != 2 || len(c.Links) != 1 || len(c.Configurations) != 1 {
		t.Errorf("one plug changed %d Instances, %d resources, %d links, %v", len(c.Instances), len(c.Resources), len(c.Links), c.Configurations)
	}
}

func TestIdentityWithStrayBytesSurvivesARestart(t *testing.T) {
	b, entry := newBench(t), newEntry("default", "radio", 1)
	odd := stick("A\xff", "1-1", "ttyUSB0")
	odd.Properties["NAME"] = "caf\xe9"
	b.serve(entry, odd)
	grant := b.mustAllocate("akri.sh/radio", instanceOf("radio", odd)+"-0")
	b.restart()
	b.scan(entry.Key, odd)
	if got := b.reach(grant); got != "/dev/ttyUSB0" || grant.Env["NAME"] != "caf\uFFFD" {
		t.Errorf("the pod reaches %q, with %q", got, grant.Env)
	}
}
