package path_test

import (
	"errors"
	"log/slog"
	"os"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/petiole/petiole/internal/discovery/details"
	"github.com/petiole/petiole/internal/testkit/handlertest"
	"github.com/petiole/petiole/internal/testkit/sysfstest"
	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/discovery"
	"github.com/petiole/petiole/pkg/discovery/path"
)

const conbee = "/dev/serial/by-id/usb-dresden_elektronik_ingenieurtechnik_GmbH_ConBee_II_DE2000001-if00"

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// newHandler rescans too rarely to help, so that the tests prove the events.
func newHandler(t *testing.T, root string) discovery.Handler {
	t.Helper()
	handler, err := path.New(path.Options{HostRoot: root, Log: slog.New(slog.DiscardHandler)}.WithRescan(time.Hour))
	must(t, err)
	return handler
}

func newHost(t *testing.T, entries sysfstest.Entries) (*sysfstest.Host, discovery.Handler) {
	t.Helper()
	host := sysfstest.New(t, sysfstest.Options{}, entries)
	return host, newHandler(t, host.Root)
}

func TestDevices(t *testing.T) {
	host, handler := newHost(t, slices.Concat(sysfstest.Sample(t), sysfstest.Virtual("cam", 240, 9, 3)))
	must(t, os.Symlink("/dev/ttyS0", host.Path("/dev/absolute")))
	must(t, os.Symlink("../../../../dev/kvm", host.Path("/dev/climbing")))
	must(t, os.Symlink("loop", host.Path("/dev/loop")))
	for source, want := range map[string][]string{
		"paths: [/dev/cam*]":                                                                     {"/dev/cam9", "/dev/cam10", "/dev/cam11"},
		"paths: ['/dev/ttyUSB[!0-3]', /dev/fuse/]":                                               {"/dev/ttyUSB4", "/dev/ttyUSB5", "/dev/fuse"},
		"paths: /dev/dri/*":                                                                      {"/dev/dri/card0", "/dev/dri/renderD128"},
		"paths: /dev/bus/*/002/00?":                                                              {"/dev/bus/usb/002/001", "/dev/bus/usb/002/002", "/dev/bus/usb/002/004"},
		`paths: /dev/disk/by-label/MY\x20*`:                                                      {"/dev/sda1"},
		"paths: [" + conbee + ", /dev/ttyACM*]":                                                  {"/dev/ttyACM0", "/dev/ttyACM1"},
		"paths: [/dev/absolute, /dev/climbing, /dev/loop]":                                       {"/dev/ttyS0", "/dev/kvm"},
		"groups: [{paths: [/dev/video*, /dev/cam*]}]":                                            {"/dev/video0 /dev/cam9", "/dev/video1 /dev/cam10"},
		"groups: [{paths: [/dev/video*, /dev/absent]}]":                                          nil,
		"groups: [{paths: [{path: /dev/kvm, limit: 2}, /dev/cam*]}]":                             {"/dev/kvm /dev/cam9", "/dev/kvm /dev/cam10"},
		"groups: [{paths: [/dev/video*, {path: /dev/media*, optional: true}]}]":                  {"/dev/video0 /dev/media0", "/dev/video1"},
		"groups: [{paths: [{path: /dev/no, optional: true}, {path: /dev/kvm, optional: true}]}]": {"/dev/kvm"},
		"groups: [{paths: [{path: /dev/no, optional: true}]}]":                                   nil,
	} {
		result := handlertest.Start(t, handler, source).First()
		var got []string
		for _, device := range result.Devices {
			got = append(got, strings.Join(handlertest.Paths(device), " "))
		}
		if result.Err != nil || !slices.Equal(got, want) {
			t.Errorf("%s: got %q, %v; want %q", source, got, result.Err, want)
		}
	}
}

func TestAnOptionalGlobGivesNoDeviceAnothersIdentity(t *testing.T) {
	host, handler := newHost(t, slices.Concat(sysfstest.Sample(t).Only("host"), sysfstest.Virtual("cam", 240, 0, 2)))
	run := handlertest.Start(t, handler, "paths: [{path: /dev/cam*, optional: true}]")
	second := run.Count(2).Devices[1]
	must(t, os.Remove(host.Path("/dev/cam0")))
	if left := run.Count(1).Devices[0]; !reflect.DeepEqual(left, second) {
		t.Errorf("%+v became %+v", second, left)
	}
}

