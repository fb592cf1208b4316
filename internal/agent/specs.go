package agent

import (
	"context"
	"slices"
	"time"

	"github.com/petiole/petiole/internal/agent/cdi"
	"github.com/petiole/petiole/internal/base/dirwatch"
	"github.com/petiole/petiole/internal/base/work"
	"github.com/petiole/petiole/internal/discovery/host/hostfs"
	"github.com/petiole/petiole/internal/inventory"
)

// A busy directory, such as /dev under a flapping device, has the specs checked this often at most.
const specBurst, specInterval = 20, 100 * time.Millisecond

// specWriter keeps the CDI specs true. Apart from its queue and its watcher, it runs in the main loop.
// A nil one stands for a node where none can be written.
type specWriter struct {
	agent *Agent
	dir   *cdi.Dir
	// A spec holds numbers and the content of directories, which can change with no news from a handler.
	watcher *dirwatch.Watcher
	watched []string
	// queue sets all specs again, after such a change or a failure.
	queue *work.Queue[struct{}]
}

// newSpecWriter returns nil, and the reason, if this node is to do without CDI.
func newSpecWriter(a *Agent) (w *specWriter, whyNot string) {
	if a.options.CDIDir == "" {
		return nil, "CDI is turned off by --cdi-dir"
	}
	root, err := hostfs.NewRoot(a.options.HostRoot)
	if err != nil {
		return nil, err.Error()
	}
	dir, err := cdi.Open(a.options.CDIDir, a.links.Markers(), a.links.Empty(), root)
	if err != nil {
		a.log.Warn("serving without CDI", "error", err)
		return nil, err.Error()
	}
	w = &specWriter{agent: a, dir: dir}
	w.queue = work.NewQueue(a.queueOptions("CDI specs", checkSpecs, work.Options{Burst: specBurst, Interval: specInterval}), w.setAll)
	return w, ""
}

// start returns the task that follows the directories.
func (w *specWriter) start() func(context.Context) {
	w.watcher = dirwatch.New(dirwatch.Options{
		Log: w.agent.log, NoInotify: w.agent.options.NoInotify, Changed: func(string, string) { w.queue.Add(struct{}{}) },
	})
	return func(ctx context.Context) {
		if err := w.watcher.Run(ctx); err != nil {
			w.agent.health.set(checkSpecs, err)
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
		if failure := w.dir.Set(w.agent.inventory.Spec(name)); failure != nil {
			err = failure
		}
	}
	if sources := w.dir.Sources(); !slices.Equal(sources, w.watched) {
		w.watched = sources
		w.watcher.Set(sources...)
		w.queue.Add(struct{}{}) // One may have changed before it was watched.
	}
	return err
}

// setAll counts as a write, so that it is paced. It also removes what an earlier process left.
func (w *specWriter) setAll(ctx context.Context, _ struct{}) (wrote bool, err error) {
	a := w.agent
	return true, askErr(ctx, a, func() error {
		names := a.inventory.SpecNames()
		if a.startup.pruned {
			names = slices.Compact(slices.Sorted(slices.Values(slices.Concat(names, w.dir.Names()))))
		}
		return w.write(names)
	})
}

// noteApplied tells the inventory which specs containers have started with.
func (w *specWriter) noteApplied(names []string) {
	if w == nil {
		return
	}
	for _, name := range names {
		if version := w.dir.Applied(name); version != "" {
			w.agent.inventory.Applied(name, version)
		}
	}
}

// noteStarts learns from the running containers whether the runtime applies CDI.
func (w *specWriter) noteStarts(pods map[string]inventory.Pod) {
	if w == nil {
		return
	}
	w.noteApplied(w.agent.inventory.SpecNames())
	if w.dir.ShowsApplied() {
		w.agent.inventory.NoteIgnoredSpecs(pods)
	}
}
