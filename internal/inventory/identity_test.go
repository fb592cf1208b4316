package inventory_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/petiole/petiole/internal/backend/plugin/offer"
	"github.com/petiole/petiole/internal/inventory"
	"github.com/petiole/petiole/internal/testkit/inventorytest"
	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/discovery"
)

func TestSticksThatSwapNumbersKeepTheirPods(t *testing.T) {
	b, entry := inventorytest.NewBench(t), inventorytest.NewEntry("default", "radio", 1)
	zigbee, zwave := inventorytest.Stick("A", "1-1", "ttyUSB0"), inventorytest.Stick("B", "1-2", "ttyUSB1")
	b.Serve(entry, zigbee, zwave)
	name := inventorytest.InstanceOf("radio", zigbee)
	grant := b.MustAllocate("akri.sh/radio", name+"-0")
	b.SetHolders(b.HoldersFor(api.Key{Namespace: "home", Name: "hub"}, grant, "akri.sh/radio", name+"-0"))

	b.Scan(entry.Key, inventorytest.Stick("B", "1-1", "ttyUSB0"))
	if got := b.Reach(grant); got != "" {
		t.Errorf("while its stick is away the pod reaches %s", got)
	}
	b.WantNotice("DeviceAbsent", "pod home/hub")
	instance, _ := b.Instance(api.Key{Namespace: "default", Name: name}, "")
	if instance == nil || instance.Status.Presence != api.Absent || instance.Status.Holders[0].Pod != "home/hub" {
		t.Errorf("the Instance of the held stick is %+v", instance)
	}

	b.Restart()
	b.Scan(entry.Key, inventorytest.Stick("B", "1-1", "ttyUSB0"), inventorytest.Stick("A", "1-2", "ttyUSB1"))
	if got := b.Reach(grant); got != "/dev/ttyUSB1" {
		t.Errorf("the pod reaches %q, want /dev/ttyUSB1", got)
	}
	b.WantList("akri.sh/radio", "+"+name+"-0", "+"+inventorytest.InstanceOf("radio", zwave)+"-0")
}

func TestUnheldDeviceComesBackUnderItsName(t *testing.T) {
	b, entry := inventorytest.NewBench(t), inventorytest.NewEntry("default", "coral", 1)
	before := inventorytest.Stick("", "2-1", "bus007")
	b.Serve(entry, before)
	b.Scan(entry.Key)
	key := api.Key{Namespace: "default", Name: inventorytest.InstanceOf("coral", before)}
	if instance, known := b.Instance(key, "coral"); instance != nil || !known {
		t.Errorf("an unclaimed device that left has the Instance %v (known: %v)", instance, known)
	}
	b.Pass(time.Hour)
	b.Scan(entry.Key, inventorytest.Stick("", "2-1", "bus009"))
	b.WantList("akri.sh/coral", "+"+key.Name+"-0")
}

func TestSerialSeenTwiceFallsBackToThePort(t *testing.T) {
	b, entry := inventorytest.NewBench(t), inventorytest.NewEntry("default", "clone", 1)
	first, second := inventorytest.Stick("0001", "1-1", "ttyUSB0"), inventorytest.Stick("0001", "1-2", "ttyUSB1")
	first.Nodes[0].StablePath, second.Nodes[0].StablePath = "/dev/serial/by-id/clone", "/dev/serial/by-id/clone"
	b.Serve(entry, first)
	grant := b.MustAllocate("akri.sh/clone", inventorytest.InstanceOf("clone", first)+"-0")
	if got := b.Reach(grant); got != "/dev/serial/by-id/clone" {
		t.Errorf("alone, the stick is reached by %q", got)
	}
	b.Scan(entry.Key, first, second)
	if got := b.Reach(grant); got != "/dev/ttyUSB0" {
		t.Errorf("beside its twin, the stick is reached by %q", got)
	}
	b.Restart()
	b.Scan(entry.Key, second)
	if got := b.Reach(grant); got != "" {
		t.Errorf("the pod reaches its stick's twin at %s", got)
	}
}

func TestNewcomerWithATakenDigestGetsALongerOne(t *testing.T) {
	b, entry := inventorytest.NewBench(t), inventorytest.NewEntry("default", "radio", 1)
	b.Serve(entry, inventorytest.Stick("A", "1-1", "ttyUSB0"))
	b.Scan(entry.Key, inventorytest.Stick("B", "1-1", "ttyUSB0"))
	b.Pass(offer.Linger)
	b.Flush()
	if list := b.Lists["akri.sh/radio"]; len(list) != 1 || len(list[0].ID) != len("radio-12345678-0") {
		t.Errorf("the list is %v", list)
	}
}

func TestRenameMakesWayForAnotherNode(t *testing.T) {
	b, _ := inventorytest.NewEcho(t, 1)
	key := api.Key{Namespace: "default", Name: "echo-fbcb99"}
	b.MustAllocate(pooled, id0)
	if b.Rename(key) {
		t.Fatal("a held device was renamed")
	}
	b.ReleaseAll()
	if !b.Rename(key) || b.Device(key) != nil || len(b.InstanceKeys()) != 1 {
		t.Fatalf("after the renaming the devices are %v", b.InstanceKeys())
	}
	b.WantList(pooled, "-"+id0, "+"+b.InstanceKeys()[0].Name+"-0")
}