func TestWholeDevice(t *testing.T) {
	host, handler := newHost(t, sysfstest.Sample(t))
	must(t, os.Chmod(host.Path("/dev/ttyACM0"), 0o660))
	must(t, os.Chmod(host.Path("/dev/dri/renderD128"), 0o600))
	got := handlertest.Start(t, handler, `
permissions: wr
groups:
- paths:
  - {path: `+conbee+`, containerPath: /dev/zigbee}
  - {path: /dev/dri/render*, mountPath: /gpu/, permissions: r}
  - /dev/snd
  - {path: /sys/class/gpio, type: Mount, readOnly: true}
  - {path: /opt/vc/lib, type: mount, containerPath: /lib/vc}
  - {path: /opt/extra, type: Mount, optional: true}
`).First()
	id := conbee + ",/dev/dri/renderD128,/dev/snd,/sys/class/gpio,/opt/vc/lib"
	want := []discovery.Device{{
		ID: id, Identity: api.Identity{Port: id},
		Properties: map[string]string{"DEVICE_PATH": "/dev/zigbee", "DEVICE_GID": strconv.Itoa(os.Getgid())},
		Nodes: []discovery.Node{
			{Role: "path0", Path: "/dev/ttyACM0", StablePath: conbee, ContainerPath: "/dev/zigbee", Permissions: "rw", Mode: "0660"},
			{Role: "path1", Path: "/dev/dri/renderD128", ContainerPath: "/gpu/renderD128", Permissions: "r", Mode: "0600"},
			{Role: "path2", Path: "/dev/snd", Permissions: "rw", Common: true},
		},
		Mounts: []discovery.Mount{
			{HostPath: "/sys/class/gpio", ContainerPath: "/sys/class/gpio", ReadOnly: true},
			{HostPath: "/opt/vc/lib", ContainerPath: "/lib/vc"},
		},
	}}
	if !reflect.DeepEqual(got.Devices, want) {
		t.Errorf("got  %+v\nwant %+v", got.Devices, want)
	}
	if len(got.Warnings) != 1 || !strings.Contains(got.Warnings[0], "/opt/extra cannot be checked") {
		t.Errorf("warnings: %q", got.Warnings)
	}
}

func TestLinkKeepsItsDeviceThroughReplugging(t *testing.T) {
	stick := sysfstest.Sample(t).Only("conbee2")
	host, handler := newHost(t, nil)
	run := handlertest.Start(t, handler, "paths: [/dev/serial/by-id/*ConBee*]")
	if misses := run.Count(0).Misses; len(misses) != 1 || !strings.HasSuffix(misses[0], "there is no /dev/serial") {
		t.Errorf("misses: %q", misses)
	}
	host.Plug(stick)
	before := run.Nodes("/dev/ttyACM0").Devices[0]
	host.Unplug("conbee2")
	must(t, os.RemoveAll(host.Path("/dev/serial"))) // As udevd does after the last link.
	run.Count(0)
	host.Plug(stick.Renumber("ttyACM0", "ttyACM3"))
	after := run.Nodes("/dev/ttyACM3").Devices[0]
	if after.ID != before.ID || after.Identity != before.Identity || after.Nodes[0].ContainerPath != conbee {
		t.Errorf("before %+v, after %+v", before, after)
	}
	must(t, os.Remove(host.Path("/dev/ttyACM3")))
	if misses := run.Count(0).Misses; !strings.Contains(misses[0], "leads to /dev/ttyACM3, which does not exist") {
		t.Errorf("misses: %q", misses)
	}
}

func TestOptionalPathLeavesTheIdentityAlone(t *testing.T) {
	host, handler := newHost(t, sysfstest.Virtual("a", 240, 0, 1))
	run := handlertest.Start(t, handler, "groups: [{paths: [/dev/a0, {path: /dev/b0, optional: true}]}]")
	before := run.Nodes("/dev/a0").Devices[0]
	host.Plug(sysfstest.Virtual("b", 241, 0, 1))
	if after := run.Nodes("/dev/a0", "/dev/b0").Devices[0]; after.ID != before.ID || after.Identity != before.Identity {
		t.Errorf("before %+v, after %+v", before, after)
	}
}

