// Package fanout lets all of a handler's Discover calls share one piece of background work.
package fanout

import (
	"context"
	"errors"
	"reflect"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/petiole/petiole/internal/base/async"
	"github.com/petiole/petiole/internal/discovery/details"
	"github.com/petiole/petiole/pkg/discovery"
)

// The work makes paceBurst passes without delay, and then one for each PaceInterval.
const (
	paceBurst    = 256
	PaceInterval = 20 * time.Millisecond
)

// Hub is a [discovery.Handler] whose work runs from the first Discover call until the last has returned.
type Hub[Q any] struct {
	details.Parser[Q]
	work func(context.Context, *Session[Q]) error

	mu      sync.Mutex
	current *Session[Q]
}

// New returns a Hub for work, which must return when its context ends.
func New[Q any](parse details.Parser[Q], work func(context.Context, *Session[Q]) error) *Hub[Q] {
	return &Hub[Q]{Parser: parse, work: work}
}

// Discover reports what the work sends for the request. It returns nil when ctx ends. If the work fails or
// panics it returns that error, and the next call starts the work again.
func (h *Hub[Q]) Discover(ctx context.Context, request discovery.Request, report func(discovery.Result)) error {
	query, err := h.Parse(request)
	if err != nil {
		return err
	}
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
		session := &Session[Q]{hub: h, changed: async.NewSignal(), members: map[*Member[Q]]bool{}}
		session.pace = rate.NewLimiter(rate.Every(PaceInterval), paceBurst)
		session.ctx, session.cancel = context.WithCancelCause(context.WithoutCancel(ctx))
		session.Go(func(ctx context.Context) error {
			if err := h.work(ctx, session); err != nil {
				return err
			}
			return errors.New("discovery stopped")
		})
		h.current = session
	}
	h.current.members[member] = true
	h.current.changed.Raise()
	return h.current
}

func (h *Hub[Q]) leave(session *Session[Q], member *Member[Q]) {
	h.mu.Lock()
	delete(session.members, member)
	session.changed.Raise()
	last := len(session.members) == 0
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
	pace    *rate.Limiter
	members map[*Member[Q]]bool // Guarded by hub.mu.
}

// Go runs more work. Its error or panic ends the session.
func (s *Session[Q]) Go(work func(context.Context) error) {
	s.running.Go(func() {
		if err := async.Guard(func() error { return work(s.ctx) }); err != nil {
			s.cancel(err)
		}
	})
}

// Pace waits until the next pass may run, which bounds the work that a flapping device can cause.
// It returns false if the session has ended.
func (s *Session[Q]) Pace() bool { return s.pace.Wait(s.ctx) == nil }

// Changed delivers when a member has joined or left.
func (s *Session[Q]) Changed() <-chan struct{} { return s.changed }

// Track updates the work's own state for each member: it calls start for those that have joined, and deletes
// those that have left. It returns the states of both.
func Track[Q, S any](session *Session[Q], states map[*Member[Q]]S, start func(*Member[Q]) S) (joined, left []S) {
	session.hub.mu.Lock()
	defer session.hub.mu.Unlock()
	for member, state := range states {
		if !session.members[member] {
			left = append(left, state)
			delete(states, member)
		}
	}
	for member := range session.members {
		if _, known := states[member]; !known {
			states[member] = start(member)
			joined = append(joined, states[member])
		}
	}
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

// Guard runs work that concerns only this member, so that a panic ends only its Discover call.
func (m *Member[Q]) Guard(work func()) {
	if err := async.GuardFunc(work); err != nil {
		select {
		case m.failed <- err:
		default:
		}
	}
}
