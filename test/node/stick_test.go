//go:build e2e

package node

import (
	"crypto/rand"
	"fmt"
	"strings"

	"github.com/petiole/petiole/test/qemu"
)

// deviceFile is one of a stick's files on the guest.
type deviceFile struct {
	path string
	// number is the major and the minor, as mknod takes them.
	number string
}

// stick is an emulated USB serial stick.
type stick struct {
	g       *guest
	device  qemu.Device
	plugged bool
	// tty and raw are from the last time that it was plugged in.
	tty, raw deviceFile
}

func (g *guest) newStick() *stick {
	g.t.Helper()
	serial := "S" + rand.Text()[:7]
	device, err := g.monitor.NewStick(serial, serial)
	g.Must(err)
	k := &stick{g: g, device: device}
	g.t.Cleanup(func() {
		if k.plugged {
			k.unplug()
		}
	})
	return k
}

func (k *stick) link() string {
	return "/dev/serial/by-id/usb-QEMU_QEMU_USB_SERIAL_" + k.device.Serial + "-if00-port0"
}

// plug returns once udevd is done. The stick gets the lowest free tty number.
func (k *stick) plug(port int) *stick {
	k.g.t.Helper()
	k.g.Must(k.g.monitor.Plug(k.device, port))
	k.plugged = true
	k.find()
	return k
}

func (k *stick) find() {
	k.g.t.Helper()
	k.g.Eventually("udevd to link "+k.device.Serial, func() error {
		output, err := k.g.Command("guest", "run", `tty=$(readlink -e `+k.link()+`)
			raw=/dev/$(sed -n s/^DEVNAME=//p /sys/class/tty/${tty#/dev/}/device/../../uevent)
			stat -c '%n,%Hr %Lr' $tty $raw`)
		if err == nil {
			tty, raw, _ := strings.Cut(output, "\n")
			k.tty.path, k.tty.number, _ = strings.Cut(tty, ",")
			k.raw.path, k.raw.number, _ = strings.Cut(raw, ",")
		}
		return err
	})
}

func (k *stick) unplug() {
	k.g.t.Helper()
	k.g.Must(k.g.monitor.Unplug(k.device))
	k.plugged = false
	k.g.Eventually(k.device.Serial+" to leave", func() error {
		_, err := k.g.Command("guest", "run", "test ! -L "+k.link())
		return err
	})
}

// renumber brings the stick back under another tty number, and returns the stranger that has its old one.
func (k *stick) renumber(port, strangersPort int) (stranger *stick) {
	k.g.t.Helper()
	old := *k
	k.unplug()
	stranger = k.g.newStick().plug(strangersPort)
	k.plug(port)
	if stranger.tty != old.tty || k.raw == old.raw {
		k.g.t.Fatalf("the stick went from %v and %v to %v and %v, and the stranger has %v", old.tty, old.raw, k.tty, k.raw, stranger.tty)
	}
	return stranger
}

// isBehind waits until a pod can write to a path. Those bytes, and no others, must come out of this stick.
func (k *stick) isBehind(pod, path string) {
	k.g.t.Helper()
	word, sent := rand.Text(), ""
	k.g.Eventually("pod "+pod+" to write to "+path, func() error {
		_, err := k.g.Exec(pod, fmt.Sprintf("test -c %s && printf %s >%[1]s", path, word))
		return err
	})
	k.g.Eventually(word+" to come out of "+k.device.Serial, func() error {
		more, err := k.g.monitor.Sent(k.device)
		k.g.Must(err)
		if sent += more; sent != word {
			return fmt.Errorf("it sent %q", sent)
		}
		return nil
	})
}

// isDenied checks that the cgroup keeps a pod from a path, and that nothing has come out of this stick.
func (k *stick) isDenied(pod, path string) {
	k.g.t.Helper()
	// A mode or a missing device would give another error.
	if _, err := k.g.Exec(pod, "printf leak >"+path); err == nil || !strings.Contains(err.Error(), "Operation not permitted") {
		k.g.t.Errorf("pod %s wrote to %s: %v; want EPERM", pod, path, err)
	}
	if sent, err := k.g.monitor.Sent(k.device); sent != "" || err != nil {
		k.g.t.Errorf("%s sent %q, %v; want nothing", k.device.Serial, sent, err)
	}
}
