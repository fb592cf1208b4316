//go:build linux

package rootfs

import (
	"errors"
	"os"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/petiole/petiole/internal/contract/order"
)

// This process stands for a container that has the host's /dev mounted.
func TestNothingIsMadeInTheHostsDev(t *testing.T) {
	self, err := open(os.Getpid())
	if err != nil {
		t.Fatal(err)
	}
	defer self.Close()
	var dev unix.Stat_t
	if err := unix.Stat("/dev", &dev); err != nil {
		t.Fatal(err)
	}
	files, err := self.Files(dev.Dev)
	if err != nil {
		t.Fatal(err)
	}
	defer files.Close()
	if entry, err := files.Look("/dev/null"); !errors.Is(err, errNotOwn) {
		t.Errorf("it entered /dev, and found %+v, %v", entry, err)
	}
}

func TestAProcessCannotChooseItsStartByItsName(t *testing.T) {
	stat := "7 (a) S 1 2) S" + strings.Repeat(" 0", 18) + " 250 0 0"
	if got, err := startOf(stat); err != nil || got != order.Uptime(2500*time.Millisecond) {
		t.Errorf("got %v, %v", got, err)
	}
}

func TestTheOldestProcessIsTheFirst(t *testing.T) {
	self, err := open(os.Getpid())
	if err != nil {
		t.Fatal(err)
	}
	defer self.Close()
	parent, err := open(os.Getppid())
	if err != nil {
		t.Fatal(err)
	}
	defer parent.Close()
	first, err := First(func() ([]int, error) { return []int{os.Getpid(), 1 << 30, os.Getppid()}, nil })
	if err != nil {
		t.Fatal(err)
	}
	defer first.Close()
	if first.Started != parent.Started || self.Started > order.Now() || first.Ended() {
		t.Errorf("the first started at %v, the parent at %v and this one at %v; it is now %v", first.Started, parent.Started, self.Started, order.Now())
	}
}

func FuzzStartOf(f *testing.F) {
	f.Add("a) S 1 2")
	f.Fuzz(func(t *testing.T, name string) {
		_, _ = startOf(name)
		if got, err := startOf("7 (" + name + ") S" + strings.Repeat(" 1", 30)); err != nil || got != order.Uptime(tick) {
			t.Errorf("got %v, %v", got, err)
		}
	})
}
