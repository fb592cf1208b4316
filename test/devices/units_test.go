//go:build e2e

package devices

import (
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/petiole/petiole/internal/testkit/sysfstest"
	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/test/lab"
)

func (f fixture) units(t *testing.T) {
	const raw, tuners = "/dev/bus/usb/001/002", lab.FixtureDev + "/dvb"
	s := cluster.Serial(t)
	f.Plug(f.sample.Only("cp2102"))
	f.Plug(sysfstest.Entries{{Device: "can", Devpath: "/devices/virtual/net/can0", Subsystem: "net"}})
	defer f.Unplug("cp2102", "can")
	for minor, adapter := range []string{tuners + "/adapter0", tuners + "/adapter1"} {
		s.Must(os.MkdirAll(f.Path(adapter), 0o755))
		f.mknod(s, adapter+"/frontend0", unix.S_IFCHR, uint32(minor))
	}
	s.Configure("stick", 1, lab.Udev(`ATTRS{idVendor}=="10c4", ATTRS{idProduct}=="ea60"`), at("/dev/stick"))
	s.Configure("tuner", 1, paths("{path: '"+tuners+"/adapter*', containerPath: /dev/tuner}"))
	s.Configure("can", 1, lab.Udev(`SUBSYSTEM=="net", KERNEL=="can0"`))
	s.Instances().WaitCount(4)
	s.WaitAllocatable("akri.sh/stick", 1)
	s.WaitAllocatable("akri.sh/tuner", 2)
	waitReport(s, "can", "to warn", func(r api.ConfigurationReport) bool {
		return len(r.Warnings) == 1 && strings.Contains(r.Warnings[0], "hostNetwork")
	})

	s.RunPod("holder", lab.Requests{"akri.sh/stick": 1, "akri.sh/tuner": 1, "akri.sh/can": 1})
	s.Expect("holder", reaches("/dev/stick")+" && "+reaches(raw)+" && echo $UDEV_INTERFACE", zeroNumbers+"\n"+zeroNumbers+"\ncan0")
	s.Expect("holder", "ls /dev/tuner; (true </dev/tuner/frontend0) 2>&1 | sed 's/.*: //'", "frontend0\n"+allowed)
	s.CreatePod("second", lab.Requests{"akri.sh/stick": 1})
	s.WaitUnschedulable("second", "akri.sh/stick")
}
