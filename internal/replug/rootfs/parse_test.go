//go:build linux

package rootfs

import (
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/petiole/petiole/internal/contract/order"
)

const mountinfo = `10 1 0:50 / / rw - overlay overlay rw
11 10 0:51 / /dev rw,nosuid shared:3 - tmpfs tmpfs rw
12 11 0:52 / /dev/shm rw - tmpfs shm rw
13 10 0:5 / /dev rw - tmpfs tmpfs rw
14 10 0:6 / /dev rw - devtmpfs udev rw
15 10 0:53 /run/x /dev rw - tmpfs tmpfs rw
16 10 0:54 / /dev rw - fuse.tmpfs - rw
17 1 8:1 / / rw - ext4 /dev/sda1 rw
`

func TestOnlyTheRuntimesMountsAreTheContainersOwn(t *testing.T) {
	if got := ownMounts(mountinfo, unix.Mkdev(0, 5)); !slices.Equal(got, []string{"10", "11"}) {
		t.Errorf("got %q", got)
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

func FuzzProcFiles(f *testing.F) {
	f.Add(mountinfo)
	f.Add("7 (a) S" + strings.Repeat(" 1", 30))
	f.Fuzz(func(t *testing.T, content string) {
		_, _ = startOf(content)
		if ids := ownMounts(content, 0); len(ids) > strings.Count(content, "overlay")+strings.Count(content, "tmpfs") {
			t.Errorf("it took %q", ids)
		}
	})
}
