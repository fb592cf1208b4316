package deviceplugin

import (
	"context"
	"errors"
	"log/slog"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"

	"github.com/petiole/petiole/internal/base/async"
)

// timing holds the Server's waits.
type timing struct {
	call      time.Duration // for an Allocator's answer
	handshake time.Duration // for the kubelet's first reply on a connection
	register  time.Duration // for Register, in which the kubelet tries to dial us for 10 s
	open      time.Duration // for ListAndWatch, after Register
	hangUp    time.Duration // for the kubelet to notice that a stream has ended
	settle    time.Duration // after it has hung up, for it to mark the resource as gone
	maxRetry  time.Duration // between registrations; a stream that lasts as long resets the backoff
	poll      time.Duration // between looks at a directory that is not watched, or has no kubelet
	backstop  time.Duration // between looks at a watched one, since an unmount sends no event
	quiet     time.Duration // at exit, for the next call of an admission that is under way
	exit      time.Duration // at exit, for a kubelet that is slow to answer or hang up
}

func defaultTiming() timing {
	return timing{
		call: 4 * time.Second, handshake: 2 * time.Second, register: 12 * time.Second, open: 2 * time.Second,
		hangUp: 5 * time.Second, settle: 3 * time.Millisecond, maxRetry: 10 * time.Second,
		poll: 100 * time.Millisecond, backstop: 30 * time.Second,
		quiet: 20 * time.Millisecond, exit: 200 * time.Millisecond,
	}
}

// Server offers resources to the kubelet. It is safe for concurrent use.
type Server struct {
	options Options
	dir     string
	log     *slog.Logger
	timing  timing
	ran     atomic.Bool
	serial  atomic.Uint64 // makes socket names fresh; its random start keeps two processes apart

	// Run sets these before anything can use them.
	grpc     *grpc.Server
	stopping <-chan struct{} // Run's context has ended
	halted   context.Context // ends when Run waits for the kubelet no longer

	pace          *pacer
	calls         callCounter
	registrations sync.WaitGroup
	sessions      sync.WaitGroup
	goroutines    sync.WaitGroup
	statusChanged async.Signal

	mu          sync.Mutex
	resources   map[string]*resource
	sockets     map[string]*session // by file name
	failures    map[string]error    // by resource
	queue       queue
	registering int
	pending     int          // wanted resources without a stream
	kubelet     *kubeletConn // nil without a kubelet; only Run's own goroutine writes it
	kubeletErr  error
}

// NewServer returns a Server that does nothing until Run.
func NewServer(options Options) (*Server, error) {
	if options.Allocator == nil || options.Log == nil {
		return nil, errors.New("a device plugin server needs an Allocator and a Log")
	}
	dir, err := socketDir("device plugin", options.Dir, len(socketName("", 0)))
	if err != nil {
		return nil, err
	}
	s := &Server{
		options: options, dir: dir, log: options.Log, timing: defaultTiming(), statusChanged: async.NewSignal(), pace: newPacer(dir),
		resources: map[string]*resource{}, sockets: map[string]*session{}, failures: map[string]error{},
	}
	s.serial.Store(rand.Uint64()) //nolint:gosec // Socket names are no secret.
	return s, nil
}

// Run serves until ctx ends, and may be called once. It outlasts any fault of the kubelet or its directory.
//
// When ctx ends it lets an admission finish, and ends the streams without sending another list. It returns
// nil once the sockets are gone and the kubelet has hung up, so that a successor may register at once.
func (s *Server) Run(ctx context.Context) error {
	if s.ran.Swap(true) {
		return errors.New("the device plugin server has already run")
	}
	halted, halt := context.WithCancel(context.WithoutCancel(ctx))
	defer halt()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	s.grpc, s.stopping, s.halted = newGRPCServer(s), ctx.Done(), halted

	// Listed before we make any, and probed in the background: the first registration must not wait.
	found := listSockets(s.dir)
	s.spawn("", func() { s.removeStale(found) })
	s.spawn("", func() { s.reportStatus(ctx) })

	err := s.protect("", func() error { s.followKubelet(ctx); return nil })
	stop()
	s.shutDown(halt)
	return err
}

func (s *Server) shutDown(halt context.CancelFunc) {
	s.mu.Lock() // A dispatch that began before the stop has now been counted.
	last := s.kubelet
	s.mu.Unlock()

	// A registration that is cut off leaves the kubelet dialling a socket that is gone.
	s.waitBriefly(&s.registrations)
	s.calls.drain(s.timing.quiet, s.timing.call)
	if last != nil {
		last.close()
	}
	s.waitBriefly(&s.sessions)
	halt()
	s.sessions.Wait()
	s.grpc.Stop()
	s.goroutines.Wait()
	async.Sleep(context.Background(), s.timing.settle, nil)
}

func (s *Server) waitBriefly(group *sync.WaitGroup) {
	done := make(chan struct{})
	s.spawn("", func() { group.Wait(); close(done) })
	async.Sleep(s.halted, s.timing.exit, done)
}

func (s *Server) isStopping() bool {
	select {
	case <-s.stopping:
		return true
	default:
		return false
	}
}

// spawn starts a guarded goroutine that Run waits for.
func (s *Server) spawn(resource string, work func()) {
	s.goroutines.Go(func() { s.safely(resource, work) })
}

func (s *Server) safely(resource string, work func()) {
	_ = s.protect(resource, func() error { work(); return nil })
}

// protect reports a panic in work, and returns it as an error.
func (s *Server) protect(resource string, work func() error) (err error) {
	panicked := async.GuardFunc(func() { err = work() })
	if panicked == nil {
		return err
	}
	s.log.Error("Recovered from a panic", "resource", resource, "error", panicked, "stack", string(async.Panicked(panicked).Stack))
	if s.options.OnPanic != nil {
		if again := async.GuardFunc(func() { s.options.OnPanic(resource, panicked) }); again != nil {
			s.log.Error("Cannot report a panic", "resource", resource, "error", again)
		}
	}
	return panicked
}
