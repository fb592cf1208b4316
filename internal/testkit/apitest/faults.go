package apitest

import (
	"errors"
	"maps"
	"net/http"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// Down breaks all connections, and turns new ones away until Up. Put and its like go on working.
func (s *Server) Down() { s.network.set(true, false, (*conn).sever) }

// BlackHole has all connections, old and new, swallow what they are sent and never answer.
func (s *Server) BlackHole() { s.network.set(false, true, (*conn).freeze) }

// Up has new connections work again. Those that met a black hole stay open and dead, so BlackHole
// and then Up at once is a proxy that has lost its old connections.
func (s *Server) Up() { s.network.set(false, false, nil) }

type intercept struct {
	match  Match
	handle func(http.ResponseWriter, *http.Request, http.Handler)
}

// Intercept hands matching requests to handle, until undo is called. next gives the usual answer.
func (s *Server) Intercept(match Match, handle func(w http.ResponseWriter, r *http.Request, next http.Handler)) (undo func()) {
	added := &intercept{match, handle}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.intercepts = append(s.intercepts, added)
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.intercepts = slices.DeleteFunc(s.intercepts, func(i *intercept) bool { return i == added })
	}
}

// Fail answers matching requests with a status code, until undo is called. Open watches go on, as
// they do when RBAC is withdrawn or etcd is down.
func (s *Server) Fail(match Match, code int) (undo func()) {
	return s.Intercept(match, func(w http.ResponseWriter, r *http.Request, _ http.Handler) {
		request, _ := parse(r)
		err := apierrors.NewGenericServerResponse(code, request.Verb, request.address().groupResource(), request.Key.Name, "injected fault", 0, false)
		switch code {
		case http.StatusForbidden:
			err = apierrors.NewForbidden(request.address().groupResource(), request.Key.Name, errors.New("the user cannot "+request.Verb))
		case http.StatusTooManyRequests:
			w.Header().Set("Retry-After", "1")
		}
		reply(w, 0, nil, err)
	})
}

// RemoveCRD deletes a resource's objects, ends its watches and stops serving it, until reinstall.
func (s *Server) RemoveCRD(resource string) (reinstall func()) {
	reinstall = s.Intercept(Match{Resource: resource}, func(w http.ResponseWriter, r *http.Request, _ http.Handler) {
		http.NotFound(w, r)
	})
	s.mu.Lock()
	for _, o := range list(s.store.objects, resource) {
		s.store.remove(addressOf(resource, o))
	}
	s.mu.Unlock()
	s.EndWatches(resource)
	return reinstall
}

// DRAGroup has the resources of Dynamic Resource Allocation.
const DRAGroup = "resource.k8s.io"

// WithoutDRA acts as a cluster before Kubernetes 1.34, until upgrade is called.
func (s *Server) WithoutDRA() (upgrade func()) {
	return s.Intercept(Match{Group: DRAGroup}, func(w http.ResponseWriter, r *http.Request, _ http.Handler) { http.NotFound(w, r) })
}

// RequireToken answers 401 from now on to requests without this bearer token. Empty allows all.
func (s *Server) RequireToken(token string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.token = token
}

// Compact forgets history, so that no watch can resume from before now.
func (s *Server) Compact() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.eachWatch("", func(*openWatch) {})
	s.store.history, s.store.compacted = nil, s.store.version
}

// Backup saves the objects. restore brings them back together with their lower resourceVersion, and
// tells no open watch.
func (s *Server) Backup() (restore func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	objects, version := maps.Clone(s.store.objects), s.store.version
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.eachWatch("", func(*openWatch) {})
		s.store.objects, s.store.history = maps.Clone(objects), nil
		s.store.version, s.store.compacted = version, version
	}
}
