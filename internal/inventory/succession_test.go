package inventory_test

import (
	"encoding/json"
	"log/slog"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/petiole/petiole/internal/backend/plugin/offer"
	"github.com/petiole/petiole/internal/inventory"
	"github.com/petiole/petiole/internal/inventory/stored"
	"github.com/petiole/petiole/internal/testkit/handlertest"
	"github.com/petiole/petiole/internal/testkit/inventorytest"
	"github.com/petiole/petiole/internal/testkit/sysfstest"
	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/configmap"
	"github.com/petiole/petiole/pkg/discovery"
	"github.com/petiole/petiole/pkg/discovery/path"
	"github.com/petiole/petiole/pkg/discovery/udev"
)

// upgrade has what the handlers and the inventory of release f5a1f8a stored for a host, and today's scans of that host.
type upgrade struct {
	*inventorytest.Bench
	t         *testing.T
	stateFile []byte
	state     stored.Inventory
	instances []*api.Instance
	scans     map[string]discovery.Result
}

func readJSON(t *testing.T, name string, into any) []byte {
	t.Helper()
	content, err := os.ReadFile(name)
	if err == nil {
		err = json.Unmarshal(content, into)
	}
	if err != nil {
		t.Fatal(err)
	}
	return content
}

func newUpgrade(t *testing.T) upgrade {
	u := upgrade{t: t, scans: map[string]discovery.Result{}}
	u.stateFile = readJSON(t, "testdata/released-state.json", &u.state)
	readJSON(t, "testdata/released-instances.json", &u.instances)
	host := sysfstest.New(t, sysfstest.WithRealNodes(t), slices.Concat(sysfstest.HostA(t), sysfstest.PairedUnit(t)))
	log := slog.New(slog.DiscardHandler)
	byRule, err := udev.New(udev.Options{HostRoot: host.Root, Log: log})
	if err != nil {
		t.Fatal(err)
	}
	byPath, err := path.New(path.Options{HostRoot: host.Root, Log: log})
	if err != nil {
		t.Fatal(err)
	}
	handlers := discovery.Handlers{udev.Name: byRule, path.Name: byPath}
	for _, c := range u.state.Configurations {
		u.scans[c.Name] = handlertest.Start(t, handlers[c.Spec.DiscoveryHandler.Name], c.Spec.DiscoveryHandler.DiscoveryDetails).First()
	}
	return u
}

func (u upgrade) scan() {
	for _, c := range u.state.Configurations {
		u.Apply(configmap.Entry{Key: api.Key(c.Key), UID: c.UID, Generation: c.Generation, Spec: *c.Spec}, nil, nil)
		u.Observe(api.Key(c.Key), u.scans[c.Name])
	}
	u.Synced()
	u.Flush()
}

func (u upgrade) recall() {
	for _, instance := range u.instances {
		u.Recall(instance)
	}
}

// wantHoldersKept checks that each holder's Instance is present, and that its link leads where it did.
func (u upgrade) wantHoldersKept() {
	u.t.Helper()
	for _, c := range u.state.Configurations {
		for _, was := range c.Devices {
			if len(was.Holds) == 0 {
				continue
			}
			key := api.Key{Namespace: c.Namespace, Name: api.InstanceName(c.Name, was.Digest)}
			instance, _ := u.Instance(key, c.Name)
			if instance == nil || instance.Status.Presence != api.Present || len(instance.Status.Holders) != 1 || instance.Status.Holders[0].Outdated {
				u.t.Fatalf("%s became %+v", key, instance)
			}
			file := was.Files[0]
			if got := u.Links(key).Targets[inventory.FileLinkPrefix+api.Digest(file.Role, "", 4)]; got != file.Path && (got == "" || got != file.StablePath) {
				u.t.Errorf("the holder of %s had %s, and reaches %q", key, file.Path, got)
			}
		}
	}
	for _, notice := range u.Notices {
		if strings.HasPrefix(notice.Reason, "Device") {
			u.t.Errorf("holders were told: %s", notice.Message)
		}
	}
}

