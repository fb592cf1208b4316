package backend

import (
	"cmp"
	"context"
	"log/slog"
	"slices"
	"sync/atomic"
	"time"

	"github.com/petiole/petiole/internal/agent/health"
	"github.com/petiole/petiole/internal/backend/cdi"
	"github.com/petiole/petiole/internal/backend/follow"
	"github.com/petiole/petiole/internal/base/dirwatch"
	"github.com/petiole/petiole/internal/base/loop"
	"github.com/petiole/petiole/internal/base/set"
	"github.com/petiole/petiole/internal/base/work"
	"github.com/petiole/petiole/internal/inventory"
)

// A busy directory, such as /dev under a flapping device, has the specs checked this often at most.
const specBurst, specInterval = 20, 100 * time.Millisecond

// chore is what the queue of Specs has to do.
type chore int

const (
	// writeAll sets all specs and orders again, after a change on the host or a failure, and judges.
	writeAll chore = iota
	// judgeOnly follows a change of a pod or of a result, on which no spec or order depends.
	judgeOnly
)

// SpecSource is a back end's knowledge of what its containers have.
type SpecSource interface {
	SpecNames() []string
	// Spec returns an Unused one for a name that it does not have, and Delivery nil.
	Spec(name string) cdi.Spec
	Delivery(name string) *inventory.Delivery
	// Applied says that the runtime has started a container with this version of a spec.
	Applied(name, version string)
}

// SpecsOptions configure Specs.
type SpecsOptions struct {
	// Dir is nil on a node where no CDI spec can be written.
	Dir       *cdi.Dir
	Orders    *follow.Orders
	Pods      *Pods
	Loop      *loop.Loop
	Health    *health.Monitor
	Log       *slog.Logger
	NoInotify bool
}

// Specs keeps true, in the main loop, what says which devices each container has: a CDI spec for its next
// start, and an order for petiole-replug while it runs.
type Specs struct {
	dir     *cdi.Dir
	orders  *follow.Orders
	pods    *Pods
	sources []SpecSource
	// Both hold numbers and the content of directories, which can change with no news from a handler.
	watcher *dirwatch.Watcher
	watched []string
	queue   *work.Queue[chore]
	// pruning is set once those that an earlier process left may be removed.
	pruning bool
	// judging is set while a change of a pod could change a verdict.
	judging atomic.Bool
}

// NewSpecs returns Specs that belong to the loop, and their background tasks.
func NewSpecs(options SpecsOptions) (*Specs, health.Tasks) {
	specs := &Specs{dir: options.Dir, orders: options.Orders, pods: options.Pods}
	owned := loop.Own(options.Loop, specs)
	pace := options.Health.QueueOptions("CDI specs", health.Specs, work.Options{Burst: specBurst, Interval: specInterval})
	queue := work.NewQueue(pace, func(ctx context.Context, next chore) (wrote bool, err error) {
		return true, owned.Try(ctx, func(s *Specs) error { return s.do(next) }) // As a write, it is paced.
	})
	specs.queue = queue
	options.Pods.OnChange(func() {
		if specs.judging.Load() {
			queue.Add(judgeOnly)
		}
	})
	results := options.Orders.ResultsDir()
	changed := func(dir, _ string) {
		if dir == results {
			queue.Add(judgeOnly)
		} else {
			queue.Add(writeAll)
		}
	}
	watch := func(ctx context.Context) {
		watcher := dirwatch.New(dirwatch.Options{Busy: true, Log: options.Log, NoInotify: options.NoInotify, Changed: changed})
		owned.Tell(ctx, func(s *Specs) {
			s.watcher, s.watched = watcher, nil
			s.followUp()
		})
		if err := watcher.Run(ctx); err != nil {
			options.Health.Set(health.Specs, err)
		}
	}
	return specs, health.Tasks{"CDI specs": queue.Run, "CDI sources": watch}
}

// Add has a back end's specs kept true.
func (s *Specs) Add(source SpecSource) { s.sources = append(s.sources, source) }

// Order sets the named orders, and so may change the inventory's verdicts. If that fails, it is tried again in the background.
func (s *Specs) Order(source SpecSource, names []string) {
	if len(names) == 0 {
		return
	}
	if s.setOrders(source, names) != nil {
		s.queue.Add(writeAll)
	}
	s.judge()
}

// Write sets the named CDI specs. It follows Order, once the links are set.
func (s *Specs) Write(source SpecSource, names []string) {
	if len(names) == 0 {
		return
	}
	if s.setSpecs(source, names) != nil {
		s.queue.Add(writeAll)
	}
	s.followUp()
}

func (s *Specs) setOrders(source SpecSource, names []string) (err error) {
	for _, name := range names {
		err = cmp.Or(s.orders.Set(name, source.Delivery(name)), err)
	}
	return err
}

func (s *Specs) setSpecs(source SpecSource, names []string) (err error) {
	if s.dir == nil {
		return nil
	}
	for _, name := range names {
		err = cmp.Or(s.dir.Set(source.Spec(name)), err)
	}
	return err
}

func (s *Specs) judge() {
	s.judging.Store(s.orders.Judging())
	if s.judging.Load() {
		s.orders.Judge(s.pods.Snapshot())
	}
}

// followUp has whatever could outdate a spec, an order or a verdict lead to a chore.
func (s *Specs) followUp() {
	dirs := s.orders.Sources()
	if s.dir != nil {
		dirs = append(dirs, s.dir.Sources()...)
	}
	slices.Sort(dirs)
	dirs = slices.Compact(dirs)
	if s.watcher != nil && !slices.Equal(dirs, s.watched) {
		s.watched = dirs
		s.watcher.Set(dirs...)
		s.queue.Add(writeAll) // One may have changed before it was watched.
	}
	if at, due := s.orders.TakeDue(); due {
		s.queue.AddAfter(writeAll, time.Until(at))
	}
}

// Prune removes, from now on, the specs and orders that no back end has.
func (s *Specs) Prune() {
	s.pruning = true
	s.queue.Add(writeAll)
}

func (s *Specs) do(next chore) (err error) {
	if next == writeAll {
		err = s.setAll()
	}
	s.judge()
	s.followUp()
	return err
}

func (s *Specs) setAll() (err error) {
	var known set.Of[string]
	for _, source := range s.sources {
		names := source.SpecNames()
		known.Add(names...)
		err = cmp.Or(s.setOrders(source, names), s.setSpecs(source, names), err)
	}
	if s.pruning {
		err = cmp.Or(s.removeAllBut(known), err)
	}
	return err
}

func (s *Specs) removeAllBut(known set.Of[string]) (err error) {
	for _, name := range slices.DeleteFunc(s.orders.Names(), known.Has) {
		err = cmp.Or(s.orders.Set(name, nil), err)
	}
	if s.dir == nil {
		return err
	}
	for _, name := range slices.DeleteFunc(s.dir.Names(), known.Has) {
		err = cmp.Or(s.dir.Set(cdi.Spec{Name: name, State: cdi.Unused}), err)
	}
	return err
}

// NoteApplied tells source with which of the named specs containers have started. It returns false where that cannot be seen.
func (s *Specs) NoteApplied(source SpecSource, names []string) (seen bool) {
	if s.dir == nil || len(names) == 0 {
		return false
	}
	for _, name := range names {
		if version := s.dir.Applied(name); version != "" {
			source.Applied(name, version)
		}
	}
	return s.dir.ShowsApplied()
}
