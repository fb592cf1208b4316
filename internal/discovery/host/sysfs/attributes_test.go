package sysfs

import (
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/petiole/petiole/internal/testkit/sysfstest"
)

func TestLookupGivesTheAttributesThatAScanDoes(t *testing.T) {
	const xhci = "/devices/pci0000:00/0000:00:14.0"
	sample := sysfstest.Sample(t)
	fast := sample.Only("coral-after-firmware").Move("2-3", 7)
	fast[0].Links["port"] = xhci + "/usb2/2-0:1.0/usb2-port3"
	socket := sysfstest.Entry{Devpath: fast[0].Links["port"], Links: map[string]string{"peer": xhci + "/usb1/1-0:1.0/usb1-port9"}}
	host, index := scanned(t, slices.Concat(sample, fast))
	host.Plug(sysfstest.Entries{socket})
	if got := index.Reader().Attributes(index.paths[fast[0].Devpath])["port"]; got != "pci-0000:00:14.0/usb2-9" {
		t.Errorf("a unit at USB 3 speed has the port %q", got)
	}
	for record, want := range index.records {
		if want.DeviceFile == "" {
			continue
		}
		partial := NewIndex(index.root)
		found, err := partial.Lookup(record)
		if err != nil || found == nil {
			t.Fatalf("%s: got %v, %v", record, found, err)
		}
		if got, want := partial.Reader().Attributes(found), index.Reader().Attributes(want); !maps.Equal(got, want) {
			t.Errorf("%s: got %q, want %q", record, got, want)
		}
	}
}

func TestDisksOnOneControllerAreDifferentUnits(t *testing.T) {
	const controller = "/devices/pci0000:00/0000:00:17.0"
	const one, two = controller + "/ata1/host0/target0:0:0/0:0:0:0", controller + "/ata2/host1/target1:0:0/1:0:0:0"
	scsi := map[string]string{"DEVTYPE": "scsi_device"}
	_, index := scanned(t, sysfstest.Entries{
		{Devpath: controller, Subsystem: "pci"},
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
