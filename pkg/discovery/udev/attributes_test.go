package udev

import (
	"maps"
	"testing"

	"github.com/petiole/petiole/internal/discovery/host/uevent"
	"github.com/petiole/petiole/internal/testkit/handlertest"
	"github.com/petiole/petiole/internal/testkit/sysfstest"
	"github.com/petiole/petiole/pkg/discovery"
)

func TestAttributes(t *testing.T) {
	const usb = "pci-0000:00:14.0/usb2-"
	kernel := func(name string) string { return rules(`KERNEL=="` + name + `"`) }
	for _, noDatabase := range []bool{false, true} {
		host := sysfstest.New(t, sysfstest.Options{NoDatabase: noDatabase}, sysfstest.Sample(t))
		handler := newHandler(t, Options{HostRoot: host.Root})
		for source, v := range map[string][7]string{
			kernel("ttyUSB0"):       {"10c4", "ea60", "0001", usb + "1", "tty", "CP2102 USB to UART Bridge Controller", "0"},
			kernel("ttyUSB1"):       {"1a86", "7523", "", usb + "2.1", "tty", "USB Serial", "0"},
			kernel("ttyUSB2"):       {"1a86", "7523", "", usb + "2.2", "tty", "USB Serial", "0"},
			kernel("ttyUSB3"):       {"0403", "6010", "", usb + "3", "tty", "Dual RS232-HS", "0"},
			kernel("ttyUSB4"):       {"0403", "6010", "", usb + "3", "tty", "Dual RS232-HS", "1"},
			"usb: [{vendor: 0403}]": {"0403", "6010", "", usb + "3", "usb", "Dual RS232-HS", ""},
			kernel("1-2"):           {"0bda", "5411", "", usb + "2", "usb", "", ""},
			kernel("card1"):         {"046d", "082d", "A1B2C3DF", usb + "5", "sound", "HD Pro Webcam C920", "2"},
			kernel("sda1"):          {"0781", "5567", "4C530000000000000001", usb + "7", "block", "Cruzer Blade", "0"},
			kernel("card0"):         {"8086", "3ea5", "", "pci-0000:00:02.0", "drm", "", ""},
			kernel("renderD128"):    {"8086", "3ea5", "", "pci-0000:00:02.0", "drm", "", ""},
			kernel("ttyS0"):         {"", "", "", "/devices/platform/serial8250/ttyS0", "tty", "", ""},
			kernel("fuse"):          {"", "", "", "/devices/virtual/misc/fuse", "misc", "", ""},
		} {
			want := map[string]string{
				"vendor": v[0], "product": v[1], "serial": v[2], "port": v[3], "subsystem": v[4], "model": v[5], "interface": v[6],
			}
			plain := handlertest.Start(t, handler, source)
			described := handlertest.StartRequest(t, handler, discovery.Request{Details: source, Describe: true})
			if got := described.Count(1).Devices[0].Attributes; !maps.Equal(got, want) {
				t.Errorf("%s: got %q, want %q", source, got, want)
			}
			if got := plain.Count(1).Devices[0].Attributes; got != nil {
				t.Errorf("%s without Describe: got %q", source, got)
			}
		}
	}
}

func TestChangedAttributeIsReported(t *testing.T) {
	host, handler := newHost(t, sysfstest.Sample(t))
	kernel := newFakeKernel(handler)
	run := handlertest.StartRequest(t, handler, discovery.Request{Details: rules(`KERNEL=="ttyUSB0"`), Describe: true})
	run.Count(1)
	host.Write("/sys"+xhci+"/usb1/1-1/product", "Renamed\n")
	kernel.acts <- func(heard func(uevent.Event), _ func()) { heard(uevent.Event{Devpath: xhci + "/usb1/1-1"}) }
	run.Until("the new model", func(got discovery.Result) bool { return got.Devices[0].Attributes["model"] == "Renamed" })
}
