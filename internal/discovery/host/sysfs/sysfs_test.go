package sysfs

import (
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/petiole/petiole/internal/discovery/host/hostfs"
	"github.com/petiole/petiole/internal/testkit/sysfstest"
)

func scanned(t *testing.T, entries sysfstest.Entries) (*sysfstest.Host, *Index) {
	t.Helper()
	host := sysfstest.New(t, sysfstest.Options{}, entries)
	root, err := hostfs.NewRoot(host.Root)
	if err != nil {
		t.Fatal(err)
	}
	index := NewIndex(root)
	if changes, err := index.Scan(); err != nil || len(changes.Added) != len(entries) {
		t.Fatalf("indexed %d of %d entries: %v", len(changes.Added), len(entries), err)
	}
	return host, index
}

func TestEventTouchesOnlyItsOwnUnit(t *testing.T) {
	host, index := scanned(t, sysfstest.Sample(t))
	stick := host.Unplug("ch340-a")
	tty := []string{stick[len(stick)-1].Devpath}
	if changes, err := index.Refresh(tty); err != nil || len(changes.Removed) != len(stick) || len(changes.Touched) != 0 {
		t.Errorf("unplugged: %+v, %v", changes, err)
	}
	if changes, err := index.Refresh(tty); err != nil || len(changes.Removed)+len(changes.Touched) != 0 {
		t.Errorf("a late event: %+v, %v", changes, err)
	}
	host.Plug(stick)
	if changes, err := index.Refresh(tty); err != nil || len(changes.Added) != len(stick) || len(changes.Touched) != len(stick) {
		t.Errorf("plugged: %+v, %v", changes, err)
	}
	if changes, err := index.Scan(); err != nil || !reflect.DeepEqual(changes, Changes{}) {
		t.Errorf("a scan found more: %+v, %v", changes, err)
	}
}

func TestFlappingLeavesNothingBehind(t *testing.T) {
	sample := sysfstest.Sample(t).Only("host")
	host, index := scanned(t, sample)
	records := len(index.records)
	for i := range 20 {
		stick := sysfstest.Sample(t).Only("cp2102").Readdress(10 + i)
		host.Plug(stick)
		added, _ := index.Refresh([]string{stick[0].Devpath})
		host.Unplug("cp2102")
		if removed, _ := index.Refresh([]string{stick[0].Devpath}); len(added.Added) != len(stick) || len(removed.Removed) != len(stick) {
			t.Fatalf("added %+v, removed %+v", added, removed)
		}
	}
	if len(index.All()) != len(sample) || len(index.paths) != len(sample) || len(index.records) != records || len(index.serials) != 0 {
		t.Errorf("%d entries, %d records and %d serials are left", len(index.paths), len(index.records), len(index.serials))
	}
}

func TestUnreadableDirectoryIsNotAbsence(t *testing.T) {
	if os.Getuid() <= 0 {
		t.Skip("modes do not stop root; run as another user to cover this")
	}
	host, index := scanned(t, sysfstest.Virtual("a", 240, 0, 1))
	dir := host.Path("/sys/devices/virtual")
	if err := os.Chmod(dir, 0); err != nil {
		t.Fatal(err)
	}
	defer os.Chmod(dir, 0o700) //nolint:errcheck // Removing the directory would report it.
	if changes, err := index.Scan(); err == nil || len(changes.Removed) > 0 {
		t.Errorf("got %+v, %v", changes, err)
	}
}

func TestLookupFindsWhatAScanDoes(t *testing.T) {
	_, index := scanned(t, sysfstest.Sample(t))
	partial := NewIndex(index.root)
	for record, want := range index.records {
		if want.DeviceFile == "" {
			continue
		}
		if got, err := partial.Lookup(record); err != nil || got == nil || partial.Reader().Place(got) != index.Reader().Place(want) {
			t.Errorf("%s: got %+v, %v", record, got, err)
		}
	}
}

func TestDiskIsKnownByItsSerial(t *testing.T) {
	const controller = "/devices/pci0000:00/0000:01:00.0"
	_, index := scanned(t, sysfstest.Entries{
		{Devpath: controller, Subsystem: "pci", Attrs: map[string]string{"vendor": "0x144d", "device": "0xa808"}},
		{Devpath: controller + "/nvme/nvme3", Subsystem: "nvme", Attrs: map[string]string{"serial": "S4EW   "}},
		{Devpath: controller + "/nvme/nvme3/nvme3n2", Subsystem: "block", Attrs: map[string]string{"nsid": "2"}, Properties: map[string]string{"DEVTYPE": "disk"}},
	})
	if got := index.Reader().Place(index.All()[2]).Identity(); got.Serial != "144d:a808:S4EW/disk2" || got.Port != "pci-0000:01:00.0/nvme/disk2" {
		t.Errorf("got %+v", got)
	}
}

func TestCompare(t *testing.T) {
	want := []string{"1-1", "1-1/a", "1-2", "1-2.9", "1-2.10", "1-10", "video", "video2", "video10", "video19", "videoA"}
	got := slices.Clone(want)
	slices.Reverse(got)
	slices.SortFunc(got, Compare)
	if !slices.Equal(got, want) {
		t.Errorf("got %q", got)
	}
}

func TestParseRecord(t *testing.T) {
	got := ParseRecord("S:serial/by-id/a\r\nS:../etc/passwd\nL:0\nE:A=b=c\nE:broken\nG:seat\nQ:seat\nX:new\n\nV:1")
	want := &Record{Links: []string{"/dev/serial/by-id/a"}, Tags: []string{"seat"}, Properties: map[string]string{"A": "b=c"}}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v", got)
	}
}

func FuzzParse(f *testing.F) {
	f.Add("S:disk/by-id/a\nE:A=b\nG:seat\nDEVNAME=bus/usb/001/002\n")
	f.Fuzz(func(t *testing.T, content string) {
		name, _ := field(content, "DEVNAME")
		for _, link := range append(ParseRecord(content).Links, devPath(name)) {
			if link != "" && (!strings.HasPrefix(link, "/dev/") || strings.Contains(link+"/", "/../") || strings.ContainsAny(link, "\x00\n")) {
				t.Fatalf("accepted %q", link)
			}
		}
	})
}

// Newer systemd links the control socket to one in /run/systemd, which the agent does not mount.
func TestUdevRunsBehindADanglingLink(t *testing.T) {
	host, index := scanned(t, sysfstest.Sample(t).Only("host"))
	if index.Reader().UdevRuns() {
		t.Fatal("udevd runs without a control socket")
	}
	if err := os.Symlink("../systemd/io.systemd.Udev", host.Path("/run/udev/control")); err != nil {
		t.Fatal(err)
	}
	if !index.Reader().UdevRuns() {
		t.Error("udevd looks absent")
	}
}
