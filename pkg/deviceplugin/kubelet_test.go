package deviceplugin_test

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/petiole/petiole/internal/testkit/kubelettest"
	"github.com/petiole/petiole/pkg/deviceplugin"
)

func TestKubeletRestarts(t *testing.T) {
	eachWayOfWatching(t, func(t *testing.T, options deviceplugin.Options) {
		t.Parallel()
		r := newRig(t, startKubelet(t, kubelettest.Options{}), options).run()
		for round := range 20 {
			for i := range 3 {
				r.offer(numbered(i), fmt.Sprint(round))
			}
			must(t, r.kubelet.Restart())
			if round%2 == 0 {
				before := len(r.kubelet.Registrations())
				r.wait("a registration to interrupt", func() bool {
					return len(r.kubelet.Registrations()) > before || len(r.kubelet.Resources()) > 0
				})
				must(t, r.kubelet.Restart())
			}
			for i := range 3 {
				r.waitDevices(numbered(i), healthy(fmt.Sprint(round)))
			}
		}
		r.waitStatus(0, "")
		r.waitSockets(3)
	})
}

func TestRestartIsAnnouncedBeforeRegistering(t *testing.T) {
	r := newRig(t, startKubelet(t, kubelettest.Options{}), deviceplugin.Options{}).run()
	r.offer(stick, "a")
	r.kubelet.Stop()
	r.waitStatus(1, "no kubelet answers in the device plugin directory "+r.kubelet.PluginDir())
	must(t, r.kubelet.Restart())
	r.waitDevices(stick, healthy("a"))
	if got := r.restarts.all(); !slices.Equal(got, []int{1}) {
		t.Fatalf("want one call, after the first registration only: %v", got)
	}
}

func TestWrongDirectoryIsTheFirstStatus(t *testing.T) {
	kubelet := startKubelet(t, kubelettest.Options{})
	wrong := kubelet.PluginDir() + "-wrong"
	r := newRig(t, kubelet, deviceplugin.Options{Dir: wrong}).run()
	r.waitStatus(0, wrong)
	if statuses := r.statuses.all(); len(statuses) != 1 {
		t.Errorf("statuses: %v", statuses)
	}
}

func TestDirectoryComesAndGoes(t *testing.T) {
	eachWayOfWatching(t, func(t *testing.T, options deviceplugin.Options) {
		t.Parallel()
		root := filepath.Join(filepath.Dir(newKubelet(t, kubelettest.Options{}).PluginDir()), "a", "b")
		r := newRig(t, newKubelet(t, kubelettest.Options{Root: root}), options)
		if !options.NoInotify {
			r.NeverPoll()
		}
		r.Set(stick, healthy("a"), false)
		r.run().waitStatus(1, root)
		dir := r.kubelet.PluginDir()
		for _, lose := range []func() error{
			func() error { return nil },
			func() error { return os.RemoveAll(dir) },
			func() error { return os.Rename(dir, dir+".old") },
			func() error { return os.RemoveAll(filepath.Dir(root)) },
		} {
			r.kubelet.Stop()
			r.waitStatus(1, root)
			r.waitSockets(0)
			must(t, lose())
			must(t, r.kubelet.Restart())
			r.waitDevices(stick, healthy("a"))
			// Only a watch on the new directory, or a poll, can notice this.
			loseSocket(r, r.sockets()[0])
		}
	})
}

func loseSocket(r *rig, path string) {
	r.t.Helper()
	before := len(r.kubelet.Lists(stick))
	must(r.t, os.Remove(path))
	r.wait("a new stream", func() bool { return len(r.kubelet.Lists(stick)) > before })
	r.waitDevices(stick, healthy("a"))
}

func TestOneResourceRecoversAlone(t *testing.T) {
	eachKubeletVersion(t, func(t *testing.T, options kubelettest.Options) {
		r := newRig(t, startKubelet(t, options), deviceplugin.Options{}).run()
		r.offer(stick, "a")
		path := r.sockets()[0]
		r.offer(camera, "c")
		loseSocket(r, path)
		must(t, r.kubelet.Disconnect(stick))
		r.offer(stick, "b")
		r.waitSockets(2)
		r.wantRegistrations(stick, 3)
		r.wantRegistrations(camera, 1)
	})
}

func TestNewKubeletWhileTheOldOneLingers(t *testing.T) {
	eachWayOfWatching(t, func(t *testing.T, options deviceplugin.Options) {
		r := newRig(t, startKubelet(t, kubelettest.Options{}), options).run()
		r.offer(stick, "a")
		next := startKubelet(t, kubelettest.Options{Root: filepath.Dir(r.kubelet.PluginDir())})
		r.wait("the new kubelet's list", func() bool { return len(next.Healthy(stick)) == 1 })
	})
}

func TestStreamsOutliveTheKubeletsSocket(t *testing.T) {
	r := newRig(t, startKubelet(t, kubelettest.Options{}), deviceplugin.Options{}).run()
	r.offer(stick, "a")
	path := r.sockets()[0]
	must(t, os.Remove(filepath.Join(r.kubelet.PluginDir(), "kubelet.sock")))
	must(t, os.Remove(path))
	r.offer(camera, "c")
	r.offer(stick, "b")
	r.wantRegistrations(stick, 1)
}

func TestSocketThatDoesNotAcceptYet(t *testing.T) {
	r := newRig(t, startKubelet(t, kubelettest.Options{}), deviceplugin.Options{})
	path := filepath.Join(r.kubelet.PluginDir(), "kubelet.sock")
	must(t, os.Rename(path, path+".live"))
	// A link that is swapped elsewhere sends no event, just as listen(2) sends none.
	elsewhere := filepath.Join(r.kubelet.PodResourcesDir(), "early")
	deadSocket(t, elsewhere)
	must(t, os.Symlink(elsewhere, path))
	r.Set(stick, healthy("a"), false)
	r.run().waitStatus(1, "refused")
	must(t, os.Symlink(path+".live", elsewhere+".new"))
	must(t, os.Rename(elsewhere+".new", elsewhere))
	r.waitDevices(stick, healthy("a"))
}

func deadSocket(t *testing.T, path string) {
	t.Helper()
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Net: "unix", Name: path})
	must(t, err)
	listener.SetUnlinkOnClose(false)
	must(t, listener.Close())
}
