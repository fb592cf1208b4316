package agent

import (
	"context"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/petiole/petiole/internal/agent/health"
	"github.com/petiole/petiole/internal/agent/state"
	"github.com/petiole/petiole/internal/base/async"
	"github.com/petiole/petiole/internal/base/loop"
	"github.com/petiole/petiole/internal/base/work"
)

const (
	// saveDelay gathers a burst of changes into one write.
	saveDelay = 50 * time.Millisecond
	// A flapping device must not wear out a memory card. Grants are saved at once regardless.
	saveBurst, saveInterval = 20, 5 * time.Second
	// slowDisk is how long an Allocate waits for the disk. Refusing would end the pod for good.
	slowDisk = 2 * time.Second
	// answerMargin ends that wait ahead of the Allocate's deadline, of which a shared claim may have used most.
	answerMargin = 300 * time.Millisecond
)

// saver writes the state file, off the main loop.
type saver struct {
	core        loop.Owned[*core]
	health      *health.Monitor
	store       *state.Store
	soon, now   async.Signal
	mu          sync.Mutex
	nextAttempt chan struct{} // Closed when a save that begins from here on is done, well or not.
}

func newSaver(dir string, owned loop.Owned[*core], monitor *health.Monitor) (*saver, error) {
	store, err := state.NewStore(dir)
	return &saver{
		core: owned, health: monitor, store: store,
		soon: async.NewSignal(), now: async.NewSignal(), nextAttempt: make(chan struct{}),
	}, err
}

func (s *saver) saveSoon() { s.soon.Raise() }

// saveNow returns once all changes so far are saved, or cannot be.
func (s *saver) saveNow(ctx context.Context) {
	s.mu.Lock()
	done := s.nextAttempt
	s.mu.Unlock()
	s.soon.Raise()
	s.now.Raise()
	wait := slowDisk
	if deadline, found := ctx.Deadline(); found {
		wait = min(wait, time.Until(deadline)-answerMargin)
	}
	async.Sleep(ctx, wait, done)
}

func (s *saver) run(ctx context.Context) {
	retry := async.Backoff{Min: work.FirstRetry, Max: work.LastRetry}
	pace := rate.NewLimiter(rate.Every(saveInterval), saveBurst)
	var penalty time.Duration
	for s.soon.Wait(ctx) && async.Sleep(ctx, max(saveDelay, penalty, work.UntilAllowed(pace)), s.now) {
		pace.Allow() // A save that could not wait takes a token only if there is one.
		err := s.attempt(ctx)
		if ctx.Err() != nil {
			return
		}
		s.health.Set(health.State, err)
		if err != nil {
			penalty = retry.Next()
			s.soon.Raise()
		} else {
			penalty = 0
			retry.Reset()
		}
	}
}

func (s *saver) attempt(ctx context.Context) error {
	s.mu.Lock()
	waiting := s.nextAttempt
	s.nextAttempt = make(chan struct{})
	s.mu.Unlock()
	release := sync.OnceFunc(func() { close(waiting) })
	defer release()
	file, err := loop.Ask(ctx, s.core, (*core).snapshot)
	if err != nil {
		return err
	}
	return s.store.Save(file, release)
}

// saveLast is for when the main loop and run have ended.
func (s *saver) saveLast() error {
	var file state.File
	s.core.WhileStopped(func(c *core) { file = c.snapshot() })
	return s.store.Save(file, func() {})
}

func (c *core) snapshot() state.File {
	file := state.File{Outage: c.outage, Informed: c.startup.informed, Inventory: c.inventory.Saved()}
	for _, b := range c.backends {
		b.Save(&file)
	}
	return file
}
