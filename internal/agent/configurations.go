package agent

import (
	"fmt"

	"github.com/petiole/petiole/internal/base/async"
	"github.com/petiole/petiole/internal/contract"
	"github.com/petiole/petiole/internal/contract/tenancy"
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

func (c *core) takeConfigurations(event kube.Event[api.Configuration], namespaces []string) {
	// An object that only waits for its finalizers counts as deleted.
	serves := func(item kube.Item[api.Configuration]) bool {
		return item.Meta.DeletionTimestamp == nil && contract.ServesNamespace(namespaces, item.Meta.Namespace)
	}
	var changes []configmap.Change
	switch {
	case event.Kind == kube.Restarted:
		entries := make([]configmap.Entry, 0, len(event.Snapshot))
		for _, item := range event.Snapshot {
			if serves(item) {
				entries = append(entries, entryOf(item))
			}
		}
		changes = c.configs.Replace(entries)
	case event.Kind == kube.Deleted || !serves(event.Item):
		changes = c.configs.Delete(entryOf(event.Item).Key, event.Item.Meta.UID)
	default:
		changes = c.configs.Apply(entryOf(event.Item))
	}
	for _, change := range changes {
		c.log.Info("Configuration "+string(change.Kind), "configuration", change.Entry.Key.String())
		if change.Kind == configmap.Deleted {
			c.metrics.forget(change.Entry.Key)
		}
		c.take(change)
	}
	if event.Kind == kube.Restarted {
		c.inventory.Synced()
		c.informed()
	}
}

func (c *core) take(change configmap.Change) {
	if c.contain(change.Entry.Key, func() { c.applyChange(change) }) != nil {
		c.retries.Add(change.Entry.Key)
	}
}

func (c *core) applyChange(change configmap.Change) {
	if change.Kind == configmap.Deleted {
		c.inventory.Delete(change.Entry.Key)
		return
	}
	// Should validation panic, this fault stands, so that the status shows it.
	var warnings []string
	faults := []*api.FieldError{{Field: "spec", Err: fmt.Errorf("checking it for handler %q ended in a panic", change.Entry.Spec.DiscoveryHandler.Name)}}
	defer func() { c.inventory.Apply(change.Entry, warnings, faults) }()
	warnings, faults = c.handlers.Validate(&change.Entry.Spec)
}

// contain keeps a panic over one Configuration from harming the others.
func (c *core) contain(key api.Key, step func()) error {
	err := async.GuardFunc(step)
	if err != nil {
		c.health.Panicked("configuration", c.entry(key), err)
	}
	return err
}

func (c *core) entry(key api.Key) *configmap.Entry {
	if entry, found := c.configs.Get(key); found {
		return &entry
	}
	return nil
}

func (c *core) retryConfiguration(key api.Key) error {
	change := configmap.Change{Kind: configmap.Deleted, Entry: configmap.Entry{Key: key}}
	if entry := c.entry(key); entry != nil {
		change = configmap.Change{Kind: configmap.Changed, Entry: *entry}
	}
	c.supervisor.Stop(key) // It starts again with the flush, and reports afresh.
	if change.Kind == configmap.Changed && change.Entry.ResourceVersion == "" {
		c.steerDiscovery(key) // Restored, and not yet listed.
		return nil
	}
	return c.contain(key, func() { c.applyChange(change) })
}
