//go:build e2e

package devices

import (
	"os"
	"path"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/petiole/petiole/internal/testkit/sysfstest"
	"github.com/petiole/petiole/test/lab"
)

// The fixture's nodes are real, and lead to harmless devices. A container's cgroup lets it open fuse
// only if it was granted. The numbers are as stat prints them.
const (
	fuseNumbers = "a:e5"
	zeroNumbers = "1:5"
	nullNumbers = "1:3"
)

// deviceBehind goes by the unit and not by its name, so that a pod can tell which one it reached.
func deviceBehind(e sysfstest.Entry) (major, minor uint32) {
	// These go by their names, as the kernel's numbers do.
	switch path.Base(e.Devnode) {
	case "ttyUSB10":
		return 1, 5
	case "ttyUSB11":
		return 1, 3
	}
	switch e.Device {
	case "sonoff-zigbee", "coral-after-firmware", "ch340-a":
		return 10, 229
	case "cp2102":
		return 1, 5
	case "ch340-b":
		return 1, 7
	}
	return 1, 3
}

type fixture struct {
	*sysfstest.Host
	sample sysfstest.Entries
}

func newFixture(t *testing.T) (f fixture) {
	f.Host, f.sample = cluster.Serial(t).NewFixture(deviceBehind)
	return f
}

// restrict gives one of the fixture's nodes the group and the mode that udevd would.
func (f fixture) restrict(s *lab.Scenario, node string, group int) {
	s.Must(os.Chown(f.Path(node), 0, group))
	s.Must(os.Chmod(f.Path(node), 0o660))
}

// unassigned is a major that no driver has. Opening such a node gives ENXIO if the cgroup allows it, and else EPERM.
const unassigned = 60

// mknod makes a node that only root may open, and that sysfs does not know.
func (f fixture) mknod(s *lab.Scenario, node string, kind, minor uint32) {
	s.Must(unix.Mknod(f.Path(node), kind|0o600, int(unix.Mkdev(unassigned, minor))))
	s.Cleanup(func() error { return os.RemoveAll(f.Path(node)) })
}

// tries is a script that prints a node's minor, and why it cannot be opened.
func tries(node string) string {
	return "stat -c %T " + node + "; (true <" + node + ") 2>&1 | sed 's/.*: //'"
}

// reaches is a script that opens a node, and prints its numbers.
func reaches(node string) string { return "true <" + node + " && stat -c %t:%T " + node }
