//go:build e2e && linux

// Package kernel_test checks the local handlers against the running kernel. It needs root, and no lab.
package kernel_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"testing"
	"time"

	"go.uber.org/goleak"
	"golang.org/x/sys/unix"

	"github.com/petiole/petiole/internal/discovery/host/uevent"
	"github.com/petiole/petiole/internal/discovery/scan/suggest"
	"github.com/petiole/petiole/internal/testkit/handlertest"
	"github.com/petiole/petiole/internal/testkit/sysfstest"
	"github.com/petiole/petiole/pkg/discovery"
	"github.com/petiole/petiole/pkg/discovery/path"
	"github.com/petiole/petiole/pkg/discovery/udev"
)

// Other tests use other numbers.
const firstLoop, lastLoop = 700, 799

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func cannotRun(t *testing.T, err error) {
	t.Helper()
	if os.Getenv("CI") == "true" {
		t.Fatal(err)
	}
	t.Skipf("NOT RUN: needs root and loop devices: %v", err)
}

// Neither handler rescans in time to help, so only events can pass these tests.

func udevHandler(t *testing.T) discovery.Handler {
	t.Helper()
	handler, err := udev.New(udev.Options{HostRoot: "/", Log: slog.Default()})
	must(t, err)
	return handler
}

func pathHandler(t *testing.T, root string) discovery.Handler {
	t.Helper()
	handler, err := path.New(path.Options{HostRoot: root, Log: slog.Default()})
	must(t, err)
	return handler
}

type loop struct {
	control *os.File
	number  int
}

// newLoop picks a number that is free, and removes its device at the end of the test.
func newLoop(t *testing.T) loop {
	t.Helper()
	control, err := os.OpenFile("/dev/loop-control", os.O_RDWR, 0)
	if err != nil {
		cannotRun(t, err)
	}
	t.Cleanup(func() { must(t, control.Close()) })
	for l := (loop{control, firstLoop}); l.number <= lastLoop; l.number++ {
		if l.add() == nil {
			t.Cleanup(func() {
				if err := l.remove(); !errors.Is(err, unix.ENODEV) {
					must(t, err)
				}
			})
			must(t, l.remove())
			return l
		}
	}
	t.Fatal("no loop device can be added")
	return loop{}
}

func (l loop) name() string { return fmt.Sprintf("loop%d", l.number) }
func (l loop) add() error   { return unix.IoctlSetInt(int(l.control.Fd()), unix.LOOP_CTL_ADD, l.number) }

// remove waits for a udevd that is still probing the device.
func (l loop) remove() error {
	for deadline := time.Now().Add(5 * time.Second); ; time.Sleep(time.Millisecond) {
		if err := unix.IoctlSetInt(int(l.control.Fd()), unix.LOOP_CTL_REMOVE, l.number); !errors.Is(err, unix.EBUSY) || time.Now().After(deadline) {
			return err
		}
	}
}

func TestLoopDeviceComesAndGoes(t *testing.T) {
	l := newLoop(t)
	node := "/dev/" + l.name()
	byRule := handlertest.Start(t, udevHandler(t), `udevRules: ['SUBSYSTEM=="block", KERNEL=="`+l.name()+`"']`)
	byPath := handlertest.Start(t, pathHandler(t, "/"), "paths: "+node)
	for range 5 {
		byRule.Count(0)
		byPath.Count(0)
		start := time.Now()
		must(t, l.add())
		device := byRule.Nodes(node).Devices[0]
		t.Logf("reported %v after the request to add it", time.Since(start))
		byPath.Nodes(node)
		if want := "/devices/virtual/block/" + l.name(); device.ID != want || device.Identity.Port != want || device.Properties["DEVICE_GID"] == "" {
			t.Errorf("got %+v", device)
		}
		must(t, l.remove())
	}
	byRule.Count(0)
	byPath.Count(0)
}

