//go:build linux

package replug

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"sync/atomic"

	"github.com/petiole/petiole/internal/base/async"
	"github.com/petiole/petiole/internal/contract/order"
	"github.com/petiole/petiole/internal/replug/rootfs"
)

// placer keeps one container's device files as planned. It closes the process when it ends.
type placer struct {
	id      string
	process *rootfs.Process
	hostDev uint64
	layouts order.Dir[layout]

	job      atomic.Pointer[job]
	woken    async.Signal
	outcome  atomic.Pointer[outcome]
	onChange func()

	// Only its own goroutine uses the rest. saved is the layout as its file has it.
	layout, saved layout
}

// job is a plan, with all numbers that the container's devices have had.
type job struct {
	plan    plan
	numbers []order.Number
}

// outcome is a job that has been tried. Its numbers include those that were found at the devices' paths.
type outcome struct {
	job
	fault string
	// changed is set once a file has been made or removed.
	changed bool
}

func (p *placer) give(wanted plan, numbers []order.Number) {
	p.job.Store(&job{wanted, numbers})
	p.woken.Raise()
}

func (p *placer) latest() outcome { return *cmp.Or(p.outcome.Load(), &outcome{}) }

func (p *placer) run(ctx context.Context) {
	defer p.process.Close()
	p.layout, _ = p.layouts.Read(p.id) // Without one, the container shows what it has.
	for p.woken.Wait(ctx) {
		before := p.latest()
		next := outcome{job: *p.job.Load(), changed: before.changed}
		if err := async.Guarded(func() error { return p.place(&next) })(); err != nil {
			next.fault = err.Error()
		}
		if !reflect.DeepEqual(next, before) {
			p.outcome.Store(&next)
			p.onChange()
		}
	}
}

// place saves what it has learnt before it removes the files that it has learnt it from.
func (p *placer) place(o *outcome) error {
	files, err := p.process.Files(p.hostDev)
	if err != nil {
		return err
	}
	defer files.Close()
	o.numbers = withNumber(o.numbers, p.layout.learn(files, o.plan.likeliestFirst(p.process.Started), o.numbers)...)
	if !o.plan.changed {
		return p.save()
	}
	wanted, homeless := p.layout.assign(files, o.plan.present, p.process.User())
	if err := p.save(); err != nil {
		return err
	}
	for _, path := range slices.Sorted(maps.Keys(wanted)) {
		entry, failure := files.Look(path)
		if failure == nil && (entry == nil || entry.Number != wanted[path].Number) {
			failure = files.Put(path, wanted[path])
			o.changed = o.changed || failure == nil
		}
		if failure != nil && err == nil {
			err = fmt.Errorf("no device file can be made at %w", failure)
		}
	}
	for _, path := range p.layout.release(wanted) {
		if entry, _ := files.Look(path); entry != nil && slices.Contains(o.numbers, entry.Number) {
			failure := files.Remove(path) // If it stays, the rules keep it from being opened.
			o.changed = o.changed || failure == nil
		}
	}
	return cmp.Or(err, homeless, p.save())
}

func (p *placer) save() error {
	if slices.Equal(p.layout.Places, p.saved.Places) && slices.Equal(p.layout.Added, p.saved.Added) {
		return nil
	}
	if err := p.layouts.Write(p.id, p.layout); err != nil {
		return err
	}
	p.saved = layout{Places: slices.Clone(p.layout.Places), Added: slices.Clone(p.layout.Added)}
	return nil
}
