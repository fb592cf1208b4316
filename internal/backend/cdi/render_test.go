package cdi

import (
	"os"
	"slices"
	"testing"

	specs "tags.cncf.io/container-device-interface/specs-go"

	"github.com/petiole/petiole/internal/discovery/host/hostfs"
	"github.com/petiole/petiole/internal/testkit/sysfstest"
)

func TestANodeThatIsNamedByALinkIsGuardedByItsUSBUnit(t *testing.T) {
	if os.Geteuid() != 0 {
		if os.Getenv("CI") != "" {
			t.Fatal("making device nodes needs root")
		}
		t.Skip("*** NOT RUN: making device nodes needs root ***")
	}
	own := func(e sysfstest.Entry) (major, minor uint32) { return uint32(e.Major), uint32(e.Minor) }
	host := sysfstest.New(t, sysfstest.Options{RealNode: own}, sysfstest.Sample(t).Only("host", "conbee2"))
	root, err := hostfs.NewRoot(host.Root)
	if err != nil {
		t.Fatal(err)
	}
	link := "/dev/serial/by-id/usb-dresden_elektronik_ingenieurtechnik_GmbH_ConBee_II_DE2000001-if00"
	spec, _ := render(root, Spec{Name: "stick", Files: []File{{HostPath: link, ContainerPath: "/dev/zigbee", Permissions: "rw"}}}, "/marker")
	edits := spec.Devices[0].ContainerEdits
	if edits.DeviceNodes[0].HostPath != "/dev/ttyACM0" || !slices.ContainsFunc(edits.Mounts, func(m *specs.Mount) bool { return m.HostPath == "/dev/bus/usb/001/005" }) {
		t.Errorf("the node is %+v, and the first mount %+v", edits.DeviceNodes[0], edits.Mounts[0])
	}
}
