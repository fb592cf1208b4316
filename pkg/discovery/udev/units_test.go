package udev

import (
	"os"
	"slices"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	"github.com/petiole/petiole/internal/testkit/handlertest"
	"github.com/petiole/petiole/internal/testkit/sysfstest"
	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/discovery"
)

// fault returns the details of each Configuration in a file of testdata/inputs/faults.
func fault(t *testing.T, name string) (sources []string) {
	content, err := os.ReadFile(sysfstest.Input(t, "faults/"+name+".yaml"))
	must(t, err)
	for document := range strings.SplitSeq(string(content), "\n---\n") {
		var c api.Configuration
		must(t, yaml.Unmarshal([]byte(document), &c))
		sources = append(sources, c.Spec.DiscoveryHandler.DiscoveryDetails)
	}
	return sources
}

func warns(result discovery.Result, part string) bool {
	if part == "" {
		return len(result.Warnings) == 0
	}
	return len(result.Warnings) == 1 && strings.Contains(result.Warnings[0], part)
}

func TestOneUnitIsOneDeviceOrSaysWhyNot(t *testing.T) {
	_, handler := newHost(t, sysfstest.HostA(t))
	for _, c := range []struct{ source, devices, warning string }{
		{fault(t, "usb-attrs-rule-splits-unit")[0], "/dev/bus/usb/001/005", ""},
		{rules(`SUBSYSTEM=="usb", ATTRS{idVendor}=="0403", ATTRS{idProduct}=="6010"`), "/dev/bus/usb/001/004", ""},
		{rules(`SUBSYSTEM=="usb", ATTRS{idVendor}=="046d"`), "/dev/bus/usb/001/006", ""},
		{rules(`ATTRS{idVendor}=="10c4"`), "/dev/ttyUSB0 /dev/bus/usb/001/002; /dev/ttyUSB5 /dev/bus/usb/001/009", ""},
		{rules(`ATTR{idVendor}=="1cf1"`, `KERNEL=="ttyACM0"`), "/dev/ttyACM0 /dev/bus/usb/001/005", ""},
		{rules(`ATTRS{serial}=="A1B2C3D4"`), "/dev/ttyUSB20 /dev/gpiochip2 /dev/bus/usb/001/037", ""},
		{rules(`ATTRS{idVendor}=="046d"`), "/dev/video0 /dev/video1 /dev/snd/controlC1 /dev/snd/pcmC1D0c /dev/media0 /dev/bus/usb/001/006", ""},
		{rules(`ATTRS{idVendor}=="2c7c"`), "/dev/ttyUSB10 /dev/ttyUSB11 /dev/ttyUSB12 /dev/ttyUSB13 /dev/cdc-wdm0 /dev/bus/usb/001/031", ""},
		{rules(`ATTRS{vendor}=="1002"`), "/dev/dri/renderD129 /dev/dri/card1 /dev/fb0 /dev/i2c-5", ""},
		{rules(`ATTRS{vendor}=="144d"`), "/dev/nvme0n1 /dev/nvme0n1p1 /dev/nvme0", ""},
		{rules(`ATTRS{vendor}=="HL-DT-ST"`), "/dev/sr0 /dev/bsg/0:0:0:0 /dev/sg1", ""},
		{rules(`DRIVERS=="RKNPU"`), "/dev/dri/renderD130 /dev/dri/card2", ""},
		{rules(`DRIVERS=="cdc_acm", ATTRS{idVendor}=="1cf1"`), "/dev/ttyACM0", ""},
		{rules(`ATTRS{idProduct}=="6010"`), "/dev/ttyUSB3; /dev/ttyUSB4", "a device for each of its 2 serial ports"},
		{rules(`ATTRS{idProduct}=="6010", SUBSYSTEM=="tty"`), "/dev/ttyUSB3; /dev/ttyUSB4", ""},
		{rules(`ATTRS{idProduct}=="6010"`) + "groupRecursive: true", "/dev/ttyUSB3 /dev/ttyUSB4 /dev/bus/usb/001/004", ""},
		{rules(`KERNEL=="dvb*.frontend0"`), "/dev/dvb/adapter0/frontend0; /dev/dvb/adapter1/frontend0", ""},
		{rules(`KERNEL=="video*"`), "/dev/video0; /dev/video1", "/dev/video0 and /dev/video1 are parts of one unit"},
		{rules(`KERNEL=="sda*"`), "/dev/sda; /dev/sda1", "/dev/sda and /dev/sda1 are parts of one unit"},
	} {
		result := handlertest.Start(t, handler, c.source).First()
		if got := strings.Join(fileLists(result), "; "); got != c.devices || !warns(result, c.warning) {
			t.Errorf("%sgot  %s, %q\nwant %s, %q", c.source, got, result.Warnings, c.devices, c.warning)
		}
	}
}

