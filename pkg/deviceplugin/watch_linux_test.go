package deviceplugin_test

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/petiole/petiole/internal/testkit/kubelettest"
	"github.com/petiole/petiole/pkg/deviceplugin"
)

func TestInotifyOverflow(t *testing.T) {
	limit, err := os.ReadFile("/proc/sys/fs/inotify/max_queued_events")
	must(t, err)
	queued, err := strconv.Atoi(strings.TrimSpace(string(limit)))
	must(t, err)

	r := newRig(t, startKubelet(t, kubelettest.Options{}), deviceplugin.Options{})
	r.NeverPoll()
	r.run().offer(stick, "a")
	var noise [2]*os.File // The kernel merges like events that follow each other.
	for i := range noise {
		noise[i], err = os.Create(filepath.Join(r.kubelet.PluginDir(), strconv.Itoa(i)))
		must(t, err)
		t.Cleanup(func() { must(t, noise[i].Close()) })
	}
	r.Stalled(func() {
		// The watcher stops at the first of these events, having read at most one buffer of them.
		for i := range queued + 5000 {
			must(t, noise[i%2].Chmod(0o600))
		}
		must(t, os.Remove(r.sockets()[0]))
	})
	r.wait("a new stream", func() bool { return len(r.kubelet.Lists(stick)) == 2 })
}