func TestMountInSightIsChecked(t *testing.T) {
	host, handler := newHost(t, nil)
	host.Write("/opt/firmware/other", "")
	run := handlertest.Start(t, handler, "paths: [{path: /opt/firmware/blob, type: Mount}]")
	run.Count(0)
	host.Write("/opt/firmware/blob", "")
	run.Count(1)
}

func TestPlainFileIsNoDeviceFileOnARealHost(t *testing.T) {
	file := t.TempDir() + "/plain"
	must(t, os.WriteFile(file, nil, 0o600))
	handler := newHandler(t, "/")
	result := handlertest.Start(t, handler, "paths: ["+file+", {path: /no-such-directory/x, type: Mount}]").First()
	if len(result.Devices) != 0 || len(result.Misses) != 2 || !strings.Contains(result.Misses[0], "use type: Mount") {
		t.Errorf("got %+v", result)
	}
	handlertest.Start(t, handler, "paths: /dev/null").Nodes("/dev/null")
}

func TestMissingDevIsAnError(t *testing.T) {
	root := t.TempDir()
	run := handlertest.Start(t, newHandler(t, root), "paths: /dev/fuse")
	if result := run.First(); result.Err == nil {
		t.Fatalf("got %+v", result)
	}
	sysfstest.New(t, sysfstest.Options{Root: root}, sysfstest.Sample(t).Only("fuse"))
	run.Nodes("/dev/fuse")
}

func TestTooManyAreRefused(t *testing.T) {
	host, handler := newHost(t, nil)
	for i := range api.MaxDevices + 1 {
		must(t, os.MkdirAll(host.Path("/dev/many/"+strconv.Itoa(i)), 0o700))
	}
	for source, want := range map[string]string{
		"paths: [{path: /dev/many/*, type: Mount}]": "more than 2000 devices",
		"paths: /dev/many/*/*":                      "more than 1000 directories",
	} {
		if err := handlertest.Start(t, handler, source).First().Err; err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", source, err, want)
		}
	}
}

func TestValidate(t *testing.T) {
	handler := newHandler(t, "/")
	for source, want := range map[string]string{
		"path: /dev/fuse":                                    `did you mean "paths"?`,
		"paths:\n- /dev/a\n- ttyUSB0":                        `line 3, column 3: paths[1] is "ttyUSB0"; it must be an absolute path`,
		"paths: [{path: /srv, type: Mount, readonly: true}]": `did you mean "readOnly"?`,
		"paths: /dev/tty*\nexclude: /dev/tty0":               `unknown key "exclude"`,
		"paths: /dev/../etc":                                 "without ..",
		"paths: /":                                           "absolute path",
		"paths: /dev/tty[0":                                  "not a valid glob",
		"paths: /dev/**/x":                                   "not a valid glob",
		"paths: [{mountPath: /a}]":                           "needs a path",
		"paths: [{path: /a, type: File}]":                    "Device or Mount",
		"paths: [{path: /a, readOnly: true}]":                "use permissions: r",
		"paths: [{path: /a, permissions: rx}]":               `permissions is "rx"`,
		"paths: [{path: /a, limit: 0}]":                      "at least 1",
		"paths: [{path: /a, mountPath: b}]":                  "containerPath is",
		"groups: [{usb: [{vendor: 0403}]}]":                  `use the handler "udev"`,
		"groups: [{paths: [/a, {path: /b, mountPath: /a}]}]": "two paths",
		"paths: [{path: /a, type: Mount, permissions: r}]":   "use readOnly",
		"paths: [" + strings.Repeat("/a,", 1001) + "]":       "the limit is 1000",
	} {
		_, err := handler.Validate(source)
		if _, typed := errors.AsType[*details.Error](err); !typed || !strings.Contains(err.Error(), want) {
			t.Errorf("%.60q: got %v, want %q", source, err, want)
		}
	}
	warnings, err := handler.Validate("groups: [{count: 10, paths: [{path: /dev/fuse}]}]")
	if err != nil || len(warnings) != 1 || !strings.Contains(warnings[0], "set spec.capacity to 10") {
		t.Errorf("got %q, %v", warnings, err)
	}
}
