package suggest_test

import (
	"log/slog"
	"os"
	"slices"
	"strings"
	"testing"

	"go.uber.org/goleak"

	"github.com/petiole/petiole/internal/discovery/scan/suggest"
	"github.com/petiole/petiole/internal/testkit/handlertest"
	"github.com/petiole/petiole/internal/testkit/sysfstest"
	"github.com/petiole/petiole/pkg/discovery"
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
		if strings.HasPrefix(e.Device, "coral") && !strings.Contains(suggestion.Details, "1a6e") {
			t.Errorf("%s: %s lacks the ids without firmware", e.Devnode, suggestion.Details)
		}
		if len(devices) != 1 || !slices.Equal(handlertest.Paths(devices...), want) {
			t.Errorf("%s: %s finds %v", e.Devnode, suggestion.Details, handlertest.Paths(devices...))
		}
		if strings.Contains(strings.Join(suggestion.Notes, ""), "also matches") {
			t.Errorf("%s: %s is said to be inexact", e.Devnode, suggestion.Details)
		}
	}
}

func TestFor(t *testing.T) {
	host := sysfstest.New(t, sysfstest.Options{}, sysfstest.Sample(t))
	host.Write("/etc/hosts", "")
	for hostPath, want := range map[string]string{
		"/dev/serial/by-path/pci-0000:00:14.0-usb-0:4:1.0": `'SUBSYSTEM=="tty", KERNEL=="ttyACM[0-9]*", ATTRS{idVendor}=="1cf1", ATTRS{idProduct}=="0030", ATTRS{serial}=="DE2000001"'`,
		"/dev/ttyUSB2":              `DEVPATH=="/devices/pci0000:00/0000:00:14.0/usb*-2.2:*"`,
		"/dev/net/tun":              `'SUBSYSTEM=="misc", KERNEL=="tun"'`,
		"/dev/dri":                  "paths:\n- \"/dev/dri\"",
		"/dev/ttyUSB9":              "cannot find",
		"/etc/hosts":                "not a device file",
		"ttyUSB0":                   "absolute path",
		"1CF1:0030":                 `KERNEL=="ttyACM[0-9]*", ATTRS{idVendor}=="1cf1"`,
		"10c4:ea60":                 `2 devices go by "10c4:ea60"; name one of "pci-0000:00:14.0/usb2-1" (CP2102 USB to UART Bridge Controller, /dev/ttyUSB0), `,
		"10c4:ea60:0001":            `ATTRS{serial}=="0001"`,
		"A1B2C3DF":                  `- {vendor: "046d", product: "082d", serial: "A1B2C3DF"}`,
		"8086:3ea5":                 `KERNEL=="renderD[0-9]*"`,
		"dead:beef":                 "no device has the ids",
		"pci-0000:00:14.0/usb2-2.1": `usb*-2.1:*"`,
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

func mustSuggest(t *testing.T, host *sysfstest.Host, target string) suggest.Suggestion {
	t.Helper()
	suggestion, err := suggest.For(host.Root, target)
	if err != nil {
		t.Fatal(err)
	}
	return suggestion
}

func find(t *testing.T, host *sysfstest.Host, details string) []discovery.Device {
	t.Helper()
	handler, err := udev.New(udev.Options{HostRoot: host.Root, Log: slog.New(slog.DiscardHandler)})
	if err != nil {
		t.Fatal(err)
	}
	run := handlertest.Start(t, handler, details)
	defer run.Stop()
	return run.First().Devices
}

func finds(t *testing.T, host *sysfstest.Host, suggestion suggest.Suggestion, want ...string) {
	t.Helper()
	if got := handlertest.Paths(find(t, host, suggestion.Details)...); !slices.Equal(got, want) {
		t.Errorf("for %s, %sfinds %q, not %q", suggestion.Device, suggestion.Details, got, want)
	}
}

// Each rule must find its device after a boot that numbers everything anew. On another node of the same model it must
// find nothing, or else say that it will.
func TestRulesHoldOnEveryBus(t *testing.T) {
	first, rebooted, other := sysfstest.Buses("AAAA", 0), sysfstest.Buses("AAAA", 1), sysfstest.Buses("BBBB", 0)
	newHost := func(entries sysfstest.Entries) *sysfstest.Host {
		return sysfstest.New(t, sysfstest.Options{NoDatabase: true}, entries)
	}
	a, again, b := newHost(first), newHost(rebooted), newHost(other)
	for i, e := range first {
		if e.Devnode == "" {
			continue
		}
		suggestion := mustSuggest(t, a, e.Devnode)
		t.Log(e.Devnode, strings.TrimPrefix(suggestion.Details, "udevRules:\n"), suggestion.Notes)
		finds(t, a, suggestion, e.Devnode)
		finds(t, again, suggestion, rebooted[i].Devnode)
		anonymous := slices.Contains([]string{"optical", "board", "apex-0", "apex-1"}, e.Device)
		if suggestion.Anonymous != anonymous || (suggestion.Notes != nil) != anonymous {
			t.Errorf("%s: %+v", e.Devnode, suggestion)
		}
		if anonymous {
			finds(t, b, suggestion, e.Devnode)
		} else {
			finds(t, b, suggestion)
		}
	}
}

func TestTwinsThatOnlyNumbersTellApartAreNamed(t *testing.T) {
	host := sysfstest.New(t, sysfstest.Options{}, sysfstest.Buses("AAAA", 0).Edit(func(e *sysfstest.Entry) { delete(e.Attrs, "wwid") }))
	suggestion := mustSuggest(t, host, "/dev/sdc")
	finds(t, host, suggestion, "/dev/sdc", "/dev/sdd")
	if notes := strings.Join(suggestion.Notes, "\n"); !strings.Contains(notes, "also matches /dev/sdd") {
		t.Errorf("the notes are %q", notes)
	}
	// With udev, the port on the controller does.
	host.Plug(sysfstest.Buses("AAAA", 0).Only("disk-a").Edit(func(e *sysfstest.Entry) {
		delete(e.Attrs, "wwid")
		e.Properties["ID_PATH"] = "pci-0000:00:17.0-ata-1"
	}))
	finds(t, host, mustSuggest(t, host, "/dev/sdc"), "/dev/sdc")
}

func TestASocketIsNamedWithoutItsBusNumber(t *testing.T) {
	sample := sysfstest.Sample(t).Only("host", "hub", "ch340-a", "ch340-b")
	renumbered := sample.Edit(func(e *sysfstest.Entry) {
		e.Devpath = strings.NewReplacer("/usb1", "/usb3", "/1-", "/3-").Replace(e.Devpath)
	})
	before, after := sysfstest.New(t, sysfstest.Options{}, sample), sysfstest.New(t, sysfstest.Options{}, renumbered)
	for _, file := range []string{"/dev/ttyUSB1", "/dev/ttyUSB2", "/dev/bus/usb/001/011"} {
		finds(t, after, mustSuggest(t, before, file), file)
	}
}

func TestACoralIsFoundUnderEitherOfItsIDs(t *testing.T) {
	sample := sysfstest.Sample(t)
	cold := sysfstest.New(t, sysfstest.Options{}, sample.Only("host", "coral-before-firmware"))
	warm := sysfstest.New(t, sysfstest.Options{}, sample.Only("host", "coral-after-firmware"))
	for _, suggestion := range []suggest.Suggestion{
		mustSuggest(t, cold, "/dev/bus/usb/002/002"), mustSuggest(t, warm, "18d1:9302"), mustSuggest(t, warm, "1a6e:089a"), suggest.ForAbsent("1A6E:089A"),
	} {
		finds(t, cold, suggestion, "/dev/bus/usb/002/002")
		finds(t, warm, suggestion, "/dev/bus/usb/002/004")
	}
}

func TestItSaysWhereItCannotBeExact(t *testing.T) {
	host := sysfstest.New(t, sysfstest.Options{}, slices.Concat(sysfstest.Sample(t), sysfstest.Buses("AAAA", 0), sysfstest.Virtual("zram", 252, 0, 2)))
	for target, want := range map[string]string{
		"/dev/ttyUSB5": "", "/dev/fuse": "", "/dev/sda": "",
		"/dev/ttyUSB0": "factory default", "/dev/ttyACM1": "no serial number", "/dev/ttyUSB1": "socket", "/dev/dri/renderD128": "no serial number",
		"/dev/gpiochip0": "place on the board", "/dev/zram1": "nothing but its number", "/dev/dri": "whatever has the path", "8086:9db8": "no device file",
	} {
		if notes := strings.Join(mustSuggest(t, host, target).Notes, "\n"); !strings.Contains(notes, want) || want == "" && notes != "" {
			t.Errorf("%s has the notes %q; want %q", target, notes, want)
		}
	}
	if suggestion := mustSuggest(t, host, "10de:1eb8"); !suggestion.VFIO || len(find(t, host, suggestion.Details)) != 1 {
		t.Errorf("a function for a virtual machine gives %+v", suggestion)
	}
}

func TestLikeUnitsGetDifferentNames(t *testing.T) {
	host := sysfstest.New(t, sysfstest.Options{}, sysfstest.HostA(t))
	for _, pair := range [][2]string{{"2c7c:0125", "0764:0601"}, {"1a6e:089a", "18d1:9302"}} {
		if a, b := mustSuggest(t, host, pair[0]), mustSuggest(t, host, pair[1]); a.Name == b.Name {
			t.Errorf("%q are both named %q", pair, a.Name)
		}
	}
}

// A serial number is the device's own text. It must stay a value, and never widen the rule to a plainly different one.
func FuzzSerial(f *testing.F) {
	for _, serial := range []string{"*", "A?", `a"b'|*é #`, "[0-9]+", "(x){2}$", "\xff\x1b\n\u2028z", `\`, "a, b: c=", "null"} {
		f.Add(serial)
	}
	f.Fuzz(func(t *testing.T, serial string) {
		if len(serial) > 126 || strings.Trim(serial, " \t\r\n\x00") == "" || strings.ContainsAny(serial, ".Q") {
			t.Skip()
		}
		sample := sysfstest.Sample(t)
		host := sysfstest.New(t, sysfstest.Options{NoDatabase: true}, sample.Only("host", "conbee2", "c920"))
		write := func(serial string) {
			for _, port := range []string{"1-4", "1-5"} {
				if err := os.WriteFile(host.Path("/sys/devices/pci0000:00/0000:00:14.0/usb1/"+port+"/serial"), []byte(serial+"\n"), 0o600); err != nil {
					t.Fatal(err)
				}
			}
		}
		write(serial)
		suggestions := []suggest.Suggestion{mustSuggest(t, host, "/dev/ttyACM0"), mustSuggest(t, host, "046d:082d")}
		for _, suggestion := range suggestions {
			if len(find(t, host, suggestion.Details)) != 1 {
				t.Errorf("%s does not find it", suggestion.Details)
			}
		}
		write("Q")
		for _, suggestion := range suggestions {
			if !suggestion.Anonymous {
				finds(t, host, suggestion)
			}
		}
	})
}
