package agent

import (
	"context"
	"maps"
	"slices"

	"github.com/petiole/petiole/internal/base/async"
	"github.com/petiole/petiole/internal/discovery/external"
	"github.com/petiole/petiole/pkg/configmap"
	"github.com/petiole/petiole/pkg/discovery"
)

// externals adds the handlers that run as programs of their own to the built-in ones.
type externals struct {
	agent    *Agent
	registry *external.Registry
	news     async.Signal
}

// builtIn returns the handlers that no external one is to replace.
func builtIn(options Options) discovery.Handlers {
	handlers := maps.Clone(options.Handlers)
	maps.DeleteFunc(handlers, func(name string, _ discovery.Handler) bool { return slices.Contains(options.ReplaceHandlers, name) })
	return handlers
}

// loadExternals runs before the main loop, once this agent has the node to itself.
func loadExternals(a *Agent) (*externals, error) {
	e := &externals{agent: a, news: async.NewSignal()}
	var err error
	e.registry, err = external.New(external.Options{
		Dir: a.options.HandlersDir, StateDir: a.options.StateDir, Log: a.log,
		BuiltIn: slices.Collect(maps.Keys(a.options.Handlers)), Replace: a.options.ReplaceHandlers,
		OnChange: func(string) { e.news.Raise() },
		OnFault:  func(err error) { a.health.set(checkHandlers, err) },
	})
	if err != nil {
		return nil, err
	}
	e.adopt()
	return e, nil
}

func (e *externals) follow(ctx context.Context) {
	for e.news.Wait(ctx) {
		e.agent.tell(ctx, e.adopt)
	}
}

// adopt takes in new names, and judges again the Configurations that were waiting for them.
func (e *externals) adopt() {
	a := e.agent
	for _, name := range e.registry.Names() {
		if a.handlers[name] != nil {
			continue
		}
		a.handlers[name] = e.registry.Handler(name)
		for _, entry := range a.configs.All() {
			if entry.Spec.DiscoveryHandler.Name == name {
				a.take(configmap.Change{Kind: configmap.Changed, Entry: entry})
			}
		}
	}
}
