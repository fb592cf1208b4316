package udev

import (
	"context"
	"errors"
	"os"
	"reflect"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/petiole/petiole/internal/base/async"
	"github.com/petiole/petiole/internal/discovery/host/uevent"
	"github.com/petiole/petiole/internal/testkit/handlertest"
	"github.com/petiole/petiole/internal/testkit/sysfstest"
	"github.com/petiole/petiole/pkg/discovery"
)

// fakeKernel runs what a test sends in place of reading a socket.
type fakeKernel struct {
	acts           chan func(heard func(uevent.Event), lost func())
	opened, closed atomic.Int32
}

func newFakeKernel(h *handler) *fakeKernel {
	k := &fakeKernel{acts: make(chan func(func(uevent.Event), func()))}
	h.openKernel = func() (kernelEvents, error) { k.opened.Add(1); return k, nil }
	return k
}

func (k *fakeKernel) Run(ctx context.Context, heard func(uevent.Event), lost func()) error {
	defer k.closed.Add(1)
	for {
		select {
		case <-ctx.Done():
			return nil
		case act := <-k.acts:
			act(heard, lost)
		}
	}
}

func (k *fakeKernel) announce(entries sysfstest.Entries) {
	k.acts <- func(heard func(uevent.Event), _ func()) {
		for _, e := range entries {
			heard(uevent.Event{Devpath: e.Devpath})
		}
	}
}

// barrier plugs a device that run matches, and so proves that all before it has been seen.
func barrier(host *sysfstest.Host, run *handlertest.Run, n int) discovery.Result {
	marker := sysfstest.Virtual("marker", 240, n, 1)
	host.Plug(marker)
	return run.Until(marker[0].Devnode, func(r discovery.Result) bool {
		return slices.Contains(handlertest.Paths(r.Devices...), marker[0].Devnode)
	})
}

const markers = `SUBSYSTEM=="marker"`

func TestSticksThatSwapNumbersKeepTheirIdentities(t *testing.T) {
	sample := sysfstest.Sample(t)
	host, handler := newHost(t, sample)
	run := handlertest.Start(t, handler, rules(`DRIVERS=="cp210x"`))
	before := run.Nodes("/dev/ttyUSB0", "/dev/ttyUSB5").Devices
	host.Unplug("cp2102", "sonoff-zigbee")
	host.Plug(sample.Only("cp2102").Renumber("ttyUSB0", "ttyUSB5").Readdress(20))
	host.Plug(sample.Only("sonoff-zigbee").Renumber("ttyUSB5", "ttyUSB0").Move("1-2.4", 21))
	run.Until("the swap", func(r discovery.Result) bool {
		return slices.Equal(fileLists(r), []string{"/dev/ttyUSB5", "/dev/ttyUSB0"}) &&
			r.Devices[0].Identity == before[0].Identity && r.Devices[1].Identity.Serial == before[1].Identity.Serial
	})
}

func TestNothingIsOfferedHalfBuilt(t *testing.T) {
	sample := sysfstest.Sample(t)
	for label, source := range map[string]string{
		"c920":     "usb: {vendor: 046d}\n" + rules(markers),
		"usb-disk": "usb: {vendor: 0781}\n" + rules(markers),
		"ft2232h":  rules(`ATTRS{idVendor}=="0403"`, markers) + "groupRecursive: true",
		"cp2102":   rules(`KERNEL=="ttyUSB*"`, markers), // Its usb-serial entry must not stand for the bus device file.
	} {
		t.Run(label, func(t *testing.T) {
			t.Parallel()
			host := sysfstest.New(t, sysfstest.Options{}, sample.Only("host"))
			run := handlertest.Start(t, newHandler(t, Options{HostRoot: host.Root, settle: time.Second}), source)
			run.Count(0)
			parts := sample.Only(label)
			for i := range parts[:len(parts)-1] {
				host.Plug(parts[i : i+1])
				if result := barrier(host, run, i); len(result.Devices) != i+1 {
					t.Fatalf("after %d parts: %q", i+1, fileLists(result))
				}
			}
			host.Plug(parts[len(parts)-1:])
			whole := run.Count(len(parts)).Devices[0]
			for _, result := range run.Results() {
				if len(result.Devices) > 0 && result.Devices[0].ID == whole.ID && !slices.Equal(handlertest.Paths(result.Devices[0]), handlertest.Paths(whole)) {
					t.Errorf("offered %v before %v", handlertest.Paths(result.Devices[0]), handlertest.Paths(whole))
				}
			}
		})
	}
}

func TestUnitThatNeverFinishesIsOfferedInTheEnd(t *testing.T) {
	sample := sysfstest.Sample(t)
	host := sysfstest.New(t, sysfstest.Options{}, sample.Only("host"))
	run := handlertest.Start(t, newHandler(t, Options{HostRoot: host.Root, settle: 5 * time.Millisecond}), "usb: {vendor: 046d}")
	run.Count(0)
	host.Plug(sample.Only("c920")[:2])
	run.Nodes("/dev/bus/usb/001/006")
}

