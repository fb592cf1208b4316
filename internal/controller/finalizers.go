package controller

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/kube"
)

// managed is an object's metadata with its field managers, which the usual types drop.
type managed struct {
	Metadata struct {
		ResourceVersion string   `json:"resourceVersion"`
		Finalizers      []string `json:"finalizers"`
		ManagedFields   []struct {
			Manager string `json:"manager"`
		} `json:"managedFields"`
	} `json:"metadata"`
}

func (p *pass) removeAkriFinalizers(ctx context.Context, configs []*api.Configuration) {
	for _, config := range configs {
		p.unblock(ctx, "configurations", config)
	}
	for _, device := range p.devices {
		p.unblock(ctx, "instances", device)
	}
}

// akriCleanupTime is how long a live Akri agent gets to stop a deleted object's plugins. It needs
// its finalizer for that.
const akriCleanupTime = 5 * time.Second

// akriNeeds reports whether a node may still run Akri, and so needs its finalizer on object.
func (p *pass) akriNeeds(name string, object metav1.Object) bool {
	if p.node(name) == nil || p.agents.get(api.Key{Name: name}) != nil {
		return false
	}
	deleted := object.GetDeletionTimestamp()
	if deleted == nil {
		return true
	}
	left := akriCleanupTime - time.Since(deleted.Time)
	if left > 0 {
		p.revisit(left)
	}
	return left > 0
}

// unblock removes Akri's finalizers: X is one if the manager X-fin set it.
func (p *pass) unblock(ctx context.Context, plural string, object metav1.Object) {
	due := slices.DeleteFunc(slices.Clone(object.GetFinalizers()), func(name string) bool {
		return strings.Contains(name, "/") || name == metav1.FinalizerDeleteDependents || name == metav1.FinalizerOrphanDependents ||
			p.akriNeeds(name, object)
	})
	what := fmt.Sprintf("remove the finalizers %v from %s", due, object.GetName())
	if len(due) == 0 || p.memory.attempts.of(what).done { // What is left then is somebody else's.
		return
	}
	resource := kube.NewResource[managed](p.options.Client, schema.GroupVersionResource{Group: api.Group, Version: api.Version, Resource: plural})
	p.tidy(what, func() error {
		live, err := resource.Get(ctx, keyOf(object))
		if err != nil {
			return err
		}
		kept := slices.Clone(live.Metadata.Finalizers)
		for _, entry := range live.Metadata.ManagedFields {
			kept = slices.DeleteFunc(kept, func(name string) bool { return entry.Manager == name+"-fin" && slices.Contains(due, name) })
		}
		if len(kept) == len(live.Metadata.Finalizers) {
			return nil
		}
		patch := kube.Object{"metadata": kube.Object{"resourceVersion": live.Metadata.ResourceVersion, "finalizers": kept}}.JSON()
		return resource.MergePatch(ctx, keyOf(object), patch, "")
	})
}
