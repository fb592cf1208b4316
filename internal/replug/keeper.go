//go:build linux

package replug

import (
	"context"
	"errors"
	"log/slog"
	"reflect"
	"sync/atomic"
	"time"

	"github.com/petiole/petiole/internal/base/async"
	"github.com/petiole/petiole/internal/contract/order"
	"github.com/petiole/petiole/internal/replug/cgroup"
	"github.com/petiole/petiole/internal/replug/rootfs"
)

// recheck is the time between looks at the rules of a container that has been changed. systemd puts the original ones
// back at each reload, and no event tells of that.
const recheck = time.Second

// keeper keeps one container's device rules as ordered, and reports on it. It leaves the container's file system,
// which might never answer, to a placer.
type keeper struct {
	container
	task  atomic.Pointer[task]
	woken async.Signal
	ended atomic.Bool

	// Only its own goroutine uses the rest.
	cgroupRoot string
	hostDev    uint64
	results    order.Dir[order.Result]
	layouts    order.Dir[layout]
	log        *slog.Logger

	group   *cgroup.Group
	process *rootfs.Process
	placer  *placer
	// active is set once a device of the container has changed.
	active bool
	// saved is the result as its file has it.
	result, saved order.Result
}

func (d *dispatcher) startKeeper(ctx context.Context, c container) *keeper {
	k := &keeper{
		container: c, woken: async.NewSignal(), cgroupRoot: d.options.Root.Local(cgroupDir), hostDev: d.hostDev,
		results: d.results, layouts: d.layouts, log: d.options.Log.With("podUID", c.podUID, "container", c.name),
	}
	d.running.Go(func() { k.run(ctx) })
	return k
}

func (k *keeper) give(t task) {
	k.task.Store(&t)
	k.woken.Raise()
}

func (k *keeper) run(ctx context.Context) {
	ctx, stopPlacer := context.WithCancel(ctx)
	defer stopPlacer()
	k.result, _ = k.results.Read(k.id) // Without one, the orders and the container show what it has.
	k.result.PodUID, k.result.Container = k.podUID, k.name
	for awake := k.woken.Wait(ctx); awake; {
		err := async.Guarded(func() error { return k.update(ctx) })()
		if errors.Is(err, cgroup.ErrNoContainer) {
			k.end()
			return
		}
		k.report(err)
		if k.active || k.process == nil {
			awake = async.Sleep(ctx, recheck, k.woken)
		} else {
			awake = k.woken.Wait(ctx)
		}
	}
}

// end leaves a result only if the container was seen to exit: one that has no cgroup may still run.
// The result goes with the container's link.
func (k *keeper) end() {
	k.result.Ended = k.result.Ended || k.process != nil && k.process.Ended()
	if !k.result.Ended || k.results.Write(k.id, k.result) != nil {
		_ = k.results.Remove(k.id)
	}
	k.ended.Store(true)
}

func (k *keeper) report(fault error) {
	before := k.result.Fault
	k.result.Fault = ""
	if fault != nil {
		k.result.Fault = fault.Error()
	}
	if fault != nil && k.result.Fault != before {
		k.log.Warn("the container cannot follow its devices", "error", fault)
	}
	if reflect.DeepEqual(k.result, k.saved) {
		return
	}
	if err := k.results.Write(k.id, k.result); err != nil {
		k.log.Warn("the agent cannot be told", "error", err)
		return
	}
	k.saved = k.result
}

// update sets the rules before any file is touched. They alone keep the container from another's device.
func (k *keeper) update(ctx context.Context) error {
	t := k.task.Load()
	k.result.RulesSet, k.result.FilesSet, k.result.Versions = false, false, t.versions()
	if err := k.find(ctx); err != nil {
		return err
	}
	p, placed := t.plan(k.process.Started), k.placer.latest()
	k.active = k.active || p.changed || k.result.RulesChanged || k.result.FilesChanged
	p.changed = k.active
	k.result.Numbers = withNumber(withNumber(k.result.Numbers, p.numbers(k.process.Started)...), placed.numbers...)
	k.result.FilesChanged = k.result.FilesChanged || placed.changed
	if err := k.setRules(p); err != nil {
		return err
	}
	current := placed.plan.equal(p)
	k.result.FilesSet = current && placed.fault == ""
	if !k.result.FilesSet {
		k.placer.give(p, k.result.Numbers)
	}
	if current && placed.fault != "" {
		return errors.New(placed.fault)
	}
	return nil
}

func (k *keeper) find(ctx context.Context) (err error) {
	if k.process != nil && k.process.Ended() {
		return cgroup.ErrNoContainer
	}
	if k.process != nil {
		return nil
	}
	k.group, err = cgroup.Find(k.cgroupRoot, k.id)
	if err != nil {
		return err
	}
	k.process, err = rootfs.First(k.group.Processes)
	if err != nil {
		return err
	}
	k.result.Started = k.process.Started
	k.placer = &placer{id: k.id, process: k.process, hostDev: k.hostDev, layouts: k.layouts, woken: async.NewSignal(), onChange: k.woken.Raise}
	go k.placer.run(ctx) // Nothing waits for it, since it may hang.
	return nil
}

func (k *keeper) setRules(p plan) (err error) {
	changed := false
	if k.active {
		changed, err = k.group.Set(p.rules(k.result.Numbers))
	}
	if changed {
		k.result.RulesChanged = true
		k.log.Info("set the container's device rules", "presentFiles", len(p.present))
	}
	k.result.RulesSet = err == nil
	return err
}
