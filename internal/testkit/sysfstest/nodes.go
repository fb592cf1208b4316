package sysfstest

import (
	"encoding/json"
	"fmt"
	"os"
	"path"
	"slices"
	"testing"
)

// HostA returns the Sample with the further devices of the host that testdata/inputs/faults calls A.
func HostA(tb testing.TB) Entries {
	tb.Helper()
	var more Entries
	content, err := os.ReadFile(Input(tb, "devices-node-a.json"))
	if err == nil {
		err = json.Unmarshal(content, &more)
	}
	if err != nil {
		tb.Fatal(err)
	}
	return slices.Concat(Sample(tb), more)
}

// PairedUnit returns a unit of the Sample's host, /dev/bus/usb/002/007, that runs at USB 3 speed in the socket whose
// USB 2 half is port 9. The socket's entry comes first.
func PairedUnit(tb testing.TB) Entries {
	tb.Helper()
	const xhci = "/devices/pci0000:00/0000:00:14.0"
	unit := Sample(tb).Only("coral-after-firmware").Labelled("paired").Move("2-3", 7)
	unit[0].Links["port"] = xhci + "/usb2/2-0:1.0/usb2-port3"
	socket := Entry{Devpath: unit[0].Links["port"], Links: map[string]string{"peer": xhci + "/usb1/1-0:1.0/usb1-port9"}}
	return slices.Concat(Entries{socket}, unit)
}

// WithRealNodes returns the Options for device files that have their entries' numbers, by which the path handler
// finds them in sysfs. It skips the test if they cannot be made. They must never be opened.
func WithRealNodes(tb testing.TB) Options {
	tb.Helper()
	if err := mknod(tb.TempDir()+"/null", 1, 3); err != nil {
		tb.Skipf("cannot make device files: %v", err)
	}
	return Options{RealNode: func(e Entry) (uint32, uint32) { return uint32(e.Major), uint32(e.Minor) }}
}

// Board returns devices that are on neither USB nor PCI. boot shifts each number that the kernel gives in order of arrival.
func Board(boot int) Entries {
	var entries Entries
	add := func(parent, subsystem, format string, numbers ...any) string {
		entries = append(entries, Entry{Devpath: parent + "/" + fmt.Sprintf(format, numbers...), Subsystem: subsystem})
		return entries[len(entries)-1].Devpath
	}
	file := func(parent, subsystem, format string, numbers ...any) *Entry {
		name := path.Base(add(parent, subsystem, format, numbers...))
		e := &entries[len(entries)-1]
		e.Devnode, e.Major, e.Minor = "/dev/"+name, 400, len(entries)
		return e
	}
	platform := add("/devices", "", "platform")
	file(add(platform, "platform", "fdab0000.npu"), "drm", "drm/renderD%d", 128+boot%2)
	file(add(platform, "platform", "fdac0000.npu"), "drm", "drm/renderD%d", 129-boot%2)
	file(add(platform, "amba", "fe201000.serial"), "tty", "tty/ttyAMA%d", boot)
	codec := add(platform, "platform", "codec")
	for part := range 2 {
		file(codec, "video4linux", "video4linux/video%d", 9+boot+part).Attrs = map[string]string{"index": "0"}
	}
	pins := add(platform, "platform", "fe200000.gpio")
	if boot == 0 {
		add(pins, "gpio", "gpio/gpiochip512")
	}
	file(pins, "gpio", "gpiochip%d", boot)
	bus := add(add(platform, "platform", "fe804000.i2c"), "i2c", "i2c-%d", boot)
	file(bus, "i2c-dev", "i2c-dev/i2c-%d", boot)
	file(add(add(bus, "i2c", "%d-0020", boot), "platform", "rk808-rtc.%d.auto", boot), "rtc", "rtc/rtc%d", boot)
	bus = add(add(platform, "platform", "fe204000.spi"), "spi_master", "spi_master/spi%d", boot)
	file(add(bus, "spi", "spi%d.1", boot), "spidev", "spidev/spidev%d.1", boot)
	bus = add(add(platform, "platform", "fe340000.mmc"), "mmc_host", "mmc_host/mmc%d", boot)
	file(add(bus, "mmc", "mmc%d:aaaa", boot), "block", "block/mmcblk%d", boot)
	sata := add(platform, "platform", "fc400000.sata")
	for port := range 2 {
		n := 2*boot + port
		file(add(add(sata, "", "ata%d", n+1), "scsi", "host%d", n), "scsi_generic", "scsi_generic/sg%d", n)
	}
	file("/devices/virtual", "block", "block/dm-%d", boot).Attrs = map[string]string{"dm/uuid": "LVM-1"}
	return entries
}
