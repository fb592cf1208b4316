// Package fanout lets all of a handler's Discover calls share one piece of background work.
package fanout

import (
	"context"
	"errors"
	"reflect"
	"sync"

	"github.com/petiole/petiole/internal/base/async"
	"github.com/petiole/petiole/pkg/discovery"
)

// Hub runs its work from the first Join until the last has returned. Q is what a member asks for.
type Hub[Q any] struct {
	work func(context.Context, *Session[Q]) error

	mu      sync.Mutex
	current *Session[Q]
}

// New returns a Hub for work, which must return when its context ends.
func New[Q any](work func(context.Context, *Session[Q]) error) *Hub[Q] { return &Hub[Q]{work: work} }

// Join reports what the work sends for query. It returns nil when ctx ends. If the work fails or
// panics it returns that error, and the next Join starts afresh.
func (h *Hub[Q]) Join(ctx context.Context, query Q, report func(discovery.Result)) error {
	member := &Member[Q]{Query: query, results: make(chan *discovery.Result, 1), failed: make(chan error, 1)}
	session := h.enter(ctx, member)
	defer h.leave(session, member)
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-session.ctx.Done():
			return context.Cause(session.ctx)
		case err := <-member.failed:
			return err
		case result := <-member.results:
			report(*result)
		}
	}
}

func (h *Hub[Q]) enter(ctx context.Context, member *Member[Q]) *Session[Q] {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.current == nil || h.current.ctx.Err() != nil {
		session := &Session[Q]{hub: h, changed: async.NewSignal(), changes: map[*Member[Q]]bool{}}
		session.ctx, session.cancel = context.WithCancelCause(context.WithoutCancel(ctx))
		session.Go(func(ctx context.Context) error {
			if err := h.work(ctx, session); err != nil {
				return err
			}
			return errors.New("discovery stopped")
		})
		h.current = session
	}
	h.current.members++
	h.current.changes[member] = true
	h.current.changed.Raise()
	return h.current
}

func (h *Hub[Q]) leave(session *Session[Q], member *Member[Q]) {
	h.mu.Lock()
	if session.changes[member] {
		delete(session.changes, member)
	} else {
		session.changes[member] = false
	}
	session.changed.Raise()
	session.members--
	last := session.members == 0
	if last {
		session.cancel(nil)
		if h.current == session {
			h.current = nil
		}
	}
	h.mu.Unlock()
	if last {
		session.running.Wait()
	}
}

// Session is one run of a Hub's work.
type Session[Q any] struct {
	hub     *Hub[Q]
	ctx     context.Context
	cancel  context.CancelCauseFunc
	running sync.WaitGroup
	changed async.Signal

	// Guarded by hub.mu.
	members int
	changes map[*Member[Q]]bool // True for one that joined, false for one that left.
}

// Go runs more work. Its error or panic ends the session.
func (s *Session[Q]) Go(work func(context.Context) error) {
	s.running.Go(func() {
		if err := async.Guard(func() error { return work(s.ctx) }); err != nil {
			s.cancel(err)
		}
	})
}

// Changed delivers when Changes has news.
func (s *Session[Q]) Changed() <-chan struct{} { return s.changed }

// Changes returns who has joined and left since the last call.
func (s *Session[Q]) Changes() (joined, left []*Member[Q]) {
	s.hub.mu.Lock()
	defer s.hub.mu.Unlock()
	for member, present := range s.changes {
		if present {
			joined = append(joined, member)
		} else {
			left = append(left, member)
		}
	}
	clear(s.changes)
	return joined, left
}

// Member is one Discover call. Its methods are for one goroutine, and never wait for the receiver.
type Member[Q any] struct {
	Query Q

	results chan *discovery.Result
	failed  chan error
	last    *discovery.Result
}

// Send replaces any result that is still unread. It drops one that equals the last.
func (m *Member[Q]) Send(result discovery.Result) {
	if m.last != nil && reflect.DeepEqual(*m.last, result) {
		return
	}
	m.last = &result
	select {
	case <-m.results:
	default:
	}
	m.results <- m.last
}

// Guard runs work that concerns only this member, so that a panic ends only its Join.
func (m *Member[Q]) Guard(work func()) {
	if err := async.GuardFunc(work); err != nil {
		select {
		case m.failed <- err:
		default:
		}
	}
}
