//go:build e2e

package lab

import (
	"errors"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/petiole/petiole/pkg/api"
)

// Disk is a loop device that keeps its identity under any number, as a stick with a serial does: a link leads to
// it while it is plugged in. Its first line is its name.
type Disk struct {
	s          *Scenario
	link, file string
	loop       *Loop
}

// NewDisk returns one that is not plugged in.
func (s *Scenario) NewDisk(name string) *Disk {
	s.t.Helper()
	dir := filepath.Join("/dev/shm", "petiole-"+s.Namespace+"-"+name) // The agents see what is below /dev.
	s.Must(os.Mkdir(dir, 0o755))
	d := &Disk{s: s, link: filepath.Join(dir, name), file: filepath.Join(s.t.TempDir(), name)}
	content := make([]byte, 4096)
	copy(content, name+"\n")
	s.Must(os.WriteFile(d.file, content, 0o600))
	s.Cleanup(func() error { return errors.Join(d.detach(), os.RemoveAll(dir)) })
	return d
}

// Link is the path that leads to it.
func (d *Disk) Link() string { return d.link }

// Handler finds this disk alone.
func (d *Disk) Handler() api.DiscoveryHandler {
	return api.DiscoveryHandler{Name: "path", DiscoveryDetails: "paths: [" + d.link + "]"}
}

// Plug adds it under a loop device's number. The loop must have been reserved before the disk, which is so cleaned up first.
func (d *Disk) Plug(as Loop) *Disk {
	d.s.t.Helper()
	// A container that keeps trying its old device file has the kernel add the loop again.
	if err := controlLoop(unix.LOOP_CTL_ADD, as.number); !errors.Is(err, unix.EEXIST) {
		d.s.Must(err)
	}
	file, err := os.OpenFile(d.file, os.O_RDWR, 0)
	d.s.Must(err)
	defer file.Close()
	d.s.Must(as.control(unix.LOOP_SET_FD, int(file.Fd())))
	d.loop = &as
	d.s.Must(os.Symlink(as.Path(), d.link))
	return d
}

// Unplug removes the loop device, and then the link, as the kernel and udevd do.
func (d *Disk) Unplug() {
	d.s.t.Helper()
	d.s.Must(errors.Join(d.detach(), os.Remove(d.link)))
}

func (d *Disk) detach() error {
	loop := d.loop
	if loop == nil {
		return nil
	}
	d.loop = nil
	return errors.Join(loop.control(unix.LOOP_CLR_FD, 0), removeLoop(loop.number))
}

func (l Loop) control(request uint, value int) error {
	device, err := os.OpenFile(l.Path(), os.O_RDWR, 0)
	if err != nil {
		return err
	}
	defer device.Close()
	return unix.IoctlSetInt(int(device.Fd()), request, value)
}

// Minor is the device's number; its major is 7.
func (l Loop) Minor() int {
	var stat unix.Stat_t
	l.s.Must(unix.Stat(l.Path(), &stat))
	return int(unix.Minor(stat.Rdev))
}
