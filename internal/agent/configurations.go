package agent

import (
	"context"
	"errors"
	"fmt"

	"github.com/petiole/petiole/internal/base/async"
	"github.com/petiole/petiole/internal/contract"
	"github.com/petiole/petiole/internal/contract/tenancy"
	"github.com/petiole/petiole/internal/discovery/external"
	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/configmap"
	"github.com/petiole/petiole/pkg/kube"
)

func entryOf(item kube.Item[api.Configuration]) configmap.Entry {
	entry := configmap.Entry{
		Key: api.Key{Namespace: item.Meta.Namespace, Name: item.Meta.Name}, UID: item.Meta.UID,
		Created: item.Meta.CreationTimestamp.Time, Generation: item.Meta.Generation, ResourceVersion: item.Meta.ResourceVersion,
	}
	if item.Err != nil {
		entry.Unreadable = item.Err.Error()
	} else {
		entry.Spec, entry.StoredName = item.Object.Spec, item.Object.Status.ResourceName
		entry.ListInForce, entry.ListLapsed = tenancy.Standing(item.Object)
	}
	return entry
}

// serves is false for an object that only waits for its finalizers, or lies outside --namespaces.
func (a *Agent) serves(item kube.Item[api.Configuration]) bool {
	return item.Meta.DeletionTimestamp == nil && contract.ServesNamespace(a.options.Namespaces, item.Meta.Namespace)
}

// takeConfigurations runs in the main loop.
func (a *Agent) takeConfigurations(event kube.Event[api.Configuration]) {
	var changes []configmap.Change
	switch {
	case event.Kind == kube.Restarted:
		entries := make([]configmap.Entry, 0, len(event.Snapshot))
		for _, item := range event.Snapshot {
			if a.serves(item) {
				entries = append(entries, entryOf(item))
			}
		}
		changes = a.configs.Replace(entries)
	case event.Kind == kube.Deleted || !a.serves(event.Item):
		changes = a.configs.Delete(entryOf(event.Item).Key, event.Item.Meta.UID)
	default:
		changes = a.configs.Apply(entryOf(event.Item))
	}
	for _, change := range changes {
		a.log.Info("Configuration "+string(change.Kind), "configuration", change.Entry.Key.String())
		if change.Kind == configmap.Deleted {
			a.metrics.forget(change.Entry.Key)
		}
		a.take(change)
	}
	if event.Kind == kube.Restarted {
		a.inventory.Synced()
		a.informed()
	}
}

func (a *Agent) take(change configmap.Change) {
	if a.contain(change.Entry.Key, func() { a.applyChange(change) }) != nil {
		a.retries.Add(change.Entry.Key)
	}
}

func (a *Agent) applyChange(change configmap.Change) {
	if change.Kind == configmap.Deleted {
		a.inventory.Delete(change.Entry.Key)
		return
	}
	// Should validation panic, this fault stands, so that the status shows it.
	var warnings []string
	faults := []*api.FieldError{{Field: "spec", Err: fmt.Errorf("checking it for handler %q ended in a panic", change.Entry.Spec.DiscoveryHandler.Name)}}
	defer func() { a.inventory.Apply(change.Entry, warnings, faults) }()
	warnings, faults = a.handlers.Validate(&change.Entry.Spec)
}

// contain keeps a panic over one Configuration from harming the others.
func (a *Agent) contain(key api.Key, step func()) error {
	err := async.GuardFunc(step)
	if err != nil {
		a.panicked("configuration", a.entry(key), err)
	}
	return err
}

func (a *Agent) entry(key api.Key) *configmap.Entry {
	if entry, found := a.configs.Get(key); found {
		return &entry
	}
	return nil
}

func (a *Agent) retryConfiguration(ctx context.Context, key api.Key) (wrote bool, err error) {
	// It counts as a write, so that a panic which returns with each new scan is paced too.
	return true, askErr(ctx, a, func() error {
		change := configmap.Change{Kind: configmap.Deleted, Entry: configmap.Entry{Key: key}}
		if entry := a.entry(key); entry != nil {
			change = configmap.Change{Kind: configmap.Changed, Entry: *entry}
		}
		a.supervisor.Stop(key) // It starts again with the flush, and reports afresh.
		if change.Kind == configmap.Changed && change.Entry.ResourceVersion == "" {
			a.steerDiscovery(context.WithoutCancel(ctx), key) // Restored, and not yet listed.
			return nil
		}
		return a.contain(key, func() { a.applyChange(change) })
	})
}

func (a *Agent) steerDiscovery(ctx context.Context, key api.Key) {
	handler := a.inventory.Discovery(key)
	if handler == nil {
		delete(a.resolved, key)
	} else if request, ready := a.requestFor(key, handler); ready {
		a.supervisor.Start(ctx, key, handler.Name, request)
		return
	}
	a.supervisor.Stop(key)
}

func (a *Agent) takeReports() {
	for _, report := range a.supervisor.Take() {
		if errors.Is(report.Err, external.ErrSilent) {
			a.inventory.Silent(report.Key, report.Err.Error())
			continue
		}
		a.metrics.observeScan(report)
		if async.Panicked(report.Err) != nil {
			a.panicked("discovery", a.entry(report.Key), report.Err)
		}
		if a.contain(report.Key, func() { a.inventory.Observe(report.Key, report.Result) }) != nil {
			a.retries.Add(report.Key)
		}
	}
}
