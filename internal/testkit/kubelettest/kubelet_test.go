package kubelettest_test

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/petiole/petiole/internal/testkit/kubelettest"
	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/deviceplugin"
)

const stick = "akri.sh/stick"

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// allocator grants everything, after calling itself, and gives advice that is partly useless.
type allocator func()

func (a allocator) Allocate(context.Context, string, []string) (deviceplugin.Grant, error) {
	a()
	return deviceplugin.Grant{}, nil
}

func (allocator) Prefer(context.Context, string, []string, []string, int) ([]string, error) {
	return []string{"unknown", "sick", "c"}, nil
}

func start(t *testing.T, options kubelettest.Options) (context.Context, *kubelettest.Kubelet) {
	t.Helper()
	kubelet, err := kubelettest.Start(options)
	must(t, err)
	ctx, cancel := context.WithTimeout(t.Context(), 15*time.Second)
	t.Cleanup(func() { cancel(); _ = kubelet.Close() })
	return ctx, kubelet
}

func offer(ctx context.Context, t *testing.T, kubelet *kubelettest.Kubelet, during allocator, ids ...string) (_ *deviceplugin.Server, stop func()) {
	t.Helper()
	server, err := deviceplugin.NewServer(deviceplugin.Options{Dir: kubelet.PluginDir(), Allocator: during, Log: slog.New(slog.DiscardHandler)})
	must(t, err)
	var devices []deviceplugin.Device
	for _, id := range ids {
		devices = append(devices, deviceplugin.Device{ID: id, Healthy: id != "sick"})
	}
	server.Set(stick, devices, false)
	ctx, cancel := context.WithCancel(ctx)
	done := make(chan error)
	go func() { done <- server.Run(ctx) }()
	stop = sync.OnceFunc(func() { cancel(); must(t, <-done) })
	t.Cleanup(stop)
	must(t, kubelet.WaitDevices(ctx, stick, devices))
	return server, stop
}

func TestAdmitPicksHealthyUnheldIDs(t *testing.T) {
	ctx, kubelet := start(t, kubelettest.Options{})
	_, stop := offer(ctx, t, kubelet, func() {}, "sick", "b", "a", "c")
	first, second := api.Key{Name: "first"}, api.Key{Name: "second"}
	if got, err := kubelet.Admit(first, stick, 2); err != nil || !slices.Equal(got.IDs, []string{"c", "a"}) {
		t.Fatalf("got %v, %v", got, err)
	}
	must(t, kubelet.Restart())
	must(t, kubelet.WaitHealthy(ctx, stick, 3))
	if _, err := kubelet.Admit(second, stick, 2); !errors.Is(err, kubelettest.ErrTooFew) {
		t.Fatalf("holders must outlast a restart: %v", err)
	}
	kubelet.Release(first)
	_, err := kubelet.Admit(second, stick, 2)
	must(t, err)

	stop()
	must(t, kubelet.WaitGone(ctx, stick))
	if len(kubelet.Devices(stick)) != 4 || len(kubelet.Healthy(stick)) != 0 {
		t.Errorf("want all unhealthy after a disconnect: %v", kubelet.Devices(stick))
	}
}

func TestDroppingAnIDInFlightIsACrash(t *testing.T) {
	ctx, kubelet := start(t, kubelettest.Options{})
	servers := make(chan *deviceplugin.Server, 1)
	server, _ := offer(ctx, t, kubelet, func() {
		(<-servers).Set(stick, nil, false)
		_ = kubelet.WaitHealthy(ctx, stick, 0)
	}, "a")
	servers <- server
	if _, err := kubelet.Admit(api.Key{Name: "pod"}, stick, 1); !errors.Is(err, kubelettest.ErrCrash) {
		t.Errorf("Admit: %v", err)
	}
	if err := kubelet.Close(); !errors.Is(err, kubelettest.ErrCrash) {
		t.Errorf("Close: %v", err)
	}
}

func TestSameNameTwice(t *testing.T) {
	for sameName, want := range map[kubelettest.SameName]int{kubelettest.ByName: 3, kubelettest.BySocket: 2} {
		ctx, kubelet := start(t, kubelettest.Options{SameName: sameName})
		_, stopOld := offer(ctx, t, kubelet, func() {}, "old")
		next, _ := offer(ctx, t, kubelet, func() {}, "new")
		stopOld()
		next.Set(stick, nil, false)
		must(t, kubelet.WaitDevices(ctx, stick, nil))
		must(t, kubelet.Wait(ctx, func() bool { return len(kubelet.Registrations()) == want }))
	}
}
