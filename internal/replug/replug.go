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
	results order.Dir[order.Result]
	layouts order.Dir[layout]
	watcher *dirwatch.Watcher
	// holders are by the container's ID.
	holders map[string]*holder
	running sync.WaitGroup
	// unplugged has the time at which an ordered file was first missed on the host.
	unplugged map[order.File]order.Uptime
}

// holder is a container that has had an order. It keeps its last ones until it ends, since a pod that was deleted
// by force runs on for a while without any.
type holder struct {
	keeper *keeper
	orders map[string]order.Order
}

// Run works until ctx ends, and leaves the containers as they are. The process's umask must be 0.
func Run(ctx context.Context, options Options) error {
	var dev unix.Stat_t
	if err := unix.Stat(options.Root.Local("/dev"), &dev); err != nil {
		return fmt.Errorf("the host's /dev is not at %s: %w", options.Root.Local("/dev"), err)
	}
	results := order.Results(options.LinkDir)
	if err := order.MarkStarted(results); err != nil {
		return err
	}
	changed := async.NewSignal()
	d := &dispatcher{options: options, hostDev: dev.Dev, results: results, layouts: order.Dir[layout](path.Join(string(results), "layouts")), holders: map[string]*holder{}}
	d.watcher = dirwatch.New(dirwatch.Options{Busy: true, Log: options.Log, Changed: func(string, string) { changed.Raise() }})
	d.watch()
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
	containers, containerFault := listContainers(d.options.Root.Local(logDir))
	for _, c := range containers {
		for name, o := range orders {
			if o.PodUID != c.podUID || !slices.Contains(o.Containers, c.name) {
				continue
			}
			if d.holders[c.id] == nil {
				d.holders[c.id] = &holder{keeper: d.startKeeper(ctx, c), orders: map[string]order.Order{}}
			}
			d.holders[c.id].orders[name] = o
		}
	}
	d.watch()
	d.noteUnplugged()
	for _, h := range d.holders {
		h.keeper.give(task{orders: maps.Clone(h.orders), unplugged: d.unplugged})
	}
	if err := errors.Join(orderFault, containerFault); err != nil {
		return err
	}
	maps.DeleteFunc(d.holders, func(_ string, h *holder) bool {
		return h.keeper.ended.Load() && !slices.Contains(containers, h.keeper.container)
	})
	return errors.Join(removeOthers(d.results, d.holders), removeOthers(d.layouts, d.holders))
}

func (d *dispatcher) readOrders() (map[string]order.Order, error) {
	dir := order.Orders(d.options.LinkDir)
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
	}
	return orders, err
}

// orderedFiles returns those of the containers that may still run.
func (d *dispatcher) orderedFiles() (files []order.File) {
	for _, h := range d.holders {
		for o := range maps.Values(h.orders) {
			if !h.keeper.ended.Load() {
				files = append(files, o.Files...)
			}
		}
	}
	return files
}

// watch covers whatever could outdate a task.
func (d *dispatcher) watch() {
	dirs := []string{string(order.Orders(d.options.LinkDir)), d.options.Root.Local(logDir)}
	for _, file := range d.orderedFiles() {
		dirs = append(dirs, d.options.Root.Local(path.Dir(file.HostPath)))
	}
	d.watcher.Set(dirs...)
}

// noteUnplugged keeps an unplug from waiting for the agent, which may be down. An order is only a permission for the
// very file that the agent saw.
func (d *dispatcher) noteUnplugged() {
	before := d.unplugged
	d.unplugged = map[order.File]order.Uptime{} // Keepers may still read the old one.
	for _, file := range d.orderedFiles() {
		if since, missed := before[file]; missed {
			d.unplugged[file] = since
		} else if !file.StillPlugged(d.options.Root) {
			d.unplugged[file] = order.Now()
		}
	}
}

func removeOthers[T order.Content](dir order.Dir[T], holders map[string]*holder) error {
	ids, err := dir.Names()
	for _, id := range ids {
		if holders[id] == nil {
			err = errors.Join(err, dir.Remove(id))
		}
	}
	return err
}
