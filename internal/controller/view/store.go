// Package view keeps the controller's copy of the cluster, which watches fill.
package view

import (
	"cmp"
	"context"
	"maps"
	"reflect"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/kube"
)

// Store keeps what the controller needs of one kind of object. Its values never change in place.
type Store[V any] struct {
	groupOf func(*V) api.Key

	mu     sync.RWMutex
	items  map[api.Key]*V
	groups map[api.Key]map[api.Key]*V
}

// NewStore returns a Store whose values can also be found by group, unless groupOf is nil.
func NewStore[V any](groupOf func(*V) api.Key) *Store[V] { return &Store[V]{groupOf: groupOf} }

// GroupKey is the group of a Configuration and its objects. It has the name as their labels do, which may be cut.
func GroupKey(namespace, configuration string) api.Key {
	return api.Key{Namespace: namespace, Name: api.ShortName(configuration)}
}

// KeyOf returns an object's namespace and name.
func KeyOf(object metav1.Object) api.Key {
	return api.Key{Namespace: object.GetNamespace(), Name: object.GetName()}
}

// Synced reports whether the first list has arrived.
func (s *Store[V]) Synced() bool {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.items != nil
}

// Get returns nil if there is no such object.
func (s *Store[V]) Get(key api.Key) *V {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.items[key]
}

// Len counts the values.
func (s *Store[V]) Len() int {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return len(s.items)
}

// All returns the values in no fixed order.
func (s *Store[V]) All() []*V {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return slices.Collect(maps.Values(s.items))
}

// Group returns one group's values, sorted by name.
func (s *Store[V]) Group(key api.Key) []*V {
	s.mu.RLock()
	defer s.mu.RUnlock()
	var values []*V
	for _, member := range slices.SortedFunc(maps.Keys(s.groups[key]), api.Key.Compare) {
		values = append(values, s.groups[key][member])
	}
	return values
}

// GroupKeys returns the groups that have a value.
func (s *Store[V]) GroupKeys() []api.Key {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return slices.Collect(maps.Keys(s.groups))
}

// NotifyGroups returns a Handler that passes on the groups which a change touches.
func (s *Store[V]) NotifyGroups(notify func(api.Key)) Handler[V] {
	return func(before, after *V) {
		for _, value := range []*V{before, after} {
			if value != nil {
				notify(s.groupOf(value))
			}
		}
	}
}

// update sets the given values, of which nil removes. With isSnapshot, it removes all others too.
func (s *Store[V]) update(values map[api.Key]*V, isSnapshot bool, handlers []Handler[V]) {
	type difference struct{ before, after *V }
	var differences []difference
	s.mu.Lock()
	if s.items == nil {
		s.items, s.groups = map[api.Key]*V{}, map[api.Key]map[api.Key]*V{}
	}
	if isSnapshot {
		for key := range s.items {
			if _, kept := values[key]; !kept {
				values[key] = nil
			}
		}
	}
	for key, after := range values {
		if before := s.items[key]; !reflect.DeepEqual(before, after) {
			s.swap(key, before, after)
			differences = append(differences, difference{before, after})
		}
	}
	s.mu.Unlock()
	for _, d := range differences {
		for _, handle := range handlers {
			handle(d.before, d.after)
		}
	}
}

func (s *Store[V]) swap(key api.Key, before, after *V) {
	s.items[key] = after
	if after == nil {
		delete(s.items, key)
	}
	if s.groupOf == nil {
		return
	}
	if before != nil {
		group := s.groupOf(before)
		delete(s.groups[group], key)
		if len(s.groups[group]) == 0 {
			delete(s.groups, group)
		}
	}
	if after != nil {
		group := s.groupOf(after)
		if s.groups[group] == nil {
			s.groups[group] = map[api.Key]*V{}
		}
		s.groups[group][key] = after
	}
}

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
