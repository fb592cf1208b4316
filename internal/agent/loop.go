package agent

import (
	"context"
	"time"

	"github.com/petiole/petiole/internal/base/async"
	"github.com/petiole/petiole/pkg/api"
)

// loop is the one goroutine that touches the inventory. It never waits on the network or the disk:
// the links and the specs that it writes are in /run.
func (a *Agent) loop(ctx context.Context) {
	expiry := time.NewTimer(0)
	defer expiry.Stop()
	for {
		var step func()
		select {
		case <-ctx.Done():
			return
		case step = <-a.calls:
		case <-a.supervisor.Ready():
			step = func() { a.takeReports(); a.flush(ctx) }
		case <-expiry.C:
			step = func() { a.inventory.Expire(); a.flush(ctx) }
		}
		// A step that keeps panicking leaves the mark in place, and so fails /healthz like a hang.
		a.busySince.CompareAndSwap(nil, new(time.Now()))
		step()
		a.busySince.Store(nil)
		if at, due := a.inventory.NextExpiry(); due {
			expiry.Reset(time.Until(at))
		}
	}
}

// ask runs work in the main loop, and returns its result once its changes have been acted on.
func ask[T any](ctx context.Context, a *Agent, step func() T) (T, error) {
	type answer struct {
		value T
		err   error
	}
	answered := make(chan answer, 1)
	call := func() {
		var result answer
		defer func() { answered <- result }()
		result.err = async.GuardFunc(func() { result.value = step() })
		if result.err != nil {
			a.panicked("main loop", nil, result.err)
		}
		// Discovery that this starts must not end with the caller. Run stops it.
		a.flush(context.WithoutCancel(ctx))
	}
	var none T
	select {
	case a.calls <- call:
	case <-ctx.Done():
		return none, ctx.Err()
	}
	select {
	case result := <-answered:
		return result.value, result.err
	case <-ctx.Done():
		return none, ctx.Err()
	}
}

// tell is ask for work without a result. It fails only at shutdown, or by a panic that ask has reported.
func (a *Agent) tell(ctx context.Context, step func()) {
	_, _ = ask(ctx, a, func() struct{} { step(); return struct{}{} })
}

// flush acts on the inventory's changes. The links and the kubelet come first.
func (a *Agent) flush(ctx context.Context) {
	// What a spec's marker shows is lost when the spec changes.
	a.specs.noteApplied(a.inventory.ChangedSpecs())
	changes := a.inventory.Changes()
	acted := false
	defer func() {
		if !acted { // After a panic, the restarted loop acts on them.
			a.inventory.Repeat(changes)
		}
	}()
	for _, links := range changes.Links {
		if a.links.Set(links) != nil {
			a.relinks.Add(links.Instance)
		}
	}
	a.specs.set(changes.Specs)
	for _, resource := range changes.Resources {
		if resource.Gone {
			a.plugins.Remove(resource.Name)
		} else {
			a.plugins.Set(resource.Name, resource.Devices, resource.Held)
		}
		if !api.InDomains(resource.Name, nil) {
			a.borrowed[resource.Name] = struct{}{}
		}
	}
	for _, key := range changes.Rescans {
		a.supervisor.Stop(key)
	}
	for _, key := range changes.Configurations {
		a.steerDiscovery(ctx, key)
	}
	for _, notice := range changes.Notices {
		a.announce(notice)
	}
	if changes.Taken {
		a.holders.wake()
	}
	if changes.Save {
		a.saver.saveSoon()
	}
	if a.cluster != nil {
		a.cluster.changed(changes)
	}
	acted = true
	a.advanceStartup()
}

func (a *Agent) retryLinks(ctx context.Context, instance api.Key) (wrote bool, err error) {
	return false, askErr(ctx, a, func() error { return a.links.Set(a.inventory.Links(instance)) })
}

// askErr is ask for work whose only result is an error.
func askErr(ctx context.Context, a *Agent, step func() error) error {
	failure, err := ask(ctx, a, step)
	if err != nil {
		return err
	}
	return failure
}
