//go:build linux

package backend

import (
	"context"
	"log/slog"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/petiole/petiole/internal/agent/health"
	"github.com/petiole/petiole/internal/backend/cdi"
	"github.com/petiole/petiole/internal/backend/follow"
	"github.com/petiole/petiole/internal/base/loop"
	"github.com/petiole/petiole/internal/contract/order"
	"github.com/petiole/petiole/internal/discovery/host/hostfs"
	"github.com/petiole/petiole/internal/testkit/inventorytest"
	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/kube"
)

type countingSource struct {
	SpecSource
	rendered atomic.Int64
}

func (s *countingSource) Spec(name string) cdi.Spec {
	s.rendered.Add(1)
	return s.SpecSource.Spec(name)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// unpluggedHolder has a pod whose stick is away, so that there is something to judge.
func unpluggedHolder(t *testing.T) *inventorytest.Bench {
	bench, entry, stick := inventorytest.NewBench(t), inventorytest.NewEntry("home", "stick", 1), inventorytest.Stick("A", "1-1", "ttyUSB0")
	bench.Serve(entry, stick)
	id := inventorytest.InstanceOf("stick", stick) + "-0"
	bench.SetHolders(bench.HoldersFor(api.Key{Namespace: "home", Name: "app"}, bench.MustAllocate("akri.sh/stick", id), "akri.sh/stick", id))
	bench.Scan(entry.Key)
	return bench
}

func TestOnlyAChangeOnTheHostRendersTheSpecsAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		bench, linkDir, log := unpluggedHolder(t), t.TempDir(), slog.New(slog.DiscardHandler)
		root, err := hostfs.NewRoot(t.TempDir())
		must(t, err)
		dir, err := cdi.Open(t.TempDir(), t.TempDir(), t.TempDir(), root)
		must(t, err)
		dev := root.Local("/dev")
		must(t, os.Mkdir(dev, 0o700))
		must(t, dir.Set(cdi.Spec{Name: "other", State: cdi.Present, Version: "1", Files: []cdi.File{{HostPath: "/dev/a", ContainerPath: "/dev/a"}}}))
		must(t, order.MarkStarted(order.Results(linkDir)))
		monitor, err := health.New(health.Options{Log: log})
		must(t, err)

		var steps atomic.Int64
		main, pods := loop.New(func() { steps.Add(1) }, func(err error) { t.Error(err) }), NewPods(nil, "node")
		orders := follow.New(follow.Options{Root: root, LinkDir: linkDir, Inventory: bench.Inventory, Now: time.Now, Uptime: order.Now})
		specs, tasks := NewSpecs(SpecsOptions{Dir: dir, Orders: orders, Pods: pods, Loop: main, Health: monitor, Log: log, NoInotify: true})
		source := &countingSource{SpecSource: bench.Offers}
		specs.Add(source)
		specs.Order(source, source.SpecNames())

		var running sync.WaitGroup
		defer running.Wait()
		ctx, stop := context.WithCancel(t.Context())
		defer stop()
		running.Go(func() { main.Run(ctx) })
		monitor.Spawn(ctx, &running, tasks)
		time.Sleep(time.Minute)

		want := func(change string, renders bool) {
			t.Helper()
			time.Sleep(time.Minute)
			if stepped, rendered := steps.Swap(0), source.rendered.Swap(0); stepped == 0 || (rendered > 0) != renders {
				t.Errorf("%s gave %d steps, which rendered %d specs", change, stepped, rendered)
			}
		}
		want("the start", true)
		pods.take(kube.Event[kube.Pod]{Kind: kube.Restarted})
		want("a list of pods", false)
		must(t, order.Results(linkDir).Write("id", order.Result{PodUID: "uid", Container: "main"}))
		want("a result", false)
		must(t, os.WriteFile(filepath.Join(dev, "a"), nil, 0o600))
		want("a new file in /dev", true)
	})
}
