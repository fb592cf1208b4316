// Package view keeps the controller's copy of the cluster, which watches fill.
package view

import (
	"maps"
	"reflect"
	"slices"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/petiole/petiole/pkg/api"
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
