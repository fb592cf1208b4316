package try_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"github.com/petiole/petiole/internal/discovery/builtin"
	"github.com/petiole/petiole/internal/kubectl/try"
	"github.com/petiole/petiole/internal/testkit/sysfstest"
	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/discovery"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func configuration(handler, details string) api.Configuration {
	c := api.Configuration{Spec: api.ConfigurationSpec{DiscoveryHandler: api.DiscoveryHandler{Name: handler, DiscoveryDetails: details}}}
	c.Namespace, c.Name = "default", "unit"
	return c
}

// follow passes each view's devices to the present step, until that returns true.
func follow(t *testing.T, node, root string, c api.Configuration, steps ...func([]try.Device) bool) {
	t.Helper()
	builtIn, err := builtin.BuiltIn(builtin.Options{HostRoot: root, DebugEchoShared: true, Log: slog.New(slog.DiscardHandler)})
	if err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
	defer cancel()
	var last try.View
	err = try.Run(ctx, try.Options{Node: node, Handlers: builtIn, Patience: time.Minute}, []api.Configuration{c}, func(view try.View) bool {
		last = view
		if steps[0](view.Devices) {
			steps = steps[1:]
		}
		return len(steps) > 0
	})
	if err != nil {
		t.Fatalf("%v with %d steps left, at %+v", err, len(steps), last)
	}
}

func first(t *testing.T, node, root string, c api.Configuration) (devices []try.Device) {
	t.Helper()
	follow(t, node, root, c, func(found []try.Device) bool { devices = found; return true })
	return devices
}

func containerPaths(d try.Device) (paths []string) {
	for _, node := range d.Pod.Devices {
		paths = append(paths, node.ContainerPath)
	}
	return paths
}

func newHost(t *testing.T, entries ...sysfstest.Entries) *sysfstest.Host {
	return sysfstest.New(t, sysfstest.Options{}, slices.Concat(sysfstest.Sample(t).Only("host"), slices.Concat(entries...)))
}

func TestTheNextGrantHasARawDevicesNewNumber(t *testing.T) {
	radio := sysfstest.Sample(t).Only("rtl-sdr")
	host := newHost(t, radio)
	var before, after try.Device
	follow(t, "edge", host.Root, configuration("udev", "usb: [{vendor: 0bda, product: 2838}]"),
		func(devices []try.Device) bool { before = devices[0]; host.Unplug("rtl-sdr"); return true },
		func(devices []try.Device) bool {
			if len(devices) == 0 {
				host.Plug(radio.Readdress(9))
			}
			return len(devices) == 0
		},
		func(devices []try.Device) bool {
			if len(devices) > 0 {
				after = devices[0]
			}
			return len(devices) > 0
		},
	)
	if was, is := before.Pod.Devices[0], after.Pod.Devices[0]; before.Name != after.Name ||
		was.ContainerPath != "/dev/bus/usb/001/007" || is.ContainerPath != "/dev/bus/usb/001/009" || is.HostPath != is.ContainerPath {
		t.Errorf("%s had %+v, and %s has %+v", before.Name, was, after.Name, is)
	}
}

func TestAStickOnAnotherNodeLooksTheSameToItsWorkload(t *testing.T) {
	stick := sysfstest.Sample(t).Only("cp2102")
	c := configuration("udev", `udevRules: ['SUBSYSTEM=="tty", ATTRS{serial}=="0001"']`)
	c.Spec.ContainerPath = "/dev/zigbee"
	for node, entries := range map[string]sysfstest.Entries{"one": stick, "two": stick.Renumber("ttyUSB0", "ttyUSB4").Move("1-9", 40)} {
		d := first(t, node, newHost(t, entries).Root, c)[0]
		if d.Resources[0] != "akri.sh/unit" || !slices.Equal(containerPaths(d), []string{"/dev/zigbee"}) || d.Pod.Env["DEVICE_SERIAL"] != "0001" {
			t.Errorf("on %s it is %+v with %+v", node, d, d.Pod)
		}
	}
}

