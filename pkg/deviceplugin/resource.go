package deviceplugin

import (
	"container/list"
	"slices"

	"github.com/petiole/petiole/internal/base/async"
)

// maxRegistering bounds parallel registrations: the kubelet syncs a file for each, under one lock.
const maxRegistering = 8

// resource is guarded by Server.mu. It is either queued or has a session. One that is removed stays
// until its session is over, so that setting it again cannot register the same name twice.
type resource struct {
	name    string
	devices []Device
	// held follows hasHolder, but lasts until the first list.
	held, hasHolder bool
	wanted          bool
	live            bool
	place           *list.Element
	session         *session
	retry           async.Backoff
}

// queue orders the resources that wait to register: the held ones first, then by arrival.
type queue struct{ held, others list.List }

func (q *queue) push(r *resource) {
	if r.held {
		r.place = q.held.PushBack(r)
	} else {
		r.place = q.others.PushBack(r)
	}
}

func (q *queue) remove(r *resource) {
	if r.place != nil {
		// A list ignores an element of another.
		q.held.Remove(r.place)
		q.others.Remove(r.place)
		r.place = nil
	}
}

func (q *queue) pop() *resource {
	first := q.held.Front()
	if first == nil {
		first = q.others.Front()
	}
	if first == nil {
		return nil
	}
	r, _ := first.Value.(*resource)
	q.remove(r)
	return r
}

// Set offers a resource with these devices. It never blocks, and may be called before Run. The Server keeps
// the slice, so do not change it afterwards. The kubelet gets only the latest list, and only if it differs,
// order included. Resources that are held by a pod register ahead of the others.
func (s *Server) Set(name string, devices []Device, held bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	r := s.resources[name]
	if r == nil {
		// Next returns at least half of Min.
		r = &resource{name: name, retry: async.Backoff{Min: 2 * s.timing.settle, Max: s.timing.maxRetry}}
		s.resources[name] = r
	}
	if !r.wanted || !slices.Equal(r.devices, devices) {
		r.devices = devices
		s.mark(r, true, r.live)
		if r.session != nil {
			r.session.changed.Raise()
		}
	}
	r.hasHolder = held
	// A pod that has just ended may have a replacement on its way.
	held = held || r.held && !r.live
	moved := r.held != held
	r.held = held
	if r.session == nil && (r.place == nil || moved) {
		s.requeue(r)
		s.dispatch()
	}
}

// Remove sends the kubelet an empty list for a resource, ends its stream and removes its socket.
// It never blocks. If Set follows before the list has gone out, the stream just goes on.
func (s *Server) Remove(name string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	r := s.resources[name]
	if r == nil {
		return
	}
	r.devices = nil
	delete(s.failures, name)
	s.mark(r, false, r.live)
	if r.session == nil {
		s.requeue(r)
	} else {
		r.session.changed.Raise()
	}
}

// mark keeps the counts for Status. The caller holds s.mu.
func (s *Server) mark(r *resource, wanted, live bool) {
	before := r.isPending()
	r.wanted, r.live = wanted, live
	switch after := r.isPending(); {
	case after && !before:
		s.pending++
	case before && !after:
		s.pending--
	default:
		return
	}
	s.statusChanged.Raise()
}

func (r *resource) isPending() bool { return r.wanted && !r.live }

// requeue detaches r from its session, and queues it if it is still wanted. The caller holds s.mu.
func (s *Server) requeue(r *resource) {
	r.session = nil
	s.mark(r, r.wanted, false)
	s.queue.remove(r)
	if r.wanted {
		s.queue.push(r)
	} else {
		delete(s.resources, r.name)
	}
}

// dispatch starts as many registrations as may run. The caller holds s.mu.
func (s *Server) dispatch() {
	for s.kubelet != nil && s.kubelet.ctx.Err() == nil && s.registering < maxRegistering && !s.isStopping() {
		r := s.queue.pop()
		if r == nil {
			return
		}
		r.session = s.startSession(r)
	}
}
