//go:build e2e

package devices

import (
	"errors"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/petiole/petiole/internal/testkit/sysfstest"
	"github.com/petiole/petiole/test/lab"
)

// ownFolder takes the nodes that would lie in /dev itself, which the node shares with the machine.
const ownFolder = "/dev/petiole-lab"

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

// newFixture gives node1 a made-up host with no device plugged in. Its agent reads the tree, and its
// containerd sees the tree's directories in /dev, through mounts that the machine does not have.
func newFixture(t *testing.T) fixture {
	s := cluster.Serial(t)
	root := s.Path(s.Node, lab.FixtureRoot)
	empty := func() error {
		return errors.Join(os.RemoveAll(root+"/sys"), os.RemoveAll(root+"/dev"), os.RemoveAll(root+"/run"))
	}
	s.Must(empty())
	s.Cleanup(empty)
	f := fixture{sample: sysfstest.Sample(t).Edit(func(e *sysfstest.Entry) {
		if path.Dir(e.Devnode) == "/dev" {
			e.Devnode = path.Join(ownFolder, path.Base(e.Devnode))
		}
	})}
	f.Host = sysfstest.New(t, sysfstest.Options{Root: root, RealNode: deviceBehind}, f.sample.Only("host", "hub"))
	for _, directory := range []string{ownFolder, "/dev/bus", "/dev/serial", "/dev/v4l", "/dev/snd", "/dev/dri", "/dev/net"} {
		s.Must(os.MkdirAll(f.Path(directory), 0o755))
		if err := os.Mkdir(directory, 0o755); !errors.Is(err, fs.ErrExist) {
			s.Must(err)
			s.Cleanup(func() error { return os.Remove(directory) })
		}
		s.Run("exec", s.Node, "mount", "--bind", filepath.Join(lab.FixtureRoot, directory), directory)
		s.Cleanup(func() error {
			_, err := s.Command("exec", s.Node, "umount", directory)
			return err
		})
	}
	s.ChangeAgents(lab.WithFixtureRoot)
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