func (u upgrade) wantLists(want map[string]string) {
	u.t.Helper()
	u.Flush()
	u.Pass(offer.Linger)
	for name, ids := range want {
		var words []string
		for id := range strings.FieldsSeq(ids) {
			words = append(words, id[:1]+name+"-"+id[1:]+"-0")
		}
		u.WantList("akri.sh/"+name, words...)
	}
}

func TestDevicesOfTheLastReleaseKeepTheirNamesAndHolders(t *testing.T) {
	// A held ID is healthy. One whose unit is held through another part is not.
	held := map[string]string{
		"conbee": "+38c72e -a145db", "zigbee": "+0466ee +a50f64 +aa8e8a", "zwave": "+f40cf6", "dual": "+5f3dd8 -b0eb4c -ee55ef",
		"npu": "+de438b", "tpm": "+3fcd7b", "nvme": "+ef4548", "gpu": "+4581e5", "coral": "+587836",
	}
	freed := maps.Clone(held)
	freed["conbee"], freed["zigbee"], freed["dual"] = "+a145db", "+0466ee +aa8e8a", "+b0eb4c +ee55ef"
	sample := newUpgrade(t)
	for source, start := range map[string]func(upgrade){
		"the state file": func(u upgrade) { u.StateFile = u.stateFile; u.Restart() },
		"Instances":      func(u upgrade) { u.Blank(); u.recall() },
	} {
		t.Run(source, func(t *testing.T) {
			u := sample
			u.t, u.Bench = t, inventorytest.NewBench(t)
			u.Flush()
			start(u)
			u.scan()
			u.wantHoldersKept()
			u.wantLists(held)
			u.recall() // The watch may bring the Instances of parts that have gone.
			u.wantLists(held)

			u.Restart()
			u.MustRefuse("no free slot", "akri.sh/conbee", "conbee-a145db-0")
			u.scan()
			u.wantHoldersKept()
			u.wantLists(held)
			if report := u.ReportOf(api.Key{Namespace: "default", Name: "zigbee"}); report.Devices != 2 || report.Held != 3 {
				t.Errorf("two sticks with three holders are reported as %+v", report)
			}

			u.ReleaseAll()
			u.wantLists(freed)
			u.Restart()
			u.scan()
			u.wantLists(freed)
			if grant := u.MustAllocate("akri.sh/zwave", "zwave-f40cf6-0"); len(grant.Devices) != 2 || grant.Env["UDEV_DEVNODE"] != "/dev/ttyACM1" {
				t.Errorf("the stick is granted as %+v", grant)
			}
		})
	}
}

// unitOf returns the one device that a handler makes of parts.
func unitOf(parts ...discovery.Device) discovery.Device {
	unit := discovery.Device{ID: "/devices/unit", Identity: api.Identity{Port: "unit"}, Predecessors: parts}
	for _, part := range parts {
		unit.Nodes = append(unit.Nodes, part.Nodes...)
	}
	return unit
}

func partOf(name string, files ...string) discovery.Device {
	part := discovery.Device{ID: "/devices/unit/" + name, Identity: api.Identity{Port: "unit/" + name}}
	for _, file := range files {
		part.Nodes = append(part.Nodes, discovery.Node{Role: name, Path: file, Permissions: "rw"})
	}
	return part
}

func TestTheHeirsHolderDoesNotGetAPartThatAnotherHolds(t *testing.T) {
	b, entry := inventorytest.NewBench(t), inventorytest.NewEntry("default", "modem", 1)
	gps, at, spare := partOf("gps", "/dev/ttyUSB1"), partOf("at", "/dev/ttyUSB2"), partOf("spare", "/dev/ttyUSB3")
	b.Serve(entry, gps, at, spare)
	for _, part := range []discovery.Device{gps, at} {
		b.MustAllocate("akri.sh/modem", inventorytest.InstanceOf("modem", part)+"-0")
	}
	b.Scan(entry.Key, unitOf(gps, at, spare))
	var got []string
	for _, name := range b.SpecNames() {
		var files []string
		for _, file := range b.Delivery(name).Files {
			files = append(files, file.Path)
		}
		got = append(got, strings.Join(files, " "))
	}
	slices.Sort(got)
	if want := []string{"/dev/ttyUSB1 /dev/ttyUSB3", "/dev/ttyUSB2"}; !slices.Equal(got, want) {
		t.Errorf("the two holders have %q, want %q", got, want)
	}
}

