//go:build linux

package replug

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"reflect"
	"slices"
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

// keeper keeps one container's device rules and device files as ordered.
type keeper struct {
	task  atomic.Pointer[task]
	woken async.Signal
	stop  context.CancelFunc

	// Only its own goroutine uses the rest.
	container
	cgroupRoot string
	hostDev    uint64
	results    order.Dir[order.Result]
	log        *slog.Logger

	group   *cgroup.Group
	process *rootfs.Process
	// saved is the result as its file has it.
	result, saved order.Result
	// placed is the last plan whose device files were made.
	placed *plan
}

func (d *dispatcher) startKeeper(ctx context.Context, c container) *keeper {
	k := &keeper{
		container: c, woken: async.NewSignal(), cgroupRoot: d.options.Root.Local(cgroupDir), hostDev: d.hostDev,
		results: order.Results(d.options.LinkDir), log: d.options.Log.With("podUID", c.podUID, "container", c.name),
	}
	ctx, k.stop = context.WithCancel(ctx)
	d.running.Go(func() { k.run(ctx) })
	return k
}

func (k *keeper) give(t task) {
	k.task.Store(&t)
	k.woken.Raise()
}

func (k *keeper) run(ctx context.Context) {
	defer func() { k.process.Close() }()
	k.result, _ = k.results.Read(k.id) // Without one, the container itself shows what it has.
	k.result.PodUID, k.result.Container = k.podUID, k.name
	for awake := k.woken.Wait(ctx); awake; {
		err := async.Guarded(k.update)()
		if errors.Is(err, cgroup.ErrNoContainer) || err != nil && k.process != nil && k.process.Ended() {
			_ = k.results.Remove(k.id) // It goes with the container's link at the latest.
			return
		}
		k.report(err)
		if k.result.Touched || k.result.Fault != "" && k.process == nil {
			awake = async.Sleep(ctx, recheck, k.woken)
		} else {
			awake = k.woken.Wait(ctx)
		}
	}
}

func (k *keeper) report(err error) {
	before := k.result.Fault
	k.result.Fault = ""
	if err = cmp.Or(err, k.save()); err != nil {
		k.result.Fault = err.Error()
		_ = k.save() // If that fails, the agent misses the result, and reports it.
	}
	if k.result.Fault != before && err != nil {
		k.log.Warn("the container cannot follow its devices", "error", err)
	}
}

// update sets the rules first. They alone keep the container from another's device, and need nothing of its file system.
func (k *keeper) update() error {
	t := k.task.Load()
	k.result.RulesSet, k.result.Versions = false, t.plan(0).versions
	if err := k.find(); err != nil {
		return err
	}
	p := t.plan(k.process.Started)
	k.result.Touched = k.result.Touched || p.changed
	for _, file := range slices.Concat(p.former, p.present) {
		k.noteNumber(file.Number)
	}
	if err := k.setRules(p); err != nil {
		return err
	}
	if k.placed != nil && k.placed.equal(p) {
		return nil
	}
	k.placed = nil
	files, err := k.process.Files(k.hostDev)
	if err != nil {
		return err
	}
	defer files.Close()
	k.findPlaces(files, p)
	if k.result.Touched {
		if err := k.place(files, p); err != nil {
			return err
		}
	}
	k.placed = &p
	return nil
}

func (k *keeper) find() (err error) {
	if k.process != nil {
		return nil
	}
	k.group, err = cgroup.Find(k.cgroupRoot, k.id)
	if err != nil {
		return err
	}
	k.process, err = rootfs.First(k.group.Processes)
	if err == nil {
		k.result.Started = k.process.Started
	}
	return err
}

func (k *keeper) noteNumber(number order.Number) {
	if number.Known() && !slices.Contains(k.result.Numbers, number) {
		k.result.Numbers = append(k.result.Numbers, number)
	}
}

func (k *keeper) setRules(p plan) (err error) {
	changed := false
	if k.result.Touched {
		changed, err = k.group.Set(p.rules(k.result.Numbers))
	}
	if changed {
		k.log.Info("set the container's device rules", "presentFiles", len(p.present))
	}
	k.result.RulesSet = err == nil
	return err
}

// place saves what it has learnt before it removes the files that it has learnt it from.
func (k *keeper) place(files *rootfs.Files, p plan) error {
	if err := k.setRules(p); err != nil { // findPlaces may have found a number that no order has.
		return err
	}
	k.noteOwners(files)
	wanted := k.wantedFiles(files, p)
	remembered := k.result
	remembered.Versions = k.saved.Versions // The orders are not carried out yet.
	if err := k.write(remembered); err != nil {
		return err
	}
	return k.setFiles(files, wanted)
}

func (k *keeper) save() error { return k.write(k.result) }

func (k *keeper) write(result order.Result) error {
	if reflect.DeepEqual(result, k.saved) {
		return nil
	}
	if err := k.results.Write(k.id, result); err != nil {
		return err
	}
	k.saved = result
	k.saved.Added = slices.Clone(result.Added) // It alone is changed in place.
	return nil
}
