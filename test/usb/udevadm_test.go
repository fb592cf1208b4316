//go:build e2e && linux

package usb

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/petiole/petiole/internal/discovery/host/hostfs"
	"github.com/petiole/petiole/internal/discovery/host/sysfs"
	"github.com/petiole/petiole/internal/discovery/host/udevrule"
	"github.com/petiole/petiole/internal/testkit/handlertest"
)

// database returns udevadm's properties of each device, by devpath.
func database(t *testing.T) map[string]map[string]string {
	devices := map[string]map[string]string{}
	for record := range strings.SplitSeq(udevadm(t, "info", "--export-db"), "\n\n") {
		properties := map[string]string{}
		for line := range strings.SplitSeq(record, "\n") {
			if property, found := strings.CutPrefix(line, "E: "); found {
				name, value, _ := strings.Cut(property, "=")
				properties[name] = value
			}
		}
		if strings.HasPrefix(properties["DEVPATH"], "/devices/") {
			devices[properties["DEVPATH"]] = properties
		}
	}
	return devices
}

func TestMatchingAgreesWithUdevd(t *testing.T) {
	rules := []string{
		`SUBSYSTEM=="?*"`,
		`KERNEL=="ttyUSB[0-9]*"`,
		`KERNEL=="sd[a-z]|sd?[!1]"`,
		`KERNEL=="tty?", KERNEL!="tty[0-4]"`,
		`SUBSYSTEM=="tty", SUBSYSTEMS=="usb"`,
		`SUBSYSTEM=="tty", ATTRS{idVendor}=="0403", ATTRS{idProduct}=="6001"`,
		`SUBSYSTEM=="tty", ATTRS{serial}=="ZWAVE"`,
		`SUBSYSTEM=="tty", DRIVERS=="ftdi_sio"`,
		`SUBSYSTEM=="tty", KERNELS=="1-2"`,
		`SUBSYSTEM=="usb", ATTR{idVendor}=="46f4"`,
		`SUBSYSTEM=="usb", ATTR{product}=="QEMU USB *"`,
		`SUBSYSTEM=="usb", ENV{DEVTYPE}=="usb_interface", ATTR{bInterfaceClass}=="01"`,
		`SUBSYSTEM=="usb", ENV{PRODUCT}=="403/6001/*"`,
		`ATTRS{idVendor}=="46f4"`,
		`ATTRS{model}=="QEMU HARDDISK"`,
		`DRIVER=="usb-storage"`,
		`DRIVERS=="snd-usb-audio"`,
		`DEVPATH=="*/usb1/1-1/*"`,
		`SUBSYSTEM=="pci", ATTR{vendor}=="0x1b36"`,
		`SUBSYSTEM=="block", ATTR{partition}=="2"`,
		`SUBSYSTEM=="block", ENV{DEVTYPE}!="partition"`,
		`SUBSYSTEM=="block", ENV{ID_BUS}=="usb", ENV{ID_PART_ENTRY_NUMBER}==""`,
		`SUBSYSTEM=="sound", ENV{ID_VENDOR_ID}=="46f4"`,
		`SUBSYSTEM=="sound", KERNEL=="pcmC*D0p"`,
		`ENV{ID_SERIAL_SHORT}=="ZIGBEE"`,
		`ENV{MAJOR}=="188", ENV{MINOR}=="1"`,
		`SYMLINK=="serial/by-id/*ZIGBEE*"`,
		`SYMLINK=="disk/by-id/usb-*-part?"`,
		`SUBSYSTEM=="tty", TAG=="systemd"`,
	}
	newStick(t, "ZIGBEE").plug(1)
	newStick(t, "ZWAVE").plug(2)
	newDisk(t).plug(3)
	newSpeaker(t).plug(4)

	// udevd itself marks what each rule matches.
	const rulesFile = "/run/udev/rules.d/99-zz-compare.rules"
	var marking strings.Builder
	for i, rule := range rules {
		fmt.Fprintf(&marking, "%s, ENV{MATCHED_%d}=\"1\"\n", rule, i)
	}
	must(0, os.MkdirAll("/run/udev/rules.d", 0o755))(t)
	must(0, os.WriteFile(rulesFile, []byte(marking.String()), 0o644))(t)
	udevadm(t, "control", "--reload")
	udevadm(t, "trigger", "--action=change")
	udevadm(t, "settle")
	theirs := database(t)

	index := sysfs.NewIndex(must(hostfs.NewRoot("/"))(t))
	must(index.Scan())(t)
	reader, handler := index.Reader(), builtIn(t)["udev"]
	for i, source := range rules {
		rule := must(udevrule.Parse(source))(t)
		var got, want, wantNodes []string
		for _, e := range index.All() {
			if rule.Matches(reader, e) {
				got = append(got, e.Path)
			}
		}
		for devpath, properties := range theirs {
			if properties[fmt.Sprintf("MATCHED_%d", i)] != "" {
				want, wantNodes = append(want, devpath), append(wantNodes, properties["DEVNAME"])
			}
		}
		if onlyOurs, onlyTheirs := without(got, want), without(want, got); len(want) == 0 || len(onlyOurs)+len(onlyTheirs) > 0 {
			t.Errorf("%s: udevd matches %d; only we match %q; only udevd matches %q", source, len(want), onlyOurs, onlyTheirs)
		}
		// A match without a node stands for other nodes, which udev has no word for.
		if !slices.Contains(wantNodes, "") {
			run := handlertest.Start(t, handler, "udevRules: ['"+source+"']")
			run.Nodes(wantNodes...)
			run.Stop()
		}
	}
	t.Logf("compared %d rules on %d devices", len(rules), len(theirs))
}

func without(list, others []string) []string {
	return slices.DeleteFunc(slices.Clone(list), func(item string) bool { return slices.Contains(others, item) })
}