func TestChangedAttributeIsJudgedAgain(t *testing.T) {
	l := newLoop(t)
	must(t, l.add())
	run := handlertest.Start(t, udevHandler(t), `udevRules: ['KERNEL=="`+l.name()+`", ATTR{size}=="2048"']`)
	if misses := run.Count(0).Misses; misses[0] != "/dev/"+l.name()+` fails ATTR{size}=="2048" of udevRules[0]: it is "0"` {
		t.Errorf("got %q", misses)
	}
	backing, err := os.Create(t.TempDir() + "/disk")
	must(t, err)
	must(t, backing.Truncate(1<<20))
	device, err := os.OpenFile("/dev/"+l.name(), os.O_RDWR, 0)
	must(t, err)
	must(t, unix.IoctlSetInt(int(device.Fd()), unix.LOOP_SET_FD, int(backing.Fd())))
	t.Cleanup(func() {
		must(t, errors.Join(unix.IoctlSetInt(int(device.Fd()), unix.LOOP_CLR_FD, 0), device.Close(), backing.Close()))
	})
	run.Count(1)
}

func TestFlappingEndsInTheTruth(t *testing.T) {
	l := newLoop(t)
	must(t, l.add())
	last := newLoop(t)
	run := handlertest.Start(t, udevHandler(t), `udevRules: ['KERNEL=="`+l.name()+"|"+last.name()+`"']`)
	run.Count(1)
	for range 30 {
		must(t, l.remove())
		must(t, l.add())
	}
	must(t, l.remove())
	must(t, last.add())
	run.Nodes("/dev/" + last.name())
}

func TestOverflowIsToldAndSurvived(t *testing.T) {
	l := newLoop(t)
	socket, err := uevent.Open()
	must(t, err)
	for fd := range 256 { // Shrink our one uevent socket, so that a few events overflow it.
		domain, _ := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_DOMAIN)
		if protocol, _ := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_PROTOCOL); domain == unix.AF_NETLINK && protocol == unix.NETLINK_KOBJECT_UEVENT {
			must(t, unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVBUF, 0))
		}
	}
	for range 5 {
		must(t, l.add())
		must(t, l.remove())
	}
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
	defer cancel()
	lost, heardAfter := false, false
	must(t, socket.Run(ctx, func(uevent.Event) {
		heardAfter = lost
		if heardAfter {
			cancel()
		}
	}, func() { lost = true }))
	if !heardAfter {
		t.Errorf("loss told: %v, and no event came after it", lost)
	}
}

func TestSuggestionFindsARealNode(t *testing.T) {
	suggestion, err := suggest.For("/", "/dev/null")
	must(t, err)
	handlertest.Start(t, udevHandler(t), suggestion.Details).Nodes("/dev/null")
}

// The nodes are real, but nothing opens them.
func TestGlobFollowsAStickByItsSerial(t *testing.T) {
	if err := unix.Mknod(t.TempDir()+"/null", unix.S_IFCHR, int(unix.Mkdev(1, 3))); err != nil {
		cannotRun(t, err)
	}
	sample := sysfstest.Sample(t)
	host := sysfstest.New(t, sysfstest.Options{RealNode: func(e sysfstest.Entry) (uint32, uint32) {
		return uint32(e.Major), uint32(e.Minor)
	}}, sample.Only("host", "cp2102"))
	run := handlertest.Start(t, pathHandler(t, host.Root), "paths: /dev/ttyUSB*")
	before := run.Nodes("/dev/ttyUSB0").Devices[0]
	host.Plug(host.Unplug("cp2102").Renumber("ttyUSB0", "ttyUSB3").Readdress(30))
	run.Until("the same stick under its new number", func(r discovery.Result) bool {
		return len(r.Devices) == 1 && r.Devices[0].ID == "/dev/ttyUSB3" && r.Devices[0].Identity == before.Identity
	})
	if before.Identity.Serial == "" || before.Properties["DEVICE_SERIAL"] != "0001" {
		t.Errorf("got %+v", before)
	}
}
