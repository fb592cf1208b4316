//go:build e2e

package lab

import (
	"errors"
	"io/fs"
	"os"
	"path"
	"path/filepath"

	"github.com/petiole/petiole/internal/testkit/sysfstest"
)

// FixtureDev takes a fixture's device files that would lie in /dev itself, which the node shares with the machine.
const FixtureDev = "/dev/petiole-lab"

// NewFixture gives the node a made-up host with no device plugged in, and returns it with the devices that can be.
// Its agent reads the tree, and its containerd sees the tree's directories in /dev, through mounts that the machine
// does not have. behind gives each device file its real numbers.
func (s *Scenario) NewFixture(behind func(sysfstest.Entry) (major, minor uint32)) (*sysfstest.Host, sysfstest.Entries) {
	s.t.Helper()
	root := s.Path(s.Node, FixtureRoot)
	empty := func() error {
		return errors.Join(os.RemoveAll(root+"/sys"), os.RemoveAll(root+"/dev"), os.RemoveAll(root+"/run"))
	}
	s.Must(empty())
	s.Cleanup(empty)
	sample := sysfstest.Sample(s.t).Edit(func(e *sysfstest.Entry) {
		if path.Dir(e.Devnode) == "/dev" {
			e.Devnode = path.Join(FixtureDev, path.Base(e.Devnode))
		}
	})
	host := sysfstest.New(s.t, sysfstest.Options{Root: root, RealNode: behind}, sample.Only("host", "hub"))
	for _, directory := range []string{FixtureDev, "/dev/bus", "/dev/serial", "/dev/v4l", "/dev/snd", "/dev/dri", "/dev/net"} {
		s.Must(os.MkdirAll(host.Path(directory), 0o755))
		if err := os.Mkdir(directory, 0o755); !errors.Is(err, fs.ErrExist) {
			s.Must(err)
			s.Cleanup(func() error { return os.Remove(directory) })
		}
		s.Run("exec", s.Node, "mount", "--bind", filepath.Join(FixtureRoot, directory), directory)
		s.Cleanup(func() error {
			_, err := s.Command("exec", s.Node, "umount", directory)
			return err
		})
	}
	s.ChangeAgents(WithFixtureRoot)
	return host, sample
}
