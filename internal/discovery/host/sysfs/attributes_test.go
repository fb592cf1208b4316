package sysfs

import (
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/petiole/petiole/internal/testkit/sysfstest"
)

func TestLookupGivesThePlaceAndTheAttributesThatAScanDoes(t *testing.T) {
	paired := sysfstest.PairedUnit(t)
	host, index := scanned(t, slices.Concat(sysfstest.HostA(t), paired[1:]))
	host.Plug(paired[:1])
	if got := index.Reader().Attributes(index.paths[paired[1].Devpath])["port"]; got != "pci-0000:00:14.0/usb2-9" {
		t.Errorf("a unit at USB 3 speed has the port %q", got)
	}
	compareLookups(t, index)
	_, index = scanned(t, sysfstest.Board(1))
	compareLookups(t, index)
}

func compareLookups(t *testing.T, index *Index) {
	t.Helper()
	shared := NewIndex(index.root)
	for record, want := range index.records {
		if want.DeviceFile == "" {
			continue
		}
		for _, partial := range []*Index{NewIndex(index.root), shared} {
			found, err := partial.Lookup(record)
			if err != nil || found == nil {
				t.Fatalf("%s: got %v, %v", record, found, err)
			}
			if got, want := partial.Reader().Place(found), index.Reader().Place(want); got != want {
				t.Errorf("%s: got %+v, want %+v", record, got, want)
			}
			if got, want := partial.Reader().Attributes(found), index.Reader().Attributes(want); !maps.Equal(got, want) {
				t.Errorf("%s: got %q, want %q", record, got, want)
			}
		}
	}
}

func TestPortsOfABoardHaveNoNumberOfArrival(t *testing.T) {
	const platform = "/devices/platform/"
	want := []string{
		platform + "fdab0000.npu/renderD", platform + "fdac0000.npu/renderD", platform + "fe201000.serial/ttyAMA",
		platform + "codec/video", platform + "codec/video.2", platform + "fe200000.gpio/gpiochip",
		platform + "fe804000.i2c/i2c/i2c", platform + "fe804000.i2c/i2c/0020/rk808-rtc.auto/rtc",
		platform + "fe204000.spi/spi/cs1/spidev", platform + "fe340000.mmc/mmc/mmc/disk",
		platform + "fc400000.sata/ata/host/sg", platform + "fc400000.sata/ata.2/host/sg", "/devices/virtual/LVM-1",
	}
	for boot := range 2 {
		entries := sysfstest.Board(boot)
		_, index := scanned(t, entries)
		var got []string
		for _, e := range entries {
			if e.Devnode != "" {
				got = append(got, index.Reader().Place(index.paths[e.Devpath]).Port)
			}
		}
		if !slices.Equal(got, want) {
			t.Errorf("boot %d: got  %q\nwant %q", boot, got, want)
		}
	}
}

func TestDisksOnOneControllerAreDifferentUnits(t *testing.T) {
	const controller = "/devices/pci0000:00/0000:00:17.0"
	const one, two = controller + "/ata1/host0/target0:0:0/0:0:0:0", controller + "/ata2/host1/target1:0:0/1:0:0:0"
	scsi := map[string]string{"DEVTYPE": "scsi_device"}
	_, index := scanned(t, sysfstest.Entries{
		{Devpath: controller, Subsystem: "pci"},
		{Devpath: controller + "/ata1/host0", Subsystem: "scsi"},
		{Devpath: controller + "/ata2/host1", Subsystem: "scsi"},
		{Devpath: one, Subsystem: "scsi", Properties: scsi, Attrs: map[string]string{"model": "Disk One  "}},
		{Devpath: one + "/block/sda", Subsystem: "block"},
		{Devpath: one + "/block/sda/sda1", Subsystem: "block"},
		{Devpath: two, Subsystem: "scsi", Properties: scsi},
		{Devpath: two + "/block/sdb", Subsystem: "block"},
	})
	of := func(devpath string) map[string]string { return index.Reader().Attributes(index.paths[devpath]) }
	disk, part, other := of(one+"/block/sda"), of(one+"/block/sda/sda1"), of(two+"/block/sdb")
	if disk["port"] != part["port"] || disk["port"] == other["port"] || part["model"] != "Disk One" {
		t.Errorf("got %q, %q and %q", disk, part, other)
	}
}

func TestLongPortsStayApart(t *testing.T) {
	const middle = "/axi/1000120000.pcie/1f00200000.usb/xhci-hcd.0/and/some/more/of/the/way"
	seen := map[string]bool{}
	for _, port := range []string{"/a" + middle + "/usb2-1", "/a" + middle + "/usb2-2", "/b" + middle + "/usb2-1"} {
		got := BareAttributes(port)["port"]
		if len(got) > maxPortBytes || seen[got] || !strings.HasSuffix(got, port[len(port)-20:]) {
			t.Errorf("%s became %s", port, got)
		}
		seen[got] = true
	}
}