func TestEditThatRegroupsNodesKeepsTheDeviceAndItsHolder(t *testing.T) {
	b, entry := inventorytest.NewBench(t), inventorytest.NewEntry("default", "radio", 1)
	port := inventorytest.Stick("A/tty", "1-1/tty", "ttyUSB0")
	b.Serve(entry, port)
	name := inventorytest.InstanceOf("radio", port)
	grant := b.MustAllocate("akri.sh/radio", name+"-0")
	entry.Spec.DiscoveryHandler.DiscoveryDetails = "groupRecursive: true"
	b.Serve(entry, inventorytest.Stick("A", "1-1", "ttyUSB0"))
	b.WantList("akri.sh/radio", "+"+name+"-0")
	if got := b.Reach(grant); got != "/dev/ttyUSB0" {
		t.Errorf("the holder reaches %q", got)
	}
}

func TestUnusableDeviceIsRefusedAlone(t *testing.T) {
	for cause, bad := range map[string]discovery.Device{
		"it has no ID": {},
		"NUL":          {ID: "odd", Properties: map[string]string{"NAME": "a\x00b"}},
	} {
		b, key := inventorytest.NewEcho(t, 1)
		b.Scan(key, bad, inventorytest.Foo0())
		b.WantList(pooled, "+"+id0)
		b.WantState(key, api.ReasonDiscoveryFailed, cause)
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
	b, entry := inventorytest.NewBench(t), inventorytest.NewEntry("default", strings.Repeat("n", 253), 1)
	entry.Spec.PerDeviceResources = new(false)
	b.Serve(entry, manyDevices(0, 3)...)
	entry.Spec.Capacity = new(api.MaxCapacity)
	b.Apply(entry, nil, nil)
	b.WantState(entry.Key, api.ReasonLimitExceeded, "3 devices match and only 2 are offered")
	for round := 1; round <= 3; round++ {
		b.Scan(entry.Key, manyDevices(3*round, 3*round+3)...)
	}
	b.Flush()
	const fieldBytes = 6 + len("Unhealthy") // Tags and lengths of one protobuf entry.
	size := 0
	for _, device := range b.Lists[api.PooledResource(entry.Key.Name)] {
		size += len(device.ID) + fieldBytes
	}
	if size == 0 || size >= 4<<20 {
		t.Errorf("the list has %d bytes", size)
	}
	entry.Spec.Capacity = new(1)
	b.Apply(entry, nil, nil)
	if report := b.ReportOf(entry.Key); report.Devices != 3 || report.Reason != api.ReasonDevicesFound {
		t.Errorf("with room again, the report is %+v", report)
	}
}

func TestPastDevicesAreRememberedWithinABound(t *testing.T) {
	b, entry := inventorytest.NewBench(t), inventorytest.NewEntry("default", "many", 1)
	b.Serve(entry, manyDevices(0, 2*inventory.MaxRemembered)...)
	b.Scan(entry.Key)
	b.Pass(offer.Linger)
	b.Flush()
	if len(b.Lists) != 1 || len(b.InstanceKeys()) != inventory.MaxRemembered {
		t.Errorf("%d resources and %d records remain", len(b.Lists), len(b.InstanceKeys()))
	}
}

func TestTwoConfigurationsOnOneDeviceAreWarned(t *testing.T) {
	b, one, two := inventorytest.NewBench(t), inventorytest.NewEntry("default", "one", 1), inventorytest.NewEntry("default", "two", 1)
	b.Serve(one, inventorytest.Stick("A", "1-1", "ttyUSB0"))
	b.Flush()
	b.Serve(two, inventorytest.Stick("A", "1-1", "ttyUSB0"))
	b.WantNotice("ConfigurationWarning", "default/one also matches /dev/ttyUSB0")
	b.WantNotice("ConfigurationWarning", "default/two also matches /dev/ttyUSB0")
	b.Delete(one.Key)
	if warnings := b.ReportOf(two.Key).Warnings; len(warnings) > 0 {
		t.Errorf("the warning stays: %v", warnings)
	}
}

func TestOneChangeTouchesOneDevice(t *testing.T) {
	b, entry := inventorytest.NewBench(t), inventorytest.NewEntry("default", "many", 1)
	b.Serve(inventorytest.NewEntry("default", "bystander", 1), inventorytest.Foo0())
	b.Serve(entry, manyDevices(0, 100)...)
	b.Flush()
	b.Scan(entry.Key, manyDevices(0, 101)...)
	if c := b.Flush(); len(c.Instances) != 1 || len(c.Resources) != 2 || len(c.Links) != 1 || len(c.Configurations) != 1 {
		t.Errorf("one plug changed %d Instances, %d resources, %d links, %v", len(c.Instances), len(c.Resources), len(c.Links), c.Configurations)
	}
}

func TestIdentityWithStrayBytesSurvivesARestart(t *testing.T) {
	b, entry := inventorytest.NewBench(t), inventorytest.NewEntry("default", "radio", 1)
	odd := inventorytest.Stick("A\xff", "1-1", "ttyUSB0")
	odd.Properties["NAME"] = "caf\xe9"
	b.Serve(entry, odd)
	grant := b.MustAllocate("akri.sh/radio", inventorytest.InstanceOf("radio", odd)+"-0")
	b.Restart()
	b.Scan(entry.Key, odd)
	if got := b.Reach(grant); got != "/dev/ttyUSB0" || grant.Env["NAME"] != "caf\uFFFD" {
		t.Errorf("the pod reaches %q, with %q", got, grant.Env)
	}
}
