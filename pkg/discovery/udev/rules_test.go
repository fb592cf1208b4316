package udev

import (
	"encoding/json"
	"errors"
	"log/slog"
	"os"
	"slices"
	"strings"
	"testing"

	"go.uber.org/goleak"
	"sigs.k8s.io/yaml"

	"github.com/petiole/petiole/internal/discovery/details"
	"github.com/petiole/petiole/internal/testkit/handlertest"
	"github.com/petiole/petiole/internal/testkit/sysfstest"
	"github.com/petiole/petiole/pkg/api"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func must(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

func newHandler(tb testing.TB, options Options) *handler {
	tb.Helper()
	options.Log = slog.New(slog.DiscardHandler)
	h, err := New(options)
	must(tb, err)
	return h.(*handler)
}

func newHost(tb testing.TB, entries sysfstest.Entries) (*sysfstest.Host, *handler) {
	tb.Helper()
	host := sysfstest.New(tb, sysfstest.Options{}, entries)
	return host, newHandler(tb, Options{HostRoot: host.Root})
}

func rules(rules ...string) string {
	source := "udevRules:\n"
	for _, rule := range rules {
		source += "- '" + strings.ReplaceAll(rule, "'", "''") + "'\n"
	}
	return source
}

func TestRulesThatUsersWrote(t *testing.T) {
	var cases []struct {
		ID, Rule, Error   string
		Devnodes, Devices []string
	}
	content, err := os.ReadFile(sysfstest.Input(t, "udev-rules.json"))
	must(t, err)
	must(t, json.Unmarshal(content, &cases))
	if len(cases) != 41 {
		t.Fatalf("there are %d rules", len(cases))
	}
	_, handler := newHost(t, sysfstest.Sample(t))
	for _, c := range cases {
		if c.Error != "" {
			kind, gist, _ := strings.Cut(c.Error, ": ")
			_, err := handler.Validate(rules(c.Rule))
			fault, _ := errors.AsType[*details.Error](err)
			if fault == nil || fault.Line != 2 || !strings.Contains(fault.Message, kind+" at column") || !strings.Contains(fault.Message, gist) {
				t.Errorf("%s: got %v, want %s", c.ID, err, c.Error)
			}
			continue
		}
		for _, grouping := range []string{"", "groupRecursive: true"} {
			result := handlertest.Start(t, handler, rules(c.Rule)+grouping).First()
			if got := slices.Sorted(slices.Values(handlertest.Paths(result.Devices...))); result.Err != nil || !slices.Equal(got, c.Devnodes) {
				t.Errorf("%s %s: got %v, %v; want %v", c.ID, grouping, got, result.Err, c.Devnodes)
			}
			if got := fileLists(result); c.Devices != nil && !slices.Equal(got, c.Devices) {
				t.Errorf("%s %s: got the devices %q, want %q", c.ID, grouping, got, c.Devices)
			}
		}
	}
}

func TestGeneralRule(t *testing.T) {
	_, handler := newHost(t, sysfstest.Sample(t))
	for rule, want := range map[string]string{
		`SYMLINK=="serial/by-id/*ConBee*"`:                                  "/dev/ttyACM0",
		`SYMLINK=="/dev/disk/by-label/MY\x20BACKUP"`:                        "/dev/sda1",
		`KERNEL=="sda*", SYMLINK!="disk/by-uuid/*"`:                         "/dev/sda",
		` KERNEL == " fuse | kvm " , `:                                      "/dev/fuse /dev/kvm",
		`KERNEL=="fuse", KERNEL=="kvm"`:                                     "",
		`KERNEL=="video.*"`:                                                 "",
		`SUBSYSTEM=="misc", KERNEL!="(fuse|k.m)"`:                           "/dev/net/tun",
		`KERNEL=="ttyUSB[!0-4]"`:                                            "/dev/ttyUSB5",
		`KERNEL=="ttyS[[:digit:]]"`:                                         "/dev/ttyS0",
		`KERNEL=="ttyACM*", ATTRS{serial}!=""`:                              "/dev/ttyACM1 /dev/ttyACM0", // The root hub has one.
		`KERNEL=="ttyACM*", ATTRS{idVendor}!="0x1CF1"`:                      "/dev/ttyACM1",
		`KERNEL=="sda*", ATTR{partition}!=""`:                               "/dev/sda1",
		`KERNEL=="sda*", ATTR{partition}=="*"`:                              "/dev/sda1",
		`KERNEL=="sda*", ATTR{partition}!="1"`:                              "/dev/sda",
		`KERNEL=="fuse", ENV{UNSET}=="", ENV{UNSET}!="a*"`:                  "/dev/fuse",
		`KERNEL=="fuse", DRIVERS=="a*"`:                                     "",
		`KERNEL=="render*", ATTRS{vendor}=="8086", ATTRS{device}=="0X3EA5"`: "/dev/dri/renderD128",
		`ENV{PCI_ID}=="8086:3ea5"`:                                          "/dev/dri/renderD128 /dev/dri/card0",
		`KERNEL=="sda", ATTRS{vendor}=="sandisk"`:                           "",
		`ENV{DEVNAME}=="/dev/kvm"`:                                          "/dev/kvm",
		`DEVPATH=="/sys/devices/virtual/mem/null"`:                          "/dev/null",
		`KERNEL=="pcm*", TAGS=="seat", TAG!="seat"`:                         "/dev/snd/pcmC1D0c",
		`ATTR{driver}=="ch341-uart", ATTR{subsystem}=="usb-serial"`:         "/dev/ttyUSB1 /dev/ttyUSB2",
	} {
		result := handlertest.Start(t, handler, rules(rule)).First()
		if got := strings.Join(handlertest.Paths(result.Devices...), " "); result.Err != nil || got != want {
			t.Errorf("%s: got %q, %v; want %q", rule, got, result.Err, want)
		}
	}
}

func TestValidate(t *testing.T) {
	handler := newHandler(t, Options{HostRoot: "/nowhere"})
	for source, want := range map[string]string{
		"":                       "udevRules or usb is required",
		"udevrule: [x]":          `did you mean "udevRules"?`,
		"udevRules: ['']":        "an empty rule",
		"udevRules:\n- A==\"b\"": "line 2, column 3: udevRules[0]: unsupported-key",
		"\nudevRules:\n- KERNEL==\"a\"\n- KERNEL==\"a\", SUBSYSTEM=\"b\"": "line 4, column 25: udevRules[1]: assignment at column 23",
		"usb: [{product: 0403}]":                                     "needs a vendor",
		"usb: [{vendor: 1a86, serail: a}]":                           `line 1, column 22: unknown key "serail" in usb[0]; did you mean "serial"?`,
		"usb: [{vendor: 1a86}]\nbus: 1":                              `unknown key "bus"`,
		"usb: [{vendor: 1a86}]\npermissionz: r":                      `did you mean "permissions"?`,
		`{udevRules: SUBSYSTEM=="tty", KERNEL=="ttyACM0"}`:           `unknown key "KERNEL==`,
		"usb: [vendor: 1a86, port: 1-2.1]":                           "usb[1] needs a vendor",
		"usb: [{vendor: 1a86, port: 2.1}]":                           `line 1, column 28: usb[0].port is "2.1"`,
		"usb: [{vendor: 1a86, port: 'pci-0000:00:14.0/usb2-1/1.0'}]": "usb[0].port is",
		"usb: [{vendor: 259}]":                                       `line 1, column 16: usb[0].vendor is "259"`,
		"usb: [{vendor: 0403, product: '0403:6001'}]":                "four hexadecimal digits",
		"usb: [{vendor: 0403}]\npermissions: rr":                     "line 2, column 14: permissions",
		rules(slices.Repeat([]string{`TAG=="a"`}, 1001)...):          "the limit is 1000",
		rules(slices.Repeat([]string{`DRIVER=="a{999}"`}, 100)...):   "too large as regular expressions",
	} {
		_, err := handler.Validate(source)
		if _, typed := errors.AsType[*details.Error](err); !typed || !strings.Contains(err.Error(), want) {
			t.Errorf("%.60q: got %v, want %q", source, err, want)
		}
	}
}

func TestMisses(t *testing.T) {
	_, handler := newHost(t, sysfstest.Sample(t))
	for source, want := range map[string]string{
		rules(`SUBSYSTEM=="tty", ATTRS{idVendor}=="10c4", ATTRS{idProduct}=="ea61"`): `/dev/ttyUSB0 fails ATTRS{idProduct}=="ea61" of udevRules[0]: it is "ea60"`,
		rules(`SUBSYSTEM=="usb", KERNEL=="ttyACM0"`):                                 `/dev/ttyACM0 fails SUBSYSTEM=="usb" of udevRules[0]: it is "tty"; its parent 1-4:1.0 matches, so write SUBSYSTEMS`,
		rules(`KERNEL=="ttyusb5"`):                                                   `/dev/ttyUSB5 fails KERNEL=="ttyusb5" of udevRules[0]: it is "ttyUSB5"`,
		rules(`KERNEL=="/dev/fuse"`):                                                 `/dev/fuse fails KERNEL=="/dev/fuse" of udevRules[0]: it is "fuse"`,
		rules(`KERNEL=="zzz"`, `KERNEL=="kvm", ATTR{x}=="1"`):                        `/dev/kvm fails ATTR{x}=="1" of udevRules[1]: it is not set`,
		rules(`KERNEL=="video0", DRIVERS!="uvc*"`):                                   `/dev/video0 fails DRIVERS!="uvc*" of udevRules[0]: it is "uvcvideo"`,
		rules(`KERNEL=="zzz"`):                                                       "no device on this host comes near to matching",
		"usb: [{vendor: 1cf1, port: 1-9}]":                                           `/dev/bus/usb/001/005 fails port: 1-9 of usb[0]: it is "1-4"`,
		"usb: [{vendor: 0bda, product: 2832}]":                                       `/dev/bus/usb/001/007 fails product: 2832 of usb[0]: it is "2838"`,
	} {
		result := handlertest.Start(t, handler, source).First()
		if len(result.Devices) > 0 || len(result.Misses) == 0 || result.Misses[0] != want {
			t.Errorf("%s:\ngot  %q\nwant %q", source, result.Misses, want)
		}
	}
}

func TestARuleThatYAMLSplitsIsRefused(t *testing.T) {
	content, err := os.ReadFile(sysfstest.Input(t, "faults/flow-list-splits-rule.yaml"))
	must(t, err)
	var input api.Configuration
	must(t, yaml.Unmarshal(content, &input))
	handler := newHandler(t, Options{HostRoot: "/nowhere"})
	if _, err := handler.Validate(input.Spec.DiscoveryHandler.DiscoveryDetails); err == nil || !strings.Contains(err.Error(), "single quotes") {
		t.Errorf("got %v", err)
	}
	for _, source := range []string{
		`udevRules: [KERNEL=="fuse"]`,
		`udevRules: ['SUBSYSTEM=="tty", KERNEL=="ttyACM0"', 'KERNEL=="fuse"']`,
		`udevRules: ["KERNEL==\"kvm\"", KERNEL=="fuse"]`,
		`udevRules: SUBSYSTEM=="tty", KERNEL=="ttyACM0"`,
		"udevRules:\n- KERNEL==\"kvm\"\n- KERNEL==\"fuse\"",
	} {
		if warnings, err := handler.Validate(source); err != nil || len(warnings) > 0 {
			t.Errorf("%s: got %q, %v", source, warnings, err)
		}
	}
}

func TestPortTellsTwinsApart(t *testing.T) {
	_, handler := newHost(t, sysfstest.Sample(t))
	twins := handlertest.Start(t, handler, "usb: [{vendor: 1a86}]").Count(2).Devices
	for port, want := range map[string]string{
		"1-2.1":                twins[0].ID,
		"1-2.2":                twins[1].ID,
		twins[0].Identity.Port: twins[0].ID,
		twins[1].Identity.Port: twins[1].ID,
		"1-2":                  "", // Their hub's.
		"1-2.10":               "",
		"1-4":                  "", // Another vendor's.
	} {
		result := handlertest.Start(t, handler, "usb: [{vendor: 1a86, port: "+port+"}]").First()
		var got []string
		for _, device := range result.Devices {
			got = append(got, device.ID)
		}
		if result.Err != nil || strings.Join(got, " ") != want {
			t.Errorf("%s: got %q, %v; want %q", port, got, result.Err, want)
		}
	}
}