func TestAUnitStaysOneDeviceWhenLibusbDetachesItsDriver(t *testing.T) {
	stick := sysfstest.Sample(t).Only("cp2102")
	host, handler := newHost(t, slices.Concat(sysfstest.Sample(t).Only("host"), stick[:2], stick[2:].Labelled("driver")))
	run := handlertest.Start(t, handler, rules(`ATTRS{idVendor}=="10c4"`))
	before := run.Nodes("/dev/ttyUSB0", "/dev/bus/usb/001/002").Devices[0]
	host.Unplug("driver")
	if after := run.Nodes("/dev/bus/usb/001/002").Devices[0]; after.Identity != before.Identity || after.Nodes[0] != before.Nodes[1] {
		t.Errorf("before %+v, after %+v", before, after)
	}
}

func TestTheRawFileOfADualUARTIsNeverOffered(t *testing.T) {
	sample := sysfstest.Sample(t)
	host, handler := newHost(t, sample.Only("host"))
	run := handlertest.Start(t, handler, rules(`ATTRS{idVendor}=="0403"`))
	witness := handlertest.Start(t, handler, rules(`ATTR{idVendor}=="0403"`))
	run.Count(0)
	unit := sample.Only("ft2232h")
	host.Plug(unit[:1])
	witness.Count(1)
	host.Plug(unit[1:])
	run.Nodes("/dev/ttyUSB3", "/dev/ttyUSB4")
	host.Unplug("ft2232h")
	run.Count(0)
	for _, result := range run.Results() {
		if slices.Contains(handlertest.Paths(result.Devices...), "/dev/bus/usb/001/004") {
			t.Errorf("got %q", fileLists(result))
		}
	}
}

func TestWhatAPodCannotUseIsWarnedOf(t *testing.T) {
	_, handler := newHost(t, sysfstest.HostA(t))
	unusable := fault(t, "found-but-unusable")
	for _, c := range []struct{ source, iface, warning string }{
		{unusable[0], "can0", "can0 is a network interface, which a pod reaches only with hostNetwork: true"},
		{unusable[1], "", "0000:04:00.0 has no device file, so a pod gets only variables; its driver may have made /dev/hailo0"},
		{"usb: {vendor: 1d50, product: 606f}", "can0", "hostNetwork"},
		{rules(`ATTRS{idProduct}=="606f"`), "can0", "hostNetwork"},
		{rules(`SUBSYSTEM=="bluetooth"`), "hci0", "hostNetwork"},
		{rules(`SUBSYSTEM=="rfkill"`), "hci0", "rfkill0 has no device file, so a pod gets only the raw file of its USB unit"},
		{rules(`ATTR{idProduct}=="606f"`), "can0", ""},
		{"usb: {vendor: 2c7c}", "wwan0", ""},
	} {
		result := handlertest.Start(t, handler, c.source).First()
		if len(result.Devices) != 1 || result.Devices[0].Properties["UDEV_INTERFACE"] != c.iface || !warns(result, c.warning) {
			t.Errorf("%s: got %+v", c.source, result)
		}
	}
}

