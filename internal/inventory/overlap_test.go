package inventory

import (
	"testing"

	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/deviceplugin"
	"github.com/petiole/petiole/pkg/discovery"
)

// matchTwice has the Configurations one and two match a device. It returns the first ID of each.
func matchTwice(b *bench, device discovery.Device, capacityOne, capacityTwo int) (one, two string) {
	b.serve(newEntry("default", "one", capacityOne), device)
	b.serve(newEntry("default", "two", capacityTwo), device)
	return instanceOf("one", device) + "-", instanceOf("two", device) + "-"
}

func TestAHolderGetsItsExclusivityAcrossConfigurations(t *testing.T) {
	b := newBench(t)
	one, two := matchTwice(b, stick("A", "1-1", "ttyUSB0"), 1, 2)

	b.mustAllocate("akri.sh/one", one+"0")
	for range 2 {
		b.wantList("akri.sh/two", "-"+two+"0", "-"+two+"1")
		b.restart()
	}
	b.mustRefuse("through Configuration default/one", "akri.sh/two", two+"0")
	b.releaseAll()

	b.mustAllocate("akri.sh/two", two+"0")
	b.wantList("akri.sh/two", "+"+two+"0", "+"+two+"1")
	b.wantList("akri.sh/one", "-"+one+"0")
	b.releaseAll()
	b.wantList("akri.sh/one", "+"+one+"0")
}

func TestADirectoryOverlapsTheNodesInIt(t *testing.T) {
	b := newBench(t)
	card := discovery.Device{ID: "card", Nodes: []discovery.Node{{Path: "/dev/snd/pcmC0D0c", Permissions: "rw"}}}
	all := discovery.Device{ID: "all", Nodes: []discovery.Node{{Path: "/dev/snd", Permissions: "rw", Common: true}}}
	b.serve(newEntry("default", "card", 1), card)
	b.serve(newEntry("default", "all", 1), all)
	b.mustAllocate("akri.sh/all", instanceOf("all", all)+"-0")
	b.wantList("akri.sh/card", "-"+instanceOf("card", card)+"-0")
}

func TestNodesThatAreOpenToManyCountPerConfiguration(t *testing.T) {
	for _, path := range []string{"/dev/fuse", "/dev/net/tun", "/dev/kvm", "/dev/null"} {
		b := newBench(t)
		one, two := matchTwice(b, discovery.Device{ID: path, Nodes: []discovery.Node{{Path: path, Permissions: "rw"}}}, 1, 1)
		b.mustAllocate("akri.sh/one", one+"0")
		b.wantList("akri.sh/two", "+"+two+"0")
	}
}

func TestAnotherPluginsRunningPodKeepsItsDevice(t *testing.T) {
	const theirID = "da39a3ee5e6b4b0d3255bfef95601890afd80709"
	used, free := stick("A", "1-1", "ttyUSB0"), stick("B", "1-2", "ttyUSB1")
	usedID, freeID := instanceOf("serial", used)+"-0", instanceOf("serial", free)+"-0"
	theirs := deviceplugin.Grant{Devices: []deviceplugin.DeviceSpec{{HostPath: "/dev/ttyUSB0", ContainerPath: "/dev/ttyUSB0"}}}
	for name, want := range map[string][]string{
		"akri.sh/serial":  {"-" + usedID, "+" + freeID},
		"squat.ai/serial": {"+" + theirID, "-" + usedID, "+" + freeID},
	} {
		b, entry := newBench(t), newEntry("default", "serial", 1)
		if name != "akri.sh/serial" {
			entry.Spec.ResourceName = name
		}
		view := b.holdersFor(api.Key{Namespace: "default", Name: "old"}, theirs, "squat.ai/serial", theirID)
		b.SetHolders(view)
		b.serve(entry, used, free)
		b.wantList(name, want...)
		b.mustRefuse("default/old", name, usedID)
		b.restart() // Without the API server.
		b.SetHolders(Holders{Begun: b.Mark(), Records: view.Records})
		b.wantList(name, want...)
		b.releaseAll()
		b.mustAllocate(name, usedID)
	}
}

func TestAHolderCountsWhileItsOwnConfigurationDoesNotSeeTheDevice(t *testing.T) {
	b, first := newBench(t), stick("A", "1-1", "ttyUSB0")
	one, two := matchTwice(b, first, 1, 1)
	keyOne, keyTwo := api.Key{Namespace: "default", Name: "one"}, api.Key{Namespace: "default", Name: "two"}
	b.mustAllocate("akri.sh/one", one+"0")
	b.scan(keyOne) // As after an edit that narrows its rule.
	b.wantList("akri.sh/two", "-"+two+"0")

	other := stick("B", "1-1", "ttyUSB0")
	b.scan(keyTwo, stick("A", "1-2", "ttyUSB1"), other)
	b.flush()
	b.mustRefuse("default/one", "akri.sh/two", two+"0")
	for _, device := range b.lists["akri.sh/two"] {
		if device.Healthy == (device.ID == two+"0") {
			t.Errorf("the list is %v", b.lists["akri.sh/two"])
		}
	}
	b.releaseAll()
	b.mustAllocate("akri.sh/two", two+"0")
}
