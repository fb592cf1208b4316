package plugin

import (
	"context"
	"slices"
	"time"

	"github.com/petiole/petiole/internal/agent/health"
	"github.com/petiole/petiole/internal/backend"
	"github.com/petiole/petiole/internal/backend/cdi"
	"github.com/petiole/petiole/internal/backend/plugin/offer"
	"github.com/petiole/petiole/internal/base/dirwatch"
	"github.com/petiole/petiole/internal/base/loop"
	"github.com/petiole/petiole/internal/base/work"
)

// A busy directory, such as /dev under a flapping device, has the specs checked this often at most.
const specBurst, specInterval = 20, 100 * time.Millisecond

// specWriter keeps the CDI specs true, in the main loop. A nil one stands for a node where none can be written.
type specWriter struct {
	offers *offer.Offers
	dir    *cdi.Dir
	// A spec holds numbers and the content of directories, which can change with no news from a handler.
	watcher *dirwatch.Watcher
	watched []string
	// queue sets all specs again, after such a change or a failure.
	queue *work.Queue[struct{}]
	// pruning is set once the specs that an earlier process left may be removed.
	pruning bool
}

func newSpecWriter(host backend.Host, state loop.Owned[*loopState], offers *offer.Offers) *specWriter {
	options := host.Health.QueueOptions("CDI specs", health.Specs, work.Options{Burst: specBurst, Interval: specInterval})
	setAll := func(ctx context.Context, _ struct{}) (wrote bool, err error) { // As a write, it is paced.
		return true, state.Try(ctx, func(s *loopState) error { return s.specs.writeAll() })
	}
	return &specWriter{offers: offers, dir: host.CDI, queue: work.NewQueue(options, setAll)}
}

// watchSpecSources returns the task that follows the directories from which specs are made.
func watchSpecSources(host backend.Host, state loop.Owned[*loopState], changed *work.Queue[struct{}], noInotify bool) func(context.Context) {
	return func(ctx context.Context) {
		watcher := dirwatch.New(dirwatch.Options{
			Busy: true, Log: host.Log, NoInotify: noInotify, Changed: func(string, string) { changed.Add(struct{}{}) },
		})
		state.Tell(ctx, func(s *loopState) {
			s.specs.watcher, s.specs.watched = watcher, nil
			s.specs.followSources()
		})
		if err := watcher.Run(ctx); err != nil {
			host.Health.Set(health.Specs, err)
		}
	}
}

// set writes the named specs, and has them written again if that fails.
func (w *specWriter) set(names []string) {
	if w != nil && len(names) > 0 && w.write(names) != nil {
		w.queue.Add(struct{}{})
	}
}

func (w *specWriter) write(names []string) (err error) {
	for _, name := range names {
		if failure := w.dir.Set(w.offers.Spec(name)); failure != nil {
			err = failure
		}
	}
	w.followSources()
	return err
}

func (w *specWriter) followSources() {
	if sources := w.dir.Sources(); w.watcher != nil && !slices.Equal(sources, w.watched) {
		w.watched = sources
		w.watcher.Set(sources...)
		w.queue.Add(struct{}{}) // One may have changed before it was watched.
	}
}

func (w *specWriter) writeAll() error {
	names := w.offers.SpecNames()
	if w.pruning {
		names = slices.Compact(slices.Sorted(slices.Values(slices.Concat(names, w.dir.Names()))))
	}
	return w.write(names)
}

// noteApplied learns which specs containers have started with.
func (w *specWriter) noteApplied(names []string) {
	if w == nil {
		return
	}
	for _, name := range names {
		if version := w.dir.Applied(name); version != "" {
			w.offers.Applied(name, version)
		}
	}
}

// noteStarts learns from the running containers whether the runtime applies CDI.
func (w *specWriter) noteStarts(pods map[string]offer.Pod) {
	if w == nil {
		return
	}
	w.noteApplied(w.offers.SpecNames())
	if w.dir.ShowsApplied() {
		w.offers.NoteIgnoredSpecs(pods)
	}
}
