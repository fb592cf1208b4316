package controller

import (
	"context"
	"maps"
	"reflect"
	"slices"
	"sync"

	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/kube"
)

// store keeps what the controller needs of one kind of object. Its values never change in place.
type store[V any] struct {
	// groupOf names the Configuration that a value belongs to. It is nil for a kind that belongs to none.
	groupOf func(*V) api.Key
	// changed gets each difference. Either side may be nil.
	changed func(before, after *V)

	mu     sync.RWMutex
	items  map[api.Key]*V
	groups map[api.Key]map[api.Key]*V
}

func (s *store[V]) synced() bool {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.items != nil
}

func (s *store[V]) get(key api.Key) *V {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.items[key]
}

func (s *store[V]) count() int {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return len(s.items)
}

func (s *store[V]) all() []*V {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return slices.Collect(maps.Values(s.items))
}

// group returns one Configuration's values, by name.
func (s *store[V]) group(key api.Key) []*V {
	s.mu.RLock()
	defer s.mu.RUnlock()
	var values []*V
	for _, member := range slices.SortedFunc(maps.Keys(s.groups[key]), api.Key.Compare) {
		values = append(values, s.groups[key][member])
	}
	return values
}

func (s *store[V]) groupKeys() []api.Key {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return slices.Collect(maps.Keys(s.groups))
}

// update sets the given values, of which nil removes. With whole, it removes all others too.
func (s *store[V]) update(values map[api.Key]*V, whole bool) {
	type difference struct{ before, after *V }
	var differences []difference
	s.mu.Lock()
	if s.items == nil {
		s.items, s.groups = map[api.Key]*V{}, map[api.Key]map[api.Key]*V{}
	}
	if whole {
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
		s.changed(d.before, d.after)
	}
}

func (s *store[V]) swap(key api.Key, before, after *V) {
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

// follow is feed for a store without which nothing may be decided.
func follow[T, V any](t *term, from kube.Resource[T], selector kube.Selector, s *store[V], trim func(kube.Item[T]) *V) func(context.Context) {
	t.views = append(t.views, s.synced)
	return feed(t, from, selector, s, trim)
}

// feed returns a task that fills s from a watch. trim returns nil for an object that is of no use.
func feed[T, V any](t *term, from kube.Resource[T], selector kube.Selector, s *store[V], trim func(kube.Item[T]) *V) func(context.Context) {
	keyOf := func(item kube.Item[T]) api.Key { return api.Key{Namespace: item.Meta.Namespace, Name: item.Meta.Name} }
	return func(ctx context.Context) {
		from.Watch(ctx, selector, func(event kube.Event[T]) {
			values := map[api.Key]*V{}
			switch event.Kind {
			case kube.Restarted:
				for _, item := range event.Snapshot {
					values[keyOf(item)] = trim(item)
				}
				defer t.viewNews.Raise()
			case kube.Applied:
				values[keyOf(event.Item)] = trim(event.Item)
			case kube.Deleted:
				values[keyOf(event.Item)] = nil
			}
			s.update(values, event.Kind == kube.Restarted)
		})
	}
}

// whole keeps an object as it is.
func whole[T any](item kube.Item[T]) *T { return item.Object }