func TestTheVariableFollowsARenamedInterface(t *testing.T) {
	const function = "/devices/pci0000:00/0000:06:00.0"
	port := func(name string) sysfstest.Entries {
		return sysfstest.Entries{{Device: name, Devpath: function + "/net/" + name, Subsystem: "net"}}
	}
	host, handler := newHost(t, slices.Concat(sysfstest.Entries{{Devpath: function, Subsystem: "pci"}}, port("can0"), port("can1")))
	run := handlertest.Start(t, handler, rules(`SUBSYSTEM=="pci"`))
	named := func(want string) func(discovery.Result) bool {
		return func(r discovery.Result) bool {
			return len(r.Devices) == 1 && r.Devices[0].Properties["UDEV_INTERFACE_0"]+" "+r.Devices[0].Properties["UDEV_INTERFACE_1"] == want
		}
	}
	run.Until("both interfaces", named("can0 can1"))
	host.Unplug("can1")
	host.Plug(port("engine"))
	run.Until("the new name", named("can0 engine"))
}

func TestAMissNamesItsCause(t *testing.T) {
	host, handler := newHost(t, sysfstest.HostA(t))
	for _, file := range []string{"/dev/nvidiactl", "/dev/nvidia0", "/dev/nvidia-caps/nvidia-cap1", "/dev/ttyUSB99"} {
		host.Write(file, "")
	}
	for source, want := range map[string]string{
		fault(t, "node-without-sysfs")[0]:                   "/dev/nvidia0 exists but is not in sysfs; use the path handler",
		rules(`ENV{DEVNAME}=="/dev/nvidiactl"`):             "/dev/nvidiactl exists but is not in sysfs",
		rules(`KERNEL=="nvidia-cap*"`):                      "/dev/nvidia-caps/nvidia-cap1 exists but is not in sysfs",
		rules(`KERNEL=="ttyUSB*", ATTRS{idVendor}=="10c5"`): `it is "10c4"`,
		rules(`SUBSYSTEM=="tty", ATTR{idVendor}=="1cf1", ATTR{idProduct}=="0030"`): `/dev/ttyACM0 fails ATTR{idVendor}=="1cf1" of udevRules[0]: ` +
			`it is not set; its parent 1-4 matches, so write ATTRS{idVendor} and ATTRS{idProduct}`,
		rules(`SUBSYSTEM=="net", ATTR{idVendor}=="1d50", ATTR{idProduct}=="606f"`): "its parent 1-15 matches, so write ATTRS{idVendor}",
		rules(`SUBSYSTEM=="tty", DRIVER=="cdc_acm"`):                               "so write DRIVERS",
	} {
		if result := handlertest.Start(t, handler, source).First(); len(result.Misses) == 0 || !strings.Contains(result.Misses[0], want) {
			t.Errorf("%sgot  %q\nwant %q", source, result.Misses, want)
		}
	}
}

func TestAPortOfADualUARTStaysItselfWhileTheOtherIsDetached(t *testing.T) {
	entries := sysfstest.Sample(t).Only("host", "ft2232h").Edit(func(e *sysfstest.Entry) {
		if strings.Contains(e.Devpath, "/ttyUSB3") {
			e.Device = "first"
		}
	})
	host, handler := newHost(t, entries)
	run := handlertest.Start(t, handler, rules(`ATTRS{idVendor}=="0403"`))
	before := run.Nodes("/dev/ttyUSB3", "/dev/ttyUSB4").Devices[1]
	host.Unplug("first")
	if after := run.Count(1).Devices[0]; after.Identity != before.Identity || !slices.Equal(after.Nodes, before.Nodes) {
		t.Errorf("before %+v, after %+v", before, after)
	}
}

func TestChipsOnOneControllerStayApart(t *testing.T) {
	_, handler := newHost(t, sysfstest.Buses("AAAA", 0))
	for rule, want := range map[string]string{
		`KERNELS=="fe204000.spi"`: "/dev/spidev0.0; /dev/spidev0.1",
		`KERNELS=="fe804000.i2c"`: "/dev/rtc0; /dev/i2c-1",
	} {
		if got := strings.Join(fileLists(handlertest.Start(t, handler, rules(rule)).First()), "; "); got != want {
			t.Errorf("%s: got %s, want %s", rule, got, want)
		}
	}
}