func TestUnitStaysWhileAMinorDeviceFileLeaves(t *testing.T) {
	host, handler := newHost(t, sysfstest.Sample(t).Edit(func(e *sysfstest.Entry) {
		if e.Devnode == "/dev/sda1" {
			e.Device = "partition"
		}
	}))
	run := handlertest.Start(t, handler, "usb: {vendor: 0781}")
	run.Count(1)
	partition := host.Unplug("partition")
	run.Nodes("/dev/sda", "/dev/sg0", "/dev/bus/usb/001/008")
	host.Plug(partition)
	run.Nodes("/dev/sda", "/dev/sda1", "/dev/sg0", "/dev/bus/usb/001/008")
	if slices.ContainsFunc(run.Results(), func(r discovery.Result) bool { return len(r.Devices) != 1 }) {
		t.Errorf("the disk was withdrawn: %+v", run.Results())
	}
}

func TestRuleOnPropertiesWaitsForUdevd(t *testing.T) {
	host := sysfstest.New(t, sysfstest.Options{NoDatabase: true}, nil)
	host.Write("/run/udev/control", "")
	host.Write("/run/udev/data/c240:0", "")
	handler := newHandler(t, Options{HostRoot: host.Root, settle: time.Second})
	kernel := newFakeKernel(handler)
	run := handlertest.Start(t, handler, rules(`SUBSYSTEM=="marker", ENV{ID_MODEL}!="unwanted"`))
	run.Count(0)
	both := sysfstest.Virtual("marker", 240, 0, 2)
	host.Plug(both)
	kernel.announce(sysfstest.Entries{both[1], both[0]})
	run.Nodes("/dev/marker0")
	if slices.ContainsFunc(run.Results(), func(r discovery.Result) bool { return slices.Contains(fileLists(r), "/dev/marker1") }) {
		t.Error("marker1 was offered before udevd had seen it")
	}
	host.Write("/run/udev/data/c240:1", "E:ID_MODEL=wanted\n")
	run.Count(2)
}

func TestDatabaseThatComesLateAndGoes(t *testing.T) {
	for _, noInotify := range []bool{false, true} {
		host := sysfstest.New(t, sysfstest.Options{NoDatabase: true}, sysfstest.Sample(t))
		handler := newHandler(t, Options{HostRoot: host.Root})
		handler.noInotify = noInotify
		handler.openKernel = func() (kernelEvents, error) { return nil, errors.ErrUnsupported }
		run := handlertest.Start(t, handler, rules(`KERNEL=="video*", ENV{ID_V4L_CAPABILITIES}!=":"`))
		result := run.Count(0)
		if len(result.Warnings) != 1 || !strings.Contains(result.Warnings[0], "ENV{ID_V4L_CAPABILITIES}!=\":\" needs the udev database") || result.Misses[0] != result.Warnings[0] {
			t.Errorf("got %+v", result)
		}
		if warnings := handlertest.Start(t, handler, rules(`ENV{DEVTYPE}=="disk"`)).Nodes("/dev/sda").Warnings; warnings != nil {
			t.Errorf("the kernel's own property: %q", warnings)
		}
		host.WriteDatabase()
		run.Until("no warning", func(r discovery.Result) bool { return r.Warnings == nil && len(r.Devices) == 1 })
		camera := host.Unplug("c920")
		run.Count(0)
		host.Plug(camera)
		run.Nodes("/dev/video0")
		must(t, os.Rename(host.Path("/run/udev/data"), host.Path("/run/udev/old")))
		run.Until("an error", func(r discovery.Result) bool { return r.Err != nil })
	}
}

func TestKernelEventsLostEventsAndTheTimer(t *testing.T) {
	host := sysfstest.New(t, sysfstest.Options{NoDatabase: true}, nil)
	handler := newHandler(t, Options{HostRoot: host.Root})
	kernel := newFakeKernel(handler)
	run := handlertest.Start(t, handler, rules(markers))
	run.Count(0)
	devices := sysfstest.Virtual("marker", 240, 0, 3)
	host.Plug(devices[:2])
	kernel.announce(devices[:1])
	run.Nodes("/dev/marker0") // An event reads nothing else.
	kernel.acts <- func(_ func(uevent.Event), lost func()) { lost() }
	run.Count(2)
	kernel.announce(host.Unplug("marker0"))
	run.Nodes("/dev/marker1")

	timed := handlertest.Start(t, newHandler(t, Options{HostRoot: host.Root, rescan: time.Millisecond}), rules(markers))
	timed.Count(1)
	host.Plug(devices[2:])
	timed.Count(2)
}

