// Package dra is the back end for Dynamic Resource Allocation. Its decisions are in package ledger.
// It opens no socket and no watch until some Configuration uses it.
package dra

import (
	"cmp"
	"context"
	"sync"
	"time"

	"github.com/petiole/petiole/internal/agent/health"
	"github.com/petiole/petiole/internal/agent/state"
	"github.com/petiole/petiole/internal/backend"
	"github.com/petiole/petiole/internal/backend/dra/ledger"
	"github.com/petiole/petiole/internal/base/async"
	"github.com/petiole/petiole/internal/base/loop"
	"github.com/petiole/petiole/internal/inventory"
)

// Options configure the back end.
type Options struct {
	// RegistryDir is where the kubelet looks for drivers' sockets.
	RegistryDir string
	NoInotify   bool
	// RegistrationPatience and UnprepareWait have the values of the constants of those names when zero.
	RegistrationPatience, UnprepareWait time.Duration
}

// loopState is the backend.State.
type loopState struct {
	ledger *ledger.Ledger
	specs  *backend.Specs
	// collected is nil once it has been applied.
	collected *ledger.Changes

	needed       func()
	saveSoon     func()
	holdsChanged func()
	// pools is nil in an early agent.
	pools *publisher
}

type server struct {
	health *health.Monitor
	tasks  health.Tasks
	// needed is closed once a Configuration or a ResourceClaim needs the driver.
	needed chan struct{}
	pools  *publisher
}

// New makes the back end of an empty inventory.
func New(host backend.Host, inv *inventory.Inventory, options Options) (backend.State, backend.Server) {
	s := &server{health: host.Health, needed: make(chan struct{})}
	state := &loopState{ledger: ledger.New(inv), specs: host.Specs, saveSoon: host.SaveSoon, needed: sync.OnceFunc(func() { close(s.needed) })}
	host.Specs.Add(state.ledger)
	owned := loop.Own(host.Loop, state)

	standing := &driverStanding{state: owned}
	preparing := &preparer{host: host, state: owned}
	reporter := &healthReporter{state: owned}
	reviewing := &reviewer{
		state: owned, pods: host.Pods, preparer: preparing, health: host.Health, woken: async.NewSignal(),
		wait: cmp.Or(options.UnprepareWait, unprepareWait),
	}
	state.holdsChanged = func() {
		reporter.changed()
		reviewing.woken.Raise()
	}
	socket := &driverSocket{options: options, log: host.Log, standing: standing, preparer: preparing, reporter: reporter}
	s.tasks = health.Tasks{"DRA driver": socket.run}
	if host.Client != nil {
		s.pools = newPublisher(host, owned, standing)
		state.pools = s.pools
		host.Pods.OnChange(reviewing.woken.Raise)
		s.tasks["slice watch"], s.tasks["slices"], s.tasks["resource claims"] = s.pools.watch, s.pools.queue.Run, reviewing.run
		s.tasks["slice faults"] = s.pools.reportFaults
	}
	return state, s
}

func (*server) Start(context.Context, *sync.WaitGroup) {}

// Serve leaves the slices in place when it ends. The kubelet keeps them for 30 s, so a new agent is not missed.
func (s *server) Serve(ctx context.Context) error {
	select {
	case <-ctx.Done():
		return nil
	case <-s.needed:
	}
	var running sync.WaitGroup
	s.health.Spawn(ctx, &running, s.tasks)
	running.Wait()
	return nil
}

func (s *server) Resync() { s.pools.queue.Unpark() }

// HoldersKnown is closed from the start: this back end's holders are all in the Instances.
func (*server) HoldersKnown() <-chan struct{} {
	known := make(chan struct{})
	close(known)
	return known
}

func (s *loopState) Restoring(file *state.File) { s.ledger.Restoring(file.Inventory) }

func (*loopState) Restored(*state.File) {}

func (s *loopState) Save(file *state.File) { s.ledger.Save(&file.Inventory) }

func (s *loopState) Collect() {
	if s.collected != nil { // A panic kept them from being applied.
		s.ledger.Repeat(*s.collected)
	}
	// What a spec's marker shows is lost when the spec changes.
	s.specs.NoteApplied(s.ledger, s.ledger.ChangedSpecs())
	s.collected = new(s.ledger.Changes())
	s.specs.Order(s.ledger, s.collected.Specs)
}

func (s *loopState) Apply() {
	s.specs.Write(s.ledger, s.collected.Specs)
	if s.ledger.Needed() {
		s.needed()
	}
	if s.pools != nil {
		for _, name := range s.collected.Pools {
			s.pools.queue.Add(name)
		}
	}
	if s.collected.Holds {
		s.holdsChanged()
	}
	if s.collected.Save {
		s.saveSoon()
	}
	s.collected = nil
}