func TestAHeldPartWithoutFilesCountsAgainstItsUnit(t *testing.T) {
	b, entry := inventorytest.NewBench(t), inventorytest.NewEntry("default", "can", 1)
	card, channel := partOf("card", "/dev/pcan0"), partOf("can0")
	card.ID, card.Identity.Port = "/devices/unit", "unit"
	b.Serve(entry, card, channel)
	b.MustAllocate("akri.sh/can", inventorytest.InstanceOf("can", channel)+"-0")
	b.MustAllocate("akri.sh/can", inventorytest.InstanceOf("can", card)+"-0")
	b.Scan(entry.Key, unitOf(card, channel))
	if room := b.Room(b.Device(api.Key{Namespace: "default", Name: inventorytest.InstanceOf("can", card)})); room != -1 {
		t.Errorf("a unit of capacity 1 with two holders has room for %d", room)
	}
}

func TestTheHolderOfAUnitKeepsItsPortsWhenItDetachesADriver(t *testing.T) {
	modem := sysfstest.HostA(t).Edit(func(e *sysfstest.Entry) {
		if strings.Contains(e.Devpath, "/1-11/") && (e.Subsystem == "net" || e.Devnode == "/dev/cdc-wdm0") {
			e.Device = "network"
		}
	})
	host := sysfstest.New(t, sysfstest.Options{}, modem)
	handler, err := udev.New(udev.Options{HostRoot: host.Root, Log: slog.New(slog.DiscardHandler)})
	if err != nil {
		t.Fatal(err)
	}
	run := handlertest.Start(t, handler, `udevRules: ATTRS{idVendor}=="2c7c"`)
	b, entry := inventorytest.NewBench(t), inventorytest.NewEntry("default", "modem", 1)
	whole := run.Count(1).Devices[0]
	b.Serve(entry, whole)
	name := inventorytest.InstanceOf("modem", whole)
	grant := b.MustAllocate("akri.sh/modem", name+"-0")

	detached := host.Unplug("network")
	ports := run.Count(4).Devices
	for range 2 {
		b.Scan(entry.Key, ports...)
		if got := b.Reach(grant); got != "/dev/ttyUSB10" {
			t.Errorf("the holder reaches %q", got)
		}
	}
	b.MustRefuse("no free slot", "akri.sh/modem", inventorytest.InstanceOf("modem", ports[0])+"-0")

	host.Plug(detached)
	b.Scan(entry.Key, run.Nodes(handlertest.Paths(whole)...).Devices...)
	if keys := b.InstanceKeys(); len(keys) != 1 || keys[0].Name != name || b.Reach(grant) != "/dev/ttyUSB10" {
		t.Errorf("%s became %v", name, keys)
	}
}

func TestAHeldPartThatIsRecalledLateStillCounts(t *testing.T) {
	u := newUpgrade(t)
	u.Bench = inventorytest.NewBench(t)
	u.scan()
	u.recall()
	u.wantHoldersKept()
	u.MustRefuse("no free slot", "akri.sh/zigbee", "zigbee-d3c6dd-0")
}

func TestAPartThatAkriGrantedStillCounts(t *testing.T) {
	u := newUpgrade(t)
	part := *u.instances[slices.IndexFunc(u.instances, func(i *api.Instance) bool { return i.Name == "zigbee-0466ee" })]
	part.Status, part.Spec.DeviceUsage = api.InstanceStatus{}, map[string]string{"zigbee-0466ee-0": inventorytest.Node}
	for _, scanFirst := range []bool{false, true} {
		u.Bench = inventorytest.NewBench(t)
		u.Blank()
		if scanFirst {
			u.scan()
		}
		u.TakeOverAll([]api.Instance{part})
		u.scan()
		if instance, _ := u.Instance(part.Key(), "zigbee"); instance == nil || instance.Status.Presence != api.Present {
			t.Fatalf("Akri's Instance became %+v", instance)
		}
		if _, err := u.Allocate("akri.sh/zigbee", []string{"zigbee-d3c6dd-0"}); err == nil {
			t.Errorf("the stick was granted twice (scan first: %v)", scanFirst)
		}
	}
}