func TestEachWebcamsGrantHasAllOfItsNodesAndNoOthers(t *testing.T) {
	camera := sysfstest.Sample(t).Only("c920")
	other := camera.WithSerial("B2").Move("1-9", 40)
	for from, to := range map[string]string{"video0": "video2", "video1": "video3", "media0": "media1", "card1": "card2", "controlC1": "controlC2", "pcmC1D0c": "pcmC2D0c"} {
		other = other.Renumber(from, to)
	}
	other = other.Edit(func(e *sysfstest.Entry) { e.Minor += 100 })
	var got []string
	for _, d := range first(t, "edge", newHost(t, camera, other).Root, configuration("udev", "usb: [{vendor: 046d, product: 082d}]")) {
		got = append(got, strings.ReplaceAll(strings.Join(containerPaths(d), " "), "/dev/", ""))
	}
	want := []string{"video0 video1 snd/controlC1 snd/pcmC1D0c media0 bus/usb/001/006", "video2 video3 snd/controlC2 snd/pcmC2D0c media1 bus/usb/001/040"}
	if !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestAGPUKeepsItsName(t *testing.T) {
	host := newHost(t, sysfstest.Sample(t).Only("i915").Renumber("renderD128", "renderD129"))
	d := first(t, "edge", host.Root, configuration("udev", `udevRules: [KERNEL=="renderD*"]`))[0]
	if got := containerPaths(d); !slices.Equal(got, []string{"/dev/dri/renderD129"}) {
		t.Errorf("the container has %q", got)
	}
}

func TestSharedDevicesAreNamedWithoutTheNode(t *testing.T) {
	devices := first(t, "edge", t.TempDir(), configuration("debugEcho", "descriptions: [foo]"))
	name := "unit-" + api.Digest("foo", "", api.DigestBytes)
	if len(devices) != 1 || !devices[0].Shared || fmt.Sprint(devices[0].Resources) != "[akri.sh/unit akri.sh/"+name+"]" ||
		devices[0].Pod.Env["DEBUG_ECHO_DESCRIPTION"] != "foo" {
		t.Errorf("got %+v", devices)
	}
}

type silent struct{}

func (silent) Validate(string) ([]string, error) { return nil, nil }

func (silent) Discover(ctx context.Context, _ discovery.Request, _ func(discovery.Result)) error {
	<-ctx.Done()
	return ctx.Err()
}

func TestNoAnswerIsNotAnEmptyList(t *testing.T) {
	options := try.Options{Node: "edge", Handlers: discovery.Handlers{"silent": silent{}}, Patience: time.Millisecond}
	err := try.Run(t.Context(), options, []api.Configuration{configuration("silent", "")}, func(try.View) bool { return false })
	if !errors.Is(err, try.ErrSlow) {
		t.Errorf("got %v", err)
	}
}

// hasty reports one device before its first scan has ended, and never a whole list.
type hasty struct{}

func (hasty) Validate(string) ([]string, error) { return nil, nil }

func (hasty) Discover(ctx context.Context, _ discovery.Request, report func(discovery.Result)) error {
	report(discovery.Result{Partial: true, Pending: true, Devices: []discovery.Device{{ID: "quick"}}})
	time.Sleep(3 * time.Second)
	report(discovery.Result{Partial: true, Devices: []discovery.Device{{ID: "quick"}, {ID: "slow"}}})
	<-ctx.Done()
	return nil
}

func TestTheFirstViewWaitsForTheFirstScanAndNoLonger(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var shown try.View
		options := try.Options{Node: "edge", Handlers: discovery.Handlers{"hasty": hasty{}}, Patience: time.Minute}
		err := try.Run(t.Context(), options, []api.Configuration{configuration("hasty", "")}, func(view try.View) bool { shown = view; return false })
		if err != nil || len(shown.Devices) != 2 {
			t.Errorf("got %+v, %v", shown, err)
		}
	})
}
