//go:build e2e && linux

package usb

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/petiole/petiole/internal/discovery/builtin"
	"github.com/petiole/petiole/internal/kubectl/try"
	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/discovery"
	"github.com/petiole/petiole/test/qemu"
)

// monitor is opened once, since QEMU greets only once.
var monitor = sync.OnceValues(func() (*qemu.Monitor, error) {
	port, err := os.OpenFile("/dev/virtio-ports/monitor", os.O_RDWR, 0)
	if err != nil {
		return nil, err
	}
	return qemu.Connect(port)
})

var lastID atomic.Int32

func newID() string { return fmt.Sprint("unit", lastID.Add(1)) }

func must[T any](value T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return value
	}
}

func eventually(t *testing.T, what string, check func() error) {
	t.Helper()
	for deadline := time.Now().Add(30 * time.Second); ; time.Sleep(20 * time.Millisecond) {
		if err := check(); err == nil {
			return
		} else if time.Now().After(deadline) {
			t.Fatalf("waiting for %s: %v", what, err)
		}
	}
}

func udevadm(t *testing.T, args ...string) string {
	t.Helper()
	return must(run("", nil, "udevadm", args...))(t)
}

// unit is an emulated USB device.
type unit struct {
	t       *testing.T
	monitor *qemu.Monitor
	device  qemu.Device
	serial  string
	// nodes is how many it has when whole, its bus node included.
	nodes   int
	plugged bool
	// directory is its place in sysfs while it is plugged in.
	directory string
}

func newUnit(t *testing.T, device qemu.Device, nodes int) *unit {
	u := &unit{t: t, monitor: must(monitor())(t), device: device, serial: device.Serial, nodes: nodes}
	t.Cleanup(func() {
		if u.plugged {
			u.unplug()
		}
	})
	return u
}

func newStick(t *testing.T, serial string) *unit {
	return newUnit(t, must(must(monitor())(t).NewStick(newID(), serial))(t), 2)
}

// A disk has sda, two partitions, sg0 and its bsg node.
func newDisk(t *testing.T) *unit {
	return newUnit(t, qemu.Device{Driver: "usb-storage", ID: newID(), Serial: "DISK00000001", Drive: "disk"}, 6)
}

// A speaker has a control node and a PCM node.
func newSpeaker(t *testing.T) *unit {
	return newUnit(t, qemu.Device{Driver: "usb-audio", ID: newID(), Serial: "SPEAKER1", Audiodev: "silence"}, 3)
}

// plug returns once the kernel and udevd are done.
func (u *unit) plug(port int) *unit {
	u.t.Helper()
	if err := u.monitor.Plug(u.device, port); err != nil {
		u.t.Fatal(err)
	}
	u.plugged = true
	eventually(u.t, u.serial+" to be whole", func() error {
		directories, _ := filepath.Glob(fmt.Sprintf("/sys/bus/usb/devices/?-%d", port))
		if len(directories) != 1 {
			return errors.New("the kernel does not have it")
		}
		u.directory = must(filepath.EvalSymlinks(directories[0]))(u.t)
		if nodes := u.kernelNodes(); len(nodes) != u.nodes {
			return fmt.Errorf("it has %q", nodes)
		}
		return nil
	})
	udevadm(u.t, "settle")
	return u
}

func (u *unit) unplug() {
	u.t.Helper()
	if err := u.monitor.Unplug(u.device); err != nil {
		u.t.Fatal(err)
	}
	u.plugged = false
	eventually(u.t, u.serial+" to leave", func() error {
		if _, err := os.Stat(u.directory); err == nil {
			return errors.New("the kernel still has it")
		}
		return nil
	})
	udevadm(u.t, "settle")
}

// kernelNodes reads sysfs without the code under test.
func (u *unit) kernelNodes() (nodes []string) {
	numbers, _ := filepath.Glob("/sys/dev/*/*")
	for _, number := range numbers {
		if target, _ := os.Readlink(number); strings.HasPrefix("/sys/"+strings.TrimPrefix(target, "../../")+"/", u.directory+"/") {
			uevent, _ := os.ReadFile(number + "/uevent")
			if _, name, found := strings.Cut(string(uevent), "DEVNAME="); found {
				nodes = append(nodes, "/dev/"+strings.Fields(name)[0])
			}
		}
	}
	return slices.Sorted(slices.Values(nodes))
}

// tty is a stick's node, which sorts after its bus node.
func (u *unit) tty() string { return u.kernelNodes()[1] }

// isBehind checks that bytes written to a path come out of this stick.
func (u *unit) isBehind(path string) {
	u.t.Helper()
	port := must(os.OpenFile(path, os.O_WRONLY|syscall.O_NOCTTY|syscall.O_NONBLOCK, 0))(u.t)
	defer port.Close()
	must(port.WriteString("ping"))(u.t)
	eventually(u.t, "bytes for "+path+" to leave "+u.serial, func() error {
		if got := must(u.monitor.Sent(u.device))(u.t); got != "ping" {
			return errors.New("it sent " + got)
		}
		return nil
	})
}

func builtIn(t *testing.T) discovery.Handlers {
	return must(builtin.BuiltIn(builtin.Options{HostRoot: "/", Log: slog.New(slog.DiscardHandler)}))(t)
}

// watcher follows one Configuration through the handler and the inventory. No scan comes in time
// to help, so only events keep it true.
type watcher struct {
	t      *testing.T
	latest atomic.Pointer[try.View]
}

func watch(t *testing.T, handler, details string) *watcher {
	w := &watcher{t: t}
	c := api.Configuration{Spec: api.ConfigurationSpec{DiscoveryHandler: api.DiscoveryHandler{Name: handler, DiscoveryDetails: details}}}
	c.Namespace, c.Name = "default", "usb"
	options := try.Options{Node: "guest", Handlers: builtIn(t), Patience: time.Minute}
	var running sync.WaitGroup
	running.Go(func() {
		err := try.Run(t.Context(), options, []api.Configuration{c}, func(view try.View) bool { w.latest.Store(&view); return true })
		if !errors.Is(err, context.Canceled) {
			t.Error(err)
		}
	})
	t.Cleanup(running.Wait)
	eventually(t, "the first scan", func() error {
		if w.latest.Load() == nil {
			return errors.New("there is none")
		}
		return nil
	})
	return w
}

// sticks waits until there is one device for each stick and no other, and returns them in that order.
func (w *watcher) sticks(sticks ...*unit) (devices []try.Device) {
	w.t.Helper()
	eventually(w.t, fmt.Sprintf("%d sticks", len(sticks)), func() error {
		view := w.latest.Load()
		devices = nil
		for _, stick := range sticks {
			tty := stick.tty()
			if i := slices.IndexFunc(view.Devices, func(d try.Device) bool { return d.Devnodes[0] == tty }); i >= 0 {
				devices = append(devices, view.Devices[i])
			}
		}
		if len(devices) != len(sticks) || len(view.Devices) != len(sticks) {
			return fmt.Errorf("the view is %+v", *view)
		}
		return nil
	})
	return devices
}

// asNobody runs the real plugin without root.
func asNobody(t *testing.T, stdin string, args ...string) string {
	t.Helper()
	command := exec.Command(plugin, args...)
	command.Stdin, command.Stderr = strings.NewReader(stdin), os.Stderr
	command.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: 65534, Gid: 65534}}
	return string(must(command.Output())(t))
}
