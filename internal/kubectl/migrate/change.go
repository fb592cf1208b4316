package migrate

import (
	"context"
	"maps"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/petiole/petiole/pkg/kube"
)

// change is one write to one object. It fails if the object is no longer as it was read.
type change struct {
	kind        kind
	meta        *metav1.ObjectMeta
	subresource string
	// actions describe it to the user. Without any there is nothing to write.
	actions []string
	// patch is nil for a deletion.
	patch kube.Object
	// anyVersion is for an object that changes by itself, in fields that do not matter here.
	anyVersion bool
}

func edit(k kind, meta *metav1.ObjectMeta) *change {
	return &change{kind: k, meta: meta, patch: kube.Object{}}
}

// mark sets one entry of an object's "labels" or "annotations".
func mark(k kind, meta *metav1.ObjectMeta, field, key, value, action string) *change {
	c := &change{kind: k, meta: meta, actions: []string{action}, patch: kube.Object{}, anyVersion: true}
	c.patch.Set(value, "metadata", field, key)
	return c
}

func removal(k kind, meta *metav1.ObjectMeta, why string) *change {
	return &change{kind: k, meta: meta, actions: []string{"delete it, since " + why}}
}

func (c *change) describe(action string) { c.actions = append(c.actions, action) }

func (c *change) String() string { return c.kind.of(c.meta) + ": " + strings.Join(c.actions, "; ") }

func (c *change) perform(ctx context.Context, client *kube.Client) error {
	objects := resource[stored](client, c.kind)
	if c.patch == nil {
		return objects.Delete(ctx, keyOf(c.meta), metav1.Preconditions{UID: &c.meta.UID, ResourceVersion: &c.meta.ResourceVersion})
	}
	c.patch.Set(c.meta.UID, "metadata", "uid")
	if !c.anyVersion {
		c.patch.Set(c.meta.ResourceVersion, "metadata", "resourceVersion")
	}
	return objects.MergePatch(ctx, keyOf(c.meta), c.patch.JSON(), c.subresource)
}

func (c *change) setManagers(entries []metav1.ManagedFieldsEntry) {
	if len(entries) == 0 { // The server ignores an empty list, and takes one empty entry to mean none.
		entries = make([]metav1.ManagedFieldsEntry, 1)
	}
	c.patch.Set(entries, "metadata", "managedFields")
}

// dropSlots removes the deviceUsage keys whose value is unwanted, and reports whether there were any.
func (c *change) dropSlots(device *instance, unwanted func(usage string) bool) (dropped bool) {
	for _, slot := range slices.Sorted(maps.Keys(device.Spec.DeviceUsage)) {
		if unwanted(device.Spec.DeviceUsage[slot]) {
			c.patch.Set(nil, "spec", "deviceUsage", slot)
			dropped = true
		}
	}
	return dropped
}

// effective drops the changes that have nothing to write.
func effective(changes []*change) []*change {
	return slices.DeleteFunc(changes, func(c *change) bool { return len(c.actions) == 0 })
}
