//go:build linux

// Package replug is petiole-replug. It takes an unplugged device's numbers from the running containers that hold the
// device, and gives them its new ones when it is back. It knows only the agent's orders, and the kubelet's links to logs.
package replug

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"maps"
	"path"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/petiole/petiole/internal/base/async"
	"github.com/petiole/petiole/internal/base/dirwatch"
	"github.com/petiole/petiole/internal/contract/order"
	"github.com/petiole/petiole/internal/discovery/host/hostfs"
)

const (
	cgroupDir = "/sys/fs/cgroup"
	logDir    = "/var/log/containers"
	retry     = time.Second
)

// Options configure Run.
type Options struct {
	// Root holds the host's /dev, /sys/fs/cgroup and /var/log/containers.
	Root hostfs.Root
	// LinkDir is the agent's.
	LinkDir string
	Log     *slog.Logger
}

// dispatcher gives each container that has an order to a keeper of its own, so that none can hold up another.
type dispatcher struct {
	options Options
	hostDev uint64
	watcher *dirwatch.Watcher
	keepers map[string]*keeper
	running sync.WaitGroup
	// unplugged has the time at which an ordered file was first missed on the host.
	unplugged map[order.File]order.Uptime
}

// Run works until ctx ends, and leaves the containers as they are. The process's umask must be 0.
func Run(ctx context.Context, options Options) error {
	var dev unix.Stat_t
	if err := unix.Stat(options.Root.Local("/dev"), &dev); err != nil {
		return fmt.Errorf("the host's /dev is not at %s: %w", options.Root.Local("/dev"), err)
	}
	if err := order.MarkStarted(order.Results(options.LinkDir)); err != nil {
		return err
	}
	changed := async.NewSignal()
	d := &dispatcher{options: options, hostDev: dev.Dev, keepers: map[string]*keeper{}}
	d.watcher = dirwatch.New(dirwatch.Options{Busy: true, Log: options.Log, Changed: func(string, string) { changed.Raise() }})
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return d.watcher.Run(ctx) })
	group.Go(func() error {
		defer d.running.Wait()
		for reported := ""; ctx.Err() == nil; {
			err := d.dispatch(ctx)
			if err == nil {
				reported = ""
				changed.Wait(ctx)
				continue
			}
			if err.Error() != reported {
				reported = err.Error()
				options.Log.Error("some containers cannot be kept up to date", "error", err)
			}
			async.Sleep(ctx, retry, changed)
		}
		return nil
	})
	return group.Wait()
}

// dispatch reads everything anew. After an error it still does what it can, and forgets nothing.
func (d *dispatcher) dispatch(ctx context.Context) error {
	orders, orderFault := d.readOrders()
	d.noteUnplugged(orders)
	containers, containerFault := listContainers(d.options.Root.Local(logDir))
	tasks := map[string]task{}
	for _, c := range containers {
		t := task{orders: map[string]order.Order{}, unplugged: d.unplugged}
		for name, o := range orders {
			if o.PodUID == c.podUID && slices.Contains(o.Containers, c.name) {
				t.orders[name] = o
			}
		}
		if len(t.orders) == 0 {
			continue
		}
		tasks[c.id] = t
		if d.keepers[c.id] == nil {
			d.keepers[c.id] = d.startKeeper(ctx, c)
		}
		d.keepers[c.id].give(t)
	}
	if err := errors.Join(orderFault, containerFault); err != nil {
		return err
	}
	return d.forgetAllBut(tasks)
}

// readOrders also watches whatever could outdate them, and does so before it reads.
func (d *dispatcher) readOrders() (map[string]order.Order, error) {
	dir := order.Orders(d.options.LinkDir)
	watched := []string{string(dir), d.options.Root.Local(logDir)}
	if d.unplugged == nil {
		d.watcher.Set(watched...)
	}
	names, err := dir.Names()
	orders := map[string]order.Order{}
	for _, name := range names {
		o, failure := dir.Read(name)
		switch {
		case failure == nil:
			orders[name] = o
		case !errors.Is(failure, fs.ErrNotExist):
			err = errors.Join(err, failure)
		}
		for _, file := range o.Files {
			watched = append(watched, d.options.Root.Local(path.Dir(file.HostPath)))
		}
	}
	slices.Sort(watched)
	d.watcher.Set(slices.Compact(watched)...)
	return orders, err
}

// noteUnplugged keeps an unplug from waiting for the agent, which may be down. An order is only a permission for the
// very file that the agent saw.
func (d *dispatcher) noteUnplugged(orders map[string]order.Order) {
	before := d.unplugged
	d.unplugged = map[order.File]order.Uptime{} // Keepers may still read the old one.
	for o := range maps.Values(orders) {
		for _, file := range o.Files {
			if since, missed := before[file]; missed {
				d.unplugged[file] = since
			} else if !file.StillPlugged(d.options.Root) {
				d.unplugged[file] = order.Now()
			}
		}
	}
}

func (d *dispatcher) forgetAllBut(tasks map[string]task) error {
	for id, k := range d.keepers {
		if _, wanted := tasks[id]; !wanted {
			k.stop()
			delete(d.keepers, id)
		}
	}
	results := order.Results(d.options.LinkDir)
	ids, err := results.Names()
	for _, id := range ids {
		if d.keepers[id] == nil {
			err = errors.Join(err, results.Remove(id))
		}
	}
	return err
}
