package backend

import (
	"context"
	"log/slog"
	"slices"
	"time"

	"github.com/petiole/petiole/internal/agent/health"
	"github.com/petiole/petiole/internal/backend/cdi"
	"github.com/petiole/petiole/internal/base/dirwatch"
	"github.com/petiole/petiole/internal/base/loop"
	"github.com/petiole/petiole/internal/base/set"
	"github.com/petiole/petiole/internal/base/work"
)

// A busy directory, such as /dev under a flapping device, has the specs checked this often at most.
const specBurst, specInterval = 20, 100 * time.Millisecond

// SpecSource is a back end's knowledge of its CDI specs.
type SpecSource interface {
	SpecNames() []string
	// Spec returns an Unused one for a name that it does not have.
	Spec(name string) cdi.Spec
	// Applied says that the runtime has started a container with this version of a spec.
	Applied(name, version string)
}

// Specs keeps all back ends' CDI specs true, in the main loop. A nil one stands for a node where none can be written.
type Specs struct {
	dir     *cdi.Dir
	sources []SpecSource
	// A spec holds numbers and the content of directories, which can change with no news from a handler.
	watcher *dirwatch.Watcher
	watched []string
	// queue sets all specs again, after such a change or a failure.
	queue *work.Queue[struct{}]
	// pruning is set once the specs that an earlier process left may be removed.
	pruning bool
}

// NewSpecs returns Specs that belong to mainLoop, and their background tasks.
func NewSpecs(dir *cdi.Dir, mainLoop *loop.Loop, monitor *health.Monitor, log *slog.Logger, noInotify bool) (*Specs, health.Tasks) {
	if dir == nil {
		return nil, health.Tasks{}
	}
	specs := &Specs{dir: dir}
	owned := loop.Own(mainLoop, specs)
	options := monitor.QueueOptions("CDI specs", health.Specs, work.Options{Burst: specBurst, Interval: specInterval})
	queue := work.NewQueue(options, func(ctx context.Context, _ struct{}) (wrote bool, err error) {
		return true, owned.Try(ctx, (*Specs).writeAll) // As a write, it is paced.
	})
	specs.queue = queue
	watch := func(ctx context.Context) {
		watcher := dirwatch.New(dirwatch.Options{Busy: true, Log: log, NoInotify: noInotify, Changed: func(string, string) { queue.Add(struct{}{}) }})
		owned.Tell(ctx, func(s *Specs) {
			s.watcher, s.watched = watcher, nil
			s.followDirectories()
		})
		if err := watcher.Run(ctx); err != nil {
			monitor.Set(health.Specs, err)
		}
	}
	return specs, health.Tasks{"CDI specs": queue.Run, "CDI sources": watch}
}

// Add has a back end's specs kept true.
func (s *Specs) Add(source SpecSource) {
	if s != nil {
		s.sources = append(s.sources, source)
	}
}

// Write sets the named specs. If that fails, it is tried again in the background.
func (s *Specs) Write(source SpecSource, names []string) {
	if s != nil && len(names) > 0 && s.write(source, names) != nil {
		s.queue.Add(struct{}{})
	}
}

func (s *Specs) write(source SpecSource, names []string) (err error) {
	for _, name := range names {
		if failure := s.dir.Set(source.Spec(name)); failure != nil {
			err = failure
		}
	}
	s.followDirectories()
	return err
}

func (s *Specs) followDirectories() {
	if dirs := s.dir.Sources(); s.watcher != nil && !slices.Equal(dirs, s.watched) {
		s.watched = dirs
		s.watcher.Set(dirs...)
		s.queue.Add(struct{}{}) // One may have changed before it was watched.
	}
}

// Prune removes, from now on, the specs that no back end has.
func (s *Specs) Prune() {
	if s != nil {
		s.pruning = true
		s.queue.Add(struct{}{})
	}
}

func (s *Specs) writeAll() (err error) {
	var known set.Of[string]
	for _, source := range s.sources {
		names := source.SpecNames()
		known.Add(names...)
		if failure := s.write(source, names); failure != nil {
			err = failure
		}
	}
	if !s.pruning {
		return err
	}
	for _, name := range slices.DeleteFunc(s.dir.Names(), known.Has) {
		if failure := s.dir.Set(cdi.Spec{Name: name, State: cdi.Unused}); failure != nil {
			err = failure
		}
	}
	return err
}

// NoteApplied tells source with which of the named specs containers have started. It returns false where that cannot be seen.
func (s *Specs) NoteApplied(source SpecSource, names []string) (seen bool) {
	if s == nil || len(names) == 0 {
		return false
	}
	for _, name := range names {
		if version := s.dir.Applied(name); version != "" {
			source.Applied(name, version)
		}
	}
	return s.dir.ShowsApplied()
}
