package view

import (
	"cmp"
	"context"

	corev1 "k8s.io/api/core/v1"

	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/kube"
)

// Handler gets each change in a Store. before is nil for a new value, and after for a deleted one.
type Handler[V any] func(before, after *V)

// Watch fills a Store.
type Watch struct {
	// Run works until ctx ends, and calls listed after each complete list.
	Run    func(ctx context.Context, listed func())
	Synced func() bool
	// Optional names the watch's resource if the controller may act without it, and is empty otherwise.
	Optional string
}

// NewWatch returns a Watch that stores what trim keeps of each object. trim returns nil for one that is of no use.
func NewWatch[T, V any](from kube.Resource[T], selector kube.Selector, into *Store[V],
	trim func(kube.Item[T]) *V, handlers ...Handler[V],
) Watch {
	run := func(ctx context.Context, listed func()) {
		from.Watch(ctx, selector, func(event kube.Event[T]) {
			values := map[api.Key]*V{}
			switch event.Kind {
			case kube.Restarted:
				for _, item := range event.Snapshot {
					values[KeyOf(&item.Meta)] = trim(item)
				}
				defer listed()
			case kube.Applied:
				values[KeyOf(&event.Item.Meta)] = trim(event.Item)
			case kube.Deleted:
				values[KeyOf(&event.Item.Meta)] = nil
			}
			into.update(values, event.Kind == kube.Restarted, handlers)
		})
	}
	return Watch{Run: run, Synced: into.Synced}
}

// InSync reports whether each watch that is not optional has its list, and works.
func InSync(client *kube.Client, watches []Watch) bool {
	failures := client.WatchErrors()
	for _, watch := range watches {
		if watch.Optional != "" {
			delete(failures, watch.Optional)
		} else if !watch.Synced() {
			return false
		}
	}
	return len(failures) == 0
}

// Untrimmed keeps an object as it is.
func Untrimmed[T any](item kube.Item[T]) *T { return item.Object }

// TrimConfiguration keeps the metadata of a Configuration that cannot be decoded, so that it does not pass for deleted.
func TrimConfiguration(item kube.Item[api.Configuration]) *api.Configuration {
	return cmp.Or(item.Object, &api.Configuration{ObjectMeta: item.Meta})
}

// IsUnreadable recognises such a Configuration by its lack of a field that the schema requires.
func IsUnreadable(c *api.Configuration) bool { return c.Spec.DiscoveryHandler.Name == "" }

// Pods gives access to whole pods, where the client's own Pods has a few fields.
func Pods(client *kube.Client) kube.Resource[corev1.Pod] {
	return kube.NewResource[corev1.Pod](client, corev1.SchemeGroupVersion.WithResource("pods"))
}
