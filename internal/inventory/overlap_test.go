package inventory_test

import (
	"testing"

	"github.com/petiole/petiole/internal/backend/plugin/offer"
	"github.com/petiole/petiole/internal/testkit/inventorytest"
	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/deviceplugin"
	"github.com/petiole/petiole/pkg/discovery"
)

// matchTwice has the Configurations one and two match a device. It returns the first ID of each.
func matchTwice(b *inventorytest.Bench, device discovery.Device, capacityOne, capacityTwo int) (one, two string) {
	b.Serve(inventorytest.NewEntry("default", "one", capacityOne), device)
	b.Serve(inventorytest.NewEntry("default", "two", capacityTwo), device)
	return inventorytest.InstanceOf("one", device) + "-", inventorytest.InstanceOf("two", device) + "-"
}

func TestAHolderGetsItsExclusivityAcrossConfigurations(t *testing.T) {
	b := inventorytest.NewBench(t)
	one, two := matchTwice(b, inventorytest.Stick("A", "1-1", "ttyUSB0"), 1, 2)

	b.MustAllocate("akri.sh/one", one+"0")
	for range 2 {
		b.WantList("akri.sh/two", "-"+two+"0", "-"+two+"1")
		b.Restart()
	}
	b.MustRefuse("through Configuration default/one", "akri.sh/two", two+"0")
	b.ReleaseAll()

	b.MustAllocate("akri.sh/two", two+"0")
	b.WantList("akri.sh/two", "+"+two+"0", "+"+two+"1")
	b.WantList("akri.sh/one", "-"+one+"0")
	b.ReleaseAll()
	b.WantList("akri.sh/one", "+"+one+"0")
}

func TestADirectoryOverlapsTheNodesInIt(t *testing.T) {
	b := inventorytest.NewBench(t)
	card := discovery.Device{ID: "card", Nodes: []discovery.Node{{Path: "/dev/snd/pcmC0D0c", Permissions: "rw"}}}
	all := discovery.Device{ID: "all", Nodes: []discovery.Node{{Path: "/dev/snd", Permissions: "rw", Common: true}}}
	b.Serve(inventorytest.NewEntry("default", "card", 1), card)
	b.Serve(inventorytest.NewEntry("default", "all", 1), all)
	b.MustAllocate("akri.sh/all", inventorytest.InstanceOf("all", all)+"-0")
	b.WantList("akri.sh/card", "-"+inventorytest.InstanceOf("card", card)+"-0")
}

func TestNodesThatAreOpenToManyCountPerConfiguration(t *testing.T) {
	for _, path := range []string{"/dev/fuse", "/dev/net/tun", "/dev/kvm", "/dev/null"} {
		b := inventorytest.NewBench(t)
		one, two := matchTwice(b, discovery.Device{ID: path, Nodes: []discovery.Node{{Path: path, Permissions: "rw"}}}, 1, 1)
		b.MustAllocate("akri.sh/one", one+"0")
		b.WantList("akri.sh/two", "+"+two+"0")
	}
}

func TestAnotherPluginsRunningPodKeepsItsDevice(t *testing.T) {
	const theirID = "da39a3ee5e6b4b0d3255bfef95601890afd80709"
	used, free := inventorytest.Stick("A", "1-1", "ttyUSB0"), inventorytest.Stick("B", "1-2", "ttyUSB1")
	usedID, freeID := inventorytest.InstanceOf("serial", used)+"-0", inventorytest.InstanceOf("serial", free)+"-0"
	theirs := deviceplugin.Grant{Devices: []deviceplugin.DeviceSpec{{HostPath: "/dev/ttyUSB0", ContainerPath: "/dev/ttyUSB0"}}}
	for name, want := range map[string][]string{
		"akri.sh/serial":  {"-" + usedID, "+" + freeID},
		"squat.ai/serial": {"+" + theirID, "-" + usedID, "+" + freeID},
	} {
		b, entry := inventorytest.NewBench(t), inventorytest.NewEntry("default", "serial", 1)
		if name != "akri.sh/serial" {
			entry.Spec.ResourceName = name
		}
		view := b.HoldersFor(api.Key{Namespace: "default", Name: "old"}, theirs, "squat.ai/serial", theirID)
		b.SetHolders(view)
		b.Serve(entry, used, free)
		b.WantList(name, want...)
		b.MustRefuse("default/old", name, usedID)
		b.Restart() // Without the API server.
		b.SetHolders(offer.Holders{Begun: b.Mark(), Records: view.Records})
		b.WantList(name, want...)
		b.ReleaseAll()
		b.MustAllocate(name, usedID)
	}
}

func TestAHolderCountsWhileItsOwnConfigurationDoesNotSeeTheDevice(t *testing.T) {
	b, first := inventorytest.NewBench(t), inventorytest.Stick("A", "1-1", "ttyUSB0")
	one, two := matchTwice(b, first, 1, 1)
	keyOne, keyTwo := api.Key{Namespace: "default", Name: "one"}, api.Key{Namespace: "default", Name: "two"}
	b.MustAllocate("akri.sh/one", one+"0")
	b.Scan(keyOne) // As after an edit that narrows its rule.
	b.WantList("akri.sh/two", "-"+two+"0")

	other := inventorytest.Stick("B", "1-1", "ttyUSB0")
	b.Scan(keyTwo, inventorytest.Stick("A", "1-2", "ttyUSB1"), other)
	b.Flush()
	b.MustRefuse("default/one", "akri.sh/two", two+"0")
	for _, device := range b.Lists["akri.sh/two"] {
		if device.Healthy == (device.ID == two+"0") {
			t.Errorf("the list is %v", b.Lists["akri.sh/two"])
		}
	}
	b.ReleaseAll()
	b.MustAllocate("akri.sh/two", two+"0")
}
