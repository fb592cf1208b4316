package discovery

import (
	"context"
	"errors"
	"reflect"
	"sync"
	"time"

	"github.com/petiole/petiole/internal/base/async"
	"github.com/petiole/petiole/pkg/api"
)

const (
	firstRetry = 100 * time.Millisecond
	lastRetry  = 10 * time.Second
	// A handler that fails soon after each report must still back off.
	steadyAfter = 30 * time.Second
)

// Report is a Result for one Configuration.
type Report struct {
	Key     api.Key
	Handler string
	Result
	// Took is the time from the start of Discover to its first Result, and zero for later ones.
	Took time.Duration
}

// Supervisor runs one discovery for each Configuration, and restarts those that fail or panic.
// Handlers never wait for its reader: of the reports not yet taken, it keeps the latest.
type Supervisor struct {
	handlers Handlers
	ready    async.Signal
	running  sync.WaitGroup

	mu      sync.Mutex
	runs    map[api.Key]*run
	pending map[api.Key][]Report
}

type run struct {
	key     api.Key
	handler string
	known   bool
	request Request
	stop    context.CancelFunc
}

// NewSupervisor returns a Supervisor that runs nothing yet. Only Start reads handlers, so its
// caller may add to them.
func NewSupervisor(handlers Handlers) (*Supervisor, error) {
	if handlers == nil {
		return nil, errors.New("a discovery supervisor needs handlers")
	}
	return &Supervisor{
		handlers: handlers,
		ready:    async.NewSignal(),
		runs:     map[api.Key]*run{},
		pending:  map[api.Key][]Report{},
	}, nil
}

// Start runs discovery for key until ctx ends. If it runs already with an equal request it is left
// alone; otherwise it is replaced, and no report of the old one is taken afterwards.
func (s *Supervisor) Start(ctx context.Context, key api.Key, handler string, request Request) {
	s.mu.Lock()
	defer s.mu.Unlock()
	found := s.handlers[handler]
	if old := s.runs[key]; old != nil && old.handler == handler && old.known == (found != nil) && reflect.DeepEqual(old.request, request) {
		return
	}
	s.stop(key)
	ctx, cancel := context.WithCancel(ctx)
	next := &run{key: key, handler: handler, known: found != nil, request: request, stop: cancel}
	s.runs[key] = next
	if found == nil {
		s.enqueue(next, Report{Result: Result{Err: s.handlers.missing(handler)}})
		return
	}
	s.running.Go(func() { s.supervise(ctx, found, next) })
}

// Stop ends discovery for key, without waiting for the handler.
func (s *Supervisor) Stop(key api.Key) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.stop(key)
}

func (s *Supervisor) stop(key api.Key) {
	if old := s.runs[key]; old != nil {
		old.stop()
		delete(s.runs, key)
		delete(s.pending, key)
	}
}

// Close ends all discovery, and waits for the handlers.
func (s *Supervisor) Close() {
	s.mu.Lock()
	for key := range s.runs {
		s.stop(key)
	}
	s.mu.Unlock()
	s.running.Wait()
}

// Ready delivers when Take may have something.
func (s *Supervisor) Ready() <-chan struct{} { return s.ready }

// Take returns the waiting reports: for each Configuration its latest list, then any later failure.
func (s *Supervisor) Take() []Report {
	s.mu.Lock()
	defer s.mu.Unlock()
	var reports []Report
	for _, waiting := range s.pending {
		reports = append(reports, waiting...)
	}
	s.pending = map[api.Key][]Report{}
	return reports
}

func (s *Supervisor) supervise(ctx context.Context, handler Handler, r *run) {
	retry := async.Backoff{Min: firstRetry, Max: lastRetry}
	for {
		began := time.Now()
		err := async.Guard(func() error { return s.discover(ctx, handler, r, began) })
		if ctx.Err() != nil {
			return
		}
		if err == nil {
			err = errors.New("the handler stopped without a reason")
		}
		s.post(r, Report{Result: Result{Err: err}})
		if time.Since(began) > steadyAfter {
			retry.Reset()
		}
		if !async.Sleep(ctx, retry.Next(), nil) {
			return
		}
	}
}

func (s *Supervisor) discover(ctx context.Context, handler Handler, r *run, began time.Time) error {
	ctx, cancel := context.WithCancel(ctx) // A panic must not leave the handler's goroutines behind.
	defer cancel()
	first := true
	return handler.Discover(ctx, r.request, func(result Result) {
		report := Report{Result: result}
		if first {
			first, report.Took = false, max(time.Since(began), 1)
		}
		s.post(r, report)
	})
}

func (s *Supervisor) post(r *run, report Report) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.runs[r.key] == r {
		s.enqueue(r, report)
	}
}

func (s *Supervisor) enqueue(r *run, report Report) {
	report.Key, report.Handler = r.key, r.handler
	var kept []Report
	if waiting := s.pending[r.key]; len(waiting) > 0 && waiting[0].Err == nil {
		if report.Err != nil {
			kept = waiting[:1]
		} else {
			report.Took = max(report.Took, waiting[0].Took)
		}
	}
	s.pending[r.key] = append(kept, report)
	s.ready.Raise()
}
