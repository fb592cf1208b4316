package apitest

import (
	"encoding/json"

	kubejson "k8s.io/apimachinery/pkg/util/json"

	"github.com/petiole/petiole/pkg/api"
)

// Put creates or replaces an object, status included, and returns it as stored. Like the other
// helpers here it is no request: it is not counted, checked or hindered by any fault. A new object
// keeps its UID and creationTimestamp if it has them.
func Put[T any](s *Server, resource string, value *T) *T {
	s.t.Helper()
	o := &object{Object: *convert[map[string]any](s, value)}
	s.mu.Lock()
	defer s.mu.Unlock()
	return convert[T](s, s.store.put(resource, o).Object)
}

// PutJSON is Put for an object that fits no Go type.
func (s *Server) PutJSON(resource, document string) {
	s.t.Helper()
	Put(s, resource, new(json.RawMessage(document)))
}

// Edit changes a stored object in one step. It reports whether there is one. change must not call
// the server.
func Edit[T any](s *Server, resource string, key api.Key, change func(*T)) bool {
	s.t.Helper()
	s.mu.Lock()
	defer s.mu.Unlock()
	stored := s.store.objects[address{resource, key}]
	if stored == nil {
		return false
	}
	value := convert[T](s, stored.Object)
	change(value)
	s.store.put(resource, &object{Object: *convert[map[string]any](s, value)})
	return true
}

// Get returns a copy of an object, or nil.
func Get[T any](s *Server, resource string, key api.Key) *T {
	s.t.Helper()
	s.mu.Lock()
	defer s.mu.Unlock()
	if stored := s.store.objects[address{resource, key}]; stored != nil {
		return convert[T](s, stored.Object)
	}
	return nil
}

// List returns copies of a resource's objects, by namespace and name.
func List[T any](s *Server, resource string) []T {
	s.t.Helper()
	s.mu.Lock()
	defer s.mu.Unlock()
	var values []T
	for _, stored := range list(s.store.objects, resource) {
		values = append(values, *convert[T](s, stored.Object))
	}
	return values
}

// Delete removes an object, if it is there.
func (s *Server) Delete(resource string, key api.Key) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.store.remove(address{resource, key})
}

func convert[T any](s *Server, from any) *T {
	s.t.Helper()
	to := new(T)
	document, err := json.Marshal(from)
	if err == nil {
		err = kubejson.Unmarshal(document, to)
	}
	if err != nil {
		s.t.Fatalf("converting to %T: %v", to, err)
	}
	return to
}
