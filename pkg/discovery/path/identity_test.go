package path_test

import (
	"log/slog"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/petiole/petiole/internal/testkit/handlertest"
	"github.com/petiole/petiole/internal/testkit/sysfstest"
	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/discovery/udev"
)

func TestAGlobOfDirectoriesGivesADeviceForEach(t *testing.T) {
	host, handler := newHost(t, sysfstest.HostA(t))
	host.Write("/dev/vfio/17", "")
	host.Write("/dev/vfio/devices/vfio0", "")
	for glob, want := range map[string]string{
		"/dev/dvb/adapter*": "/dev/dvb/adapter0 /dev/dvb/adapter1",
		"/dev/bus/usb/*":    "/dev/bus/usb/001 /dev/bus/usb/002",
		"/dev/bus/*":        "/dev/bus/usb",
		"/dev/vfio/*":       "/dev/vfio/17",
		"/dev/serial/*":     "", // These hold only links.
		"/sys/class/t*":     "",
	} {
		result := handlertest.Start(t, handler, "paths: ["+glob+"]").First()
		if got := strings.Join(handlertest.Paths(result.Devices...), " "); got != want || len(result.Devices) != len(strings.Fields(want)) {
			t.Errorf("%s: got %+v, want %q", glob, result, want)
		}
	}

	must(t, os.MkdirAll(host.Path("/dev/late/adapter0"), 0o755))
	run := handlertest.Start(t, handler, "paths: [/dev/late/*]")
	if misses := run.Count(0).Misses; !slices.Equal(misses, []string{"/dev/late/adapter0 is a directory without device files"}) {
		t.Errorf("misses: %q", misses)
	}
	host.Write("/dev/late/adapter0/frontend0", "")
	run.Nodes("/dev/late/adapter0")
}

func TestBothHandlersGiveAFileTheSameIdentity(t *testing.T) {
	host := sysfstest.New(t, sysfstest.WithRealNodes(t), slices.Concat(sysfstest.HostA(t), sysfstest.PairedUnit(t)))
	byRule, err := udev.New(udev.Options{HostRoot: host.Root, Log: slog.New(slog.DiscardHandler)})
	must(t, err)
	byPath := newHandler(t, host.Root)
	for file, port := range map[string]string{
		"/dev/bus/usb/002/007": "pci-0000:00:14.0/usb2-9",
		"/dev/dri/renderD129":  "pci-0000:03:00.0/renderD",
		"/dev/dri/renderD130":  "/devices/platform/fdab0000.npu/renderD",
		"/dev/nvme0":           "pci-0000:00:1b.0/nvme",
		"/dev/gpiochip0":       "/devices/platform/INT34BB:00/gpiochip",
	} {
		want := handlertest.Start(t, byRule, `udevRules: ENV{DEVNAME}=="`+file+`"`).Count(1).Devices[0].Identity
		if got := handlertest.Start(t, byPath, "paths: "+file).Count(1).Devices[0].Identity; got != want || got.Port != port {
			t.Errorf("%s: got %+v by path and %+v by rule, want the port %s", file, got, want, port)
		}
	}
}

func TestIdentitiesOfGroupsAndDirectories(t *testing.T) {
	handler := newHandler(t, sysfstest.New(t, sysfstest.WithRealNodes(t), sysfstest.HostA(t)).Root)
	const link = "/dev/dri/by-path/pci-0000:03:00.0-render"
	for source, want := range map[string]api.Identity{
		"groups: [{paths: [/dev/dri/card1, /dev/dri/renderD129, /dev/kfd]}]": {Port: "pci-0000:03:00.0/card,pci-0000:03:00.0/renderD,/dev/kfd"},
		"paths: /dev/dvb/adapter[1]":                                         {Serial: "2040:8265:0011223344/1.0/dvb.demux.2", Port: "pci-0000:00:14.0/usb2-13/1.0/dvb.demux.2"},
		"paths: /dev/bus/usb/00[2]":                                          {Port: "pci-0000:00:14.0/usb3"},
		"paths: /dev/dr?":                                                    {Port: "/dev/dri"},
		"paths: /dev/fuse":                                                   {Port: "/dev/fuse"},
		"paths: " + link:                                                     {Port: link},
	} {
		if got := handlertest.Start(t, handler, source).Count(1).Devices[0].Identity; got != want {
			t.Errorf("%s: got %+v, want %+v", source, got, want)
		}
	}
}
