package deviceplugin_test

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/petiole/petiole/internal/testkit/kubelettest"
	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/deviceplugin"
)

func TestExitLetsAnAdmissionFinish(t *testing.T) {
	var r *rig
	r = newRig(t, startKubelet(t, kubelettest.Options{}), deviceplugin.Options{Allocator: allocator{
		prefer: func(context.Context, []string, []string, int) ([]string, error) {
			r.cancel()
			r.Remove(stick)
			return nil, nil
		},
		allocate: func(ctx context.Context, _ []string) (deviceplugin.Grant, error) {
			select {
			case <-ctx.Done():
			case <-time.After(400 * time.Millisecond): // A slow disk.
			}
			return deviceplugin.Grant{}, ctx.Err()
		},
	}})
	r.WaitLongAtExit()
	r.run().offer(stick, "a")
	_, err := r.kubelet.Admit(api.Key{Name: "pod"}, stick, 1)
	must(t, err)
	r.stop()
	if lists := r.kubelet.Lists(stick); len(lists) != 1 || len(r.sockets()) != 0 || r.kubelet.Connected(stick) {
		t.Errorf("lists %v, sockets %v, connected %v", lists, r.sockets(), r.kubelet.Connected(stick))
	}
}

func TestExitDoesNotDependOnTheKubelet(t *testing.T) {
	r := newRig(t, startKubelet(t, kubelettest.Options{Checkpoint: time.Hour}), deviceplugin.Options{}).run()
	r.kubelet.SetFault(camera, kubelettest.Hang)
	r.Set(camera, healthy("c"), false)
	r.offer(stick, "a")
	r.waitSockets(2)
	r.stop()
	if paths := r.sockets(); len(paths) != 0 {
		t.Errorf("left behind: %v", paths)
	}
}

func TestHandover(t *testing.T) {
	eachKubeletVersion(t, func(t *testing.T, options kubelettest.Options) {
		options.Checkpoint = 60 * time.Millisecond // The kubelet is slow to notice the old stream's end.
		kubelet := startKubelet(t, options)
		old, next := newRig(t, kubelet, deviceplugin.Options{}), newRig(t, kubelet, deviceplugin.Options{})
		old.WaitLongAtExit()
		old.run().offer(stick, "a")
		old.stop()
		next.run()
		for _, id := range []string{"b", "c", "d"} {
			next.offer(stick, id)
		}
		next.wantRegistrations(stick, 2)
	})
}

func TestHandoverThatOverlaps(t *testing.T) {
	eachKubeletVersion(t, func(t *testing.T, options kubelettest.Options) {
		kubelet := startKubelet(t, options)
		old := newRig(t, kubelet, deviceplugin.Options{}).run()
		old.offer(stick, "a")
		next := newRig(t, kubelet, deviceplugin.Options{}).run()
		next.offer(stick, "b")
		next.offer(camera, "c")
		next.waitSockets(3)
		next.wantRegistrations(stick, 2)
		old.stop()
		next.offer(stick, "d")
		next.waitSockets(2)
		next.wantRegistrations(camera, 1)
	})
}

func TestOnlyOurStaleSocketsAreRemoved(t *testing.T) {
	r := newRig(t, startKubelet(t, kubelettest.Options{}), deviceplugin.Options{})
	dir := r.kubelet.PluginDir()
	for _, name := range []string{"petiole-0123ab-00000000ff.sock", "petiole-fork.sock", "gpu.sock"} {
		deadSocket(t, filepath.Join(dir, name))
	}
	must(t, os.WriteFile(filepath.Join(dir, "petiole-ffffff-0000000000.sock"), nil, 0o600))
	r.run().stop()

	entries, err := os.ReadDir(dir)
	must(t, err)
	var names []string
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	if want := []string{"gpu.sock", "kubelet.sock", "petiole-ffffff-0000000000.sock", "petiole-fork.sock"}; !slices.Equal(names, want) {
		t.Errorf("got %v, want %v", names, want)
	}
}
