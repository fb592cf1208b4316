package path_test

import (
	"maps"
	"syscall"
	"testing"

	"github.com/petiole/petiole/internal/testkit/handlertest"
	"github.com/petiole/petiole/internal/testkit/sysfstest"
	"github.com/petiole/petiole/pkg/discovery"
)

func TestAttributesOfADualUART(t *testing.T) {
	if err := syscall.Mknod(t.TempDir()+"/null", syscall.S_IFCHR, 1<<8|3); err != nil {
		t.Skipf("cannot make device files: %v", err)
	}
	options := sysfstest.Options{RealNode: func(e sysfstest.Entry) (uint32, uint32) { return uint32(e.Major), uint32(e.Minor) }}
	sample := sysfstest.Sample(t)
	host := sysfstest.New(t, options, sample.Only("host", "ft2232h"))
	handler := newHandler(t, host.Root)
	const source = "paths: [/dev/serial/by-id/*if00*, /dev/ttyUSB4]"
	plain := handlertest.Start(t, handler, source)
	run := handlertest.StartRequest(t, handler, discovery.Request{Details: source, Describe: true})
	want := map[string]string{
		"vendor": "0403", "product": "6010", "serial": "", "port": "pci-0000:00:14.0/usb2-3", "subsystem": "tty", "model": "Dual RS232-HS",
	}
	check := func(devices []discovery.Device) {
		t.Helper()
		for i, number := range []string{"0", "1"} {
			want["interface"] = number
			if got := devices[i].Attributes; !maps.Equal(got, want) {
				t.Errorf("got %q, want %q", got, want)
			}
		}
	}
	check(run.Count(2).Devices)
	if got := plain.Count(2).Devices[0].Attributes; got != nil {
		t.Errorf("without Describe: got %q", got)
	}

	unit := host.Unplug("ft2232h")
	run.Count(0)
	host.Plug(unit.Move("1-8", 30))
	want["port"] = "pci-0000:00:14.0/usb2-8"
	check(run.Count(2).Devices)
}

func TestAttributesOfWhatSysfsDoesNotKnow(t *testing.T) {
	_, handler := newHost(t, sysfstest.Sample(t))
	request := discovery.Request{Details: "paths: [/dev/snd, {path: /opt/lib, type: Mount}]", Describe: true}
	devices := handlertest.StartRequest(t, handler, request).Count(2).Devices
	for i, port := range []string{"/dev/snd", "/opt/lib"} {
		want := map[string]string{"vendor": "", "product": "", "serial": "", "port": port, "subsystem": "", "model": "", "interface": ""}
		if got := devices[i].Attributes; !maps.Equal(got, want) {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
