//go:build e2e && linux

package usb

import (
	"encoding/json"
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/petiole/petiole/internal/kubectl/try"
	"github.com/petiole/petiole/internal/testkit/handlertest"
	"github.com/petiole/petiole/pkg/discovery"
)

const (
	ttyRule = `udevRules: ['SUBSYSTEM=="tty", ATTRS{idVendor}=="0403"']`
	byID    = "/dev/serial/by-id/usb-QEMU_QEMU_USB_SERIAL_"
)

// It comes first, so that each unit's first round also has udevd load the drivers.
func TestUnitsAreGroupedAndNeverHalfBuilt(t *testing.T) {
	for _, kind := range []struct {
		name, main, group string
		unit              func(*testing.T) *unit
	}{
		{"serial", "/dev/ttyUSB0", "20", func(t *testing.T) *unit { return newStick(t, "A1") }},
		{"storage", "/dev/sda", "6", newDisk},
		{"audio", "/dev/snd/controlC0", "29", newSpeaker},
	} {
		t.Run(kind.name, func(t *testing.T) {
			handler := builtIn(t)["udev"]
			runs := map[string]*handlertest.Run{
				"usb":            handlertest.Start(t, handler, `usb: [{vendor: 0403}, {vendor: 46f4}]`),
				"groupRecursive": handlertest.Start(t, handler, "groupRecursive: true\nudevRules: ['ATTRS{idVendor}==\"0403|46f4\"']"),
			}
			for _, run := range runs {
				run.Count(0)
			}
			u := kind.unit(t)
			identities := map[string]discovery.Device{}
			for round := range 4 {
				before := map[string]int{}
				for name, run := range runs {
					before[name] = len(run.Results())
				}
				nodes := u.plug(1 + round%2).kernelNodes()
				for name, run := range runs {
					run.Nodes(nodes...)
					device := run.Until("udevd's group", func(r discovery.Result) bool {
						return len(r.Devices) == 1 && r.Devices[0].Properties["DEVICE_GID"] == kind.group
					}).Devices[0]
					for _, result := range run.Results()[before[name]:] {
						if offered := handlertest.Paths(result.Devices...); len(result.Devices) > 1 || len(offered) > 0 && len(offered) != len(nodes) {
							t.Errorf("%s, round %d: offered %q as %d devices; the unit has %q", name, round, offered, len(result.Devices), nodes)
						}
					}
					if round == 0 {
						identities[name] = device
					}
					first := identities[name]
					sameRole := func(a, b discovery.Node) bool { return a.Role == b.Role }
					if device.Nodes[0].Path != kind.main || device.Properties["DEVICE_SERIAL"] != u.serial ||
						device.Identity.Serial != first.Identity.Serial || !slices.EqualFunc(device.Nodes, first.Nodes, sameRole) {
						t.Errorf("%s, round %d: the device is %+v, and was %+v", name, round, device, first)
					}
				}
				u.unplug()
				for _, run := range runs {
					run.Count(0)
				}
			}
		})
	}
}

// link waits until the agent's link for a stick would lead to want, or to the stick's own node if that is empty.
func (w *watcher) link(index int, want string, sticks ...*unit) try.Device {
	w.t.Helper()
	if want == "" {
		want = sticks[index].tty()
	}
	var device try.Device
	eventually(w.t, "a link to "+want, func() error {
		device = w.sticks(sticks...)[index]
		if device.Pod.Devices[0].HostPath != want {
			return errors.New("it leads to " + device.Pod.Devices[0].HostPath)
		}
		return nil
	})
	sticks[index].isBehind(want)
	return device
}

func TestSticksThatSwapNumbersAndPortsKeepTheirNames(t *testing.T) {
	for _, c := range []struct {
		name, handler, details string
		// A path that the user wrote is taken as it is.
		viaByID bool
	}{
		{"rule", "udev", ttyRule, true},
		{"usb", "udev", "usb: [{vendor: 0403, product: 6001}]", true},
		{"links", "path", "paths: [/dev/serial/by-id/*]", true},
		{"glob", "path", "paths: [/dev/ttyUSB*]", false},
	} {
		t.Run(c.name, func(t *testing.T) {
			w := watch(t, c.handler, c.details)
			sticks := []*unit{newStick(t, "ZIGBEE").plug(1), newStick(t, "ZWAVE").plug(2)}
			before := w.sticks(sticks...)
			sticks[0].unplug()
			sticks[1].unplug()
			w.sticks()
			sticks[1].plug(1)
			sticks[0].plug(2)
			for i, stick := range sticks {
				want := ""
				if c.viaByID {
					want = byID + stick.serial + "-if00-port0"
				}
				now := w.link(i, want, sticks...)
				if now.Name != before[i].Name || now.Devnodes[0] != before[1-i].Devnodes[0] || now.Properties["DEVICE_SERIAL"] != stick.serial {
					t.Errorf("%s was %+v, and is %+v", stick.serial, before[i], now)
				}
			}
		})
	}
}

func TestTwinSerialsAreToldApartByPort(t *testing.T) {
	w := watch(t, "udev", ttyRule)
	first := newStick(t, "0001").plug(1)
	names := []string{w.link(0, byID+"0001-if00-port0", first).Name}

	// Now udev's one link could lead to either.
	second := newStick(t, "0001").plug(2)
	names = append(names, w.link(1, "", first, second).Name)
	if name := w.link(0, "", first, second).Name; name != names[0] || name == names[1] {
		t.Errorf("the first stick is %s; the names were %q", name, names)
	}

	first.unplug()
	second.unplug()
	w.sticks()
	second.plug(2)
	if alone := w.link(0, "", second); alone.Name != names[1] || alone.Devnodes[0] != "/dev/ttyUSB0" {
		t.Errorf("the second stick alone is %+v; the names were %q", alone, names)
	}
	first.plug(1)
	if name := w.link(0, "", first, second).Name; name != names[0] {
		t.Errorf("the first stick came back as %s; the names were %q", name, names)
	}
}

func TestSuggestAndTryWithoutRoot(t *testing.T) {
	newStick(t, "ZIGBEE").plug(1)
	newStick(t, "ZWAVE").plug(2)
	newDisk(t).plug(3)
	newSpeaker(t).plug(4)
	for node, want := range map[string][]string{
		"/dev/ttyUSB1":             {"/dev/ttyUSB1"},
		byID + "ZIGBEE-if00-port0": {"/dev/ttyUSB0"},
		"/dev/sda":                 {"/dev/sda"},
		"/dev/sda2":                {"/dev/sda2"},
		"/dev/snd/pcmC0D0p":        {"/dev/snd/controlC0", "/dev/snd/pcmC0D0p"},
	} {
		configuration := asNobody(t, "", "suggest", node)
		var view try.View
		if err := json.Unmarshal([]byte(asNobody(t, configuration, "try", "-f", "-", "-o", "json")), &view); err != nil {
			t.Fatal(err)
		}
		if len(view.Devices) != 1 || !slices.Equal(view.Devices[0].Devnodes, want) {
			t.Errorf("for %s,\n%sfinds %+v", node, configuration, view.Devices)
		}
	}
	wrong := strings.Replace(asNobody(t, "", "suggest", "/dev/ttyUSB1"), "ZWAVE", "ZWAVF", 1)
	if output := asNobody(t, wrong, "try", "-f", "-"); !strings.Contains(output, `/dev/ttyUSB1 fails ATTRS{serial}=="ZWAVF" of udevRules[0]: it is "ZWAVE"`) {
		t.Errorf("a wrong serial gives\n%s", output)
	}
}
