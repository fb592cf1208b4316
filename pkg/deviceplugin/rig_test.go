package deviceplugin_test

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/petiole/petiole/internal/testkit/kubelettest"
	"github.com/petiole/petiole/pkg/deviceplugin"
)

const (
	stick  = "akri.sh/stick"
	camera = "akri.sh/camera"
	// patience is only ever used up by a test that fails.
	patience = 15 * time.Second
)

func TestMain(m *testing.M) {
	if root := os.Getenv(kubeletRootVariable); root != "" {
		os.Exit(runKubeletProcess(root))
	}
	goleak.VerifyTestMain(m)
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t testing.TB, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Fatalf("got the error %v, want one with %q", err, part)
		}
	}
}

func healthy(ids ...string) (devices []deviceplugin.Device) {
	for _, id := range ids {
		devices = append(devices, deviceplugin.Device{ID: id, Healthy: true})
	}
	return devices
}

func numbered(i int) string { return fmt.Sprintf("akri.sh/r%d", i) }

// allocator names the request in its grant and prefers the last IDs, unless a function overrides that.
type allocator struct {
	allocate func(ctx context.Context, ids []string) (deviceplugin.Grant, error)
	prefer   func(ctx context.Context, available, mustInclude []string, size int) ([]string, error)
}

func (a allocator) Allocate(ctx context.Context, resource string, ids []string) (deviceplugin.Grant, error) {
	if a.allocate != nil {
		return a.allocate(ctx, ids)
	}
	return deviceplugin.Grant{Env: map[string]string{"GOT": resource + " " + strings.Join(ids, ",")}}, nil
}

func (a allocator) Prefer(ctx context.Context, _ string, available, mustInclude []string, size int) ([]string, error) {
	if a.prefer != nil {
		return a.prefer(ctx, available, mustInclude, size)
	}
	return available[len(available)-size:], nil
}

// record is a slice that goroutines share.
type record[T any] struct {
	mu    sync.Mutex
	items []T
}

func (r *record[T]) add(item T) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.items = append(r.items, item)
}

func (r *record[T]) all() []T {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.items)
}

type logLines struct{ record[string] }

func (l *logLines) Write(line []byte) (int, error) { l.add(string(line)); return len(line), nil }

func (l *logLines) count(part string) int { return strings.Count(strings.Join(l.all(), ""), part) }

func newKubelet(t testing.TB, options kubelettest.Options) *kubelettest.Kubelet {
	t.Helper()
	kubelet, err := kubelettest.New(options)
	must(t, err)
	t.Cleanup(func() { must(t, kubelet.Close()) })
	return kubelet
}

func startKubelet(t testing.TB, options kubelettest.Options) *kubelettest.Kubelet {
	t.Helper()
	kubelet := newKubelet(t, options)
	must(t, kubelet.Restart())
	return kubelet
}

// rig is a Server beside a kubelet, with all that it has said.
type rig struct {
	*deviceplugin.Server
	t        testing.TB
	kubelet  *kubelettest.Kubelet
	cancel   context.CancelFunc
	stop     func()
	statuses record[deviceplugin.Status]
	panics   record[string]
	restarts record[int] // how many registrations the kubelet had had
	log      logLines
}

func newRig(t testing.TB, kubelet *kubelettest.Kubelet, options deviceplugin.Options) *rig {
	t.Helper()
	r := &rig{t: t, kubelet: kubelet}
	options.Dir = cmp.Or(options.Dir, kubelet.PluginDir())
	options.Log = slog.New(slog.NewTextHandler(&r.log, nil))
	options.OnPanic = func(resource string, err error) { r.panics.add(resource + " " + err.Error()) }
	options.OnKubeletRestart = func() { r.restarts.add(len(kubelet.Registrations())) }
	if options.Allocator == nil {
		options.Allocator = allocator{}
	}
	if options.OnStatus == nil {
		options.OnStatus = r.statuses.add
	}
	var err error
	r.Server, err = deviceplugin.NewServer(options)
	must(t, err)
	return r
}

func (r *rig) run() *rig {
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan error)
	go func() { done <- r.Run(ctx) }()
	r.cancel = cancel
	r.stop = sync.OnceFunc(func() {
		cancel()
		if err := <-done; err != nil {
			r.t.Errorf("Run: %v", err)
		}
	})
	r.t.Cleanup(r.stop)
	return r
}

// offer sets a resource, and waits until the kubelet has it.
func (r *rig) offer(resource string, ids ...string) {
	r.t.Helper()
	r.Set(resource, healthy(ids...), false)
	r.waitDevices(resource, healthy(ids...))
}

func (r *rig) waitDevices(resource string, devices []deviceplugin.Device) {
	r.t.Helper()
	ctx, cancel := context.WithTimeout(r.t.Context(), patience)
	defer cancel()
	must(r.t, r.kubelet.WaitDevices(ctx, resource, devices))
}

func (r *rig) wait(what string, condition func() bool) {
	r.t.Helper()
	ctx, cancel := context.WithTimeout(r.t.Context(), patience)
	defer cancel()
	if r.kubelet.Wait(ctx, condition) != nil {
		r.t.Fatalf("waited in vain for %s; statuses %v; log %v", what, r.statuses.all(), r.log.all())
	}
}

// waitStatus wants an error with errorPart in it, or none if that is empty.
func (r *rig) waitStatus(pending int, errorPart string) {
	r.t.Helper()
	r.wait(fmt.Sprintf("%d pending and the error %q", pending, errorPart), func() bool {
		all := r.statuses.all()
		if len(all) == 0 || all[len(all)-1].Pending() != pending {
			return false
		}
		err := all[len(all)-1].Err
		return err == nil && errorPart == "" || err != nil && errorPart != "" && strings.Contains(err.Error(), errorPart)
	})
}

func (r *rig) sockets() []string {
	paths, err := filepath.Glob(filepath.Join(r.kubelet.PluginDir(), "petiole-*"))
	must(r.t, err)
	return paths
}

func (r *rig) waitSockets(count int) {
	r.t.Helper()
	r.wait(fmt.Sprint(count, " sockets"), func() bool { return len(r.sockets()) == count })
}

func (r *rig) registrations(resource string) []kubelettest.Registration {
	return slices.DeleteFunc(slices.Clone(r.kubelet.Registrations()), func(call kubelettest.Registration) bool {
		return call.Resource != resource
	})
}

func (r *rig) wantRegistrations(resource string, count int) {
	r.t.Helper()
	if calls := r.registrations(resource); len(calls) != count {
		r.t.Fatalf("%s registered %d times, want %d: %v", resource, len(calls), count, calls)
	}
}

func eachWayOfWatching(t *testing.T, test func(t *testing.T, options deviceplugin.Options)) {
	t.Run("inotify", func(t *testing.T) { test(t, deviceplugin.Options{}) })
	t.Run("polling", func(t *testing.T) { test(t, deviceplugin.Options{NoInotify: true}) })
}

func eachKubeletVersion(t *testing.T, test func(t *testing.T, options kubelettest.Options)) {
	t.Run("up to 1.36", func(t *testing.T) { test(t, kubelettest.Options{SameName: kubelettest.ByName}) })
	t.Run("1.37", func(t *testing.T) { test(t, kubelettest.Options{SameName: kubelettest.BySocket}) })
}
