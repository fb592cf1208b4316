package suggest_test

import (
	"log/slog"
	"slices"
	"strings"
	"testing"

	"go.uber.org/goleak"

	"github.com/petiole/petiole/internal/kubectl/suggest"
	"github.com/petiole/petiole/internal/testkit/handlertest"
	"github.com/petiole/petiole/internal/testkit/sysfstest"
	"github.com/petiole/petiole/pkg/discovery/udev"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestEveryNodeIsFoundAgainAlone(t *testing.T) {
	sample := sysfstest.Sample(t)
	odd := sample.Only("conbee2").Labelled("odd").Move("1-9", 40).Renumber("ttyACM0", "ttyACM7").WithSerial(`a"b'|*é #`)
	entries := slices.Concat(sample, odd)
	host := sysfstest.New(t, sysfstest.Options{}, entries)
	handler, err := udev.New(udev.Options{HostRoot: host.Root, Log: slog.New(slog.DiscardHandler)})
	if err != nil {
		t.Fatal(err)
	}
	for _, e := range entries {
		if e.Devnode == "" {
			continue
		}
		want := []string{e.Devnode}
		if e.Subsystem == "sound" {
			want = []string{"/dev/snd/controlC1", "/dev/snd/pcmC1D0c"}
		}
		suggestion, err := suggest.For(host.Root, e.Devnode)
		if err != nil {
			t.Fatal(err)
		}
		devices := handlertest.Start(t, handler, suggestion.Details).First().Devices
		if len(devices) != 1 || !slices.Equal(handlertest.Paths(devices...), want) {
			t.Errorf("%s: %s finds %v", e.Devnode, suggestion.Details, handlertest.Paths(devices...))
		}
		if strings.Contains(strings.Join(suggestion.Notes, ""), "kernel's number") {
			t.Errorf("%s: %s would not survive a re-plug", e.Devnode, suggestion.Details)
		}
	}
}

func TestFor(t *testing.T) {
	host := sysfstest.New(t, sysfstest.Options{}, sysfstest.Sample(t))
	host.Write("/etc/hosts", "")
	for hostPath, want := range map[string]string{
		"/dev/serial/by-path/pci-0000:00:14.0-usb-0:4:1.0": `'SUBSYSTEM=="tty", KERNEL=="ttyACM[0-9]*", ATTRS{idVendor}=="1cf1", ATTRS{idProduct}=="0030", ATTRS{serial}=="DE2000001"'`,
		"/dev/ttyUSB2": `KERNELS=="1-2.2"`,
		"/dev/net/tun": `'SUBSYSTEM=="misc", KERNEL=="tun"'`,
		"/dev/dri":     "paths:\n- \"/dev/dri\"",
		"/dev/ttyUSB9": "cannot find",
		"/etc/hosts":   "not a device file",
		"ttyUSB0":      "absolute path",
	} {
		suggestion, err := suggest.For(host.Root, hostPath)
		if err != nil {
			suggestion.Details = err.Error()
		}
		if !strings.Contains(suggestion.Details, want) {
			t.Errorf("%s: got %q, want %q", hostPath, suggestion.Details, want)
		}
	}
}