func TestFailedScanIsNeverAnEmptyList(t *testing.T) {
	if result := handlertest.Start(t, newHandler(t, Options{HostRoot: t.TempDir()}), rules(markers)).First(); result.Err == nil {
		t.Errorf("without sys: %+v", result)
	}
	camera := sysfstest.Sample(t).Only("host", "c920")
	host, handler := newHost(t, camera)
	kernel := newFakeKernel(handler)
	run := handlertest.Start(t, handler, "usb: {vendor: 046d}")
	run.Count(1)
	must(t, os.Rename(host.Path("/sys"), host.Path("/away")))
	kernel.announce(camera)
	run.Until("an error", func(r discovery.Result) bool { return r.Err != nil })
	must(t, os.Rename(host.Path("/away"), host.Path("/sys")))
	run.Count(1)
	if slices.ContainsFunc(run.Results(), func(r discovery.Result) bool { return r.Err == nil && len(r.Devices) == 0 }) {
		t.Errorf("got %+v", run.Results())
	}
}

func TestOneSocketAndAFreshStartAfterAPanic(t *testing.T) {
	_, handler := newHost(t, sysfstest.Virtual("marker", 240, 0, 1))
	kernel := newFakeKernel(handler)
	one, two := handlertest.Start(t, handler, rules(markers)), handlertest.Start(t, handler, rules(anyNode))
	one.Count(1)
	two.Count(1)
	kernel.acts <- func(func(uevent.Event), func()) { panic("boom") }
	if async.Panicked(one.Err()) == nil || async.Panicked(two.Err()) == nil {
		t.Fatalf("got %v and %v", one.Err(), two.Err())
	}
	three := handlertest.Start(t, handler, rules(markers))
	three.Count(1)
	three.Stop()
	if opened, closed := kernel.opened.Load(), kernel.closed.Load(); opened != 2 || closed != 2 {
		t.Errorf("%d sockets were opened and %d closed", opened, closed)
	}
}

func TestOthersEventsCauseNoReport(t *testing.T) {
	host, handler := newHost(t, sysfstest.Sample(t))
	bystander, run := handlertest.Start(t, handler, rules(`KERNEL=="ttyUSB*"`)), handlertest.Start(t, handler, rules(markers))
	bystander.Count(6)
	host.Unplug("c920")
	barrier(host, run, 0)
	if results := bystander.Results(); len(results) != 1 {
		t.Errorf("got %d results", len(results))
	}
}

func TestTooManyDevicesAreRefused(t *testing.T) {
	host, handler := newHost(t, nil)
	for _, e := range sysfstest.Virtual("marker", 240, 0, 2001) {
		dir := host.Path("/sys" + e.Devpath)
		must(t, errors.Join(os.MkdirAll(dir, 0o700), os.MkdirAll(host.Path("/sys/class/marker"), 0o700), os.WriteFile(dir+"/uevent", nil, 0o600),
			os.Symlink("marker", dir+"/subsystem"), os.Symlink("../.."+e.Devpath, host.Path("/sys/class/marker/"+e.Device))))
	}
	if err := handlertest.Start(t, handler, rules(markers)).First().Err; err == nil || !strings.Contains(err.Error(), "2001 devices match; the limit is 2000") {
		t.Errorf("got %v", err)
	}
}

func TestIncrementalIndexAgreesWithAFreshScan(t *testing.T) {
	sample := sysfstest.Sample(t)
	labels := []string{"cp2102", "c920", "usb-disk", "hub", "i915", "gpio", "fuse"}
	sources := []string{
		rules(anyNode), rules(`DRIVERS=="?*"`), rules(`TAG=="uaccess"`, `SUBSYSTEM=="gpio"`),
		rules(`ATTRS{removable}=="removable"`) + "groupRecursive: true", "usb: [{vendor: 046d}, {vendor: 1a86}]",
	}
	steps := rapid.SliceOfN(rapid.SampledFrom(labels), 1, 6)
	host := sysfstest.New(t, sysfstest.Options{}, sample)
	handler := newHandler(t, Options{HostRoot: host.Root, settle: time.Millisecond})
	var runs []*handlertest.Run
	for _, source := range sources {
		runs = append(runs, handlertest.Start(t, handler, source))
	}
	away := map[string]sysfstest.Entries{}
	for seed := range 15 {
		for _, label := range steps.Example(seed) {
			if away[label] == nil {
				away[label] = host.Unplug(label)
			} else {
				host.Plug(away[label])
				away[label] = nil
			}
		}
		fresh := newHandler(t, Options{HostRoot: host.Root})
		for i, source := range sources {
			scan := handlertest.Start(t, fresh, source)
			want := scan.First().Devices
			scan.Stop()
			runs[i].Until(source, func(r discovery.Result) bool { return reflect.DeepEqual(r.Devices, want) })
		}
	}
}
