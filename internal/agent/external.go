package agent

import (
	"context"
	"maps"
	"slices"

	"github.com/petiole/petiole/internal/agent/health"
	"github.com/petiole/petiole/internal/base/async"
	"github.com/petiole/petiole/internal/base/loop"
	"github.com/petiole/petiole/internal/discovery/external"
	"github.com/petiole/petiole/pkg/configmap"
	"github.com/petiole/petiole/pkg/discovery"
)

// builtIn returns the handlers that no external one is to replace.
func builtIn(options Options) discovery.Handlers {
	handlers := maps.Clone(options.Handlers)
	maps.DeleteFunc(handlers, func(name string, _ discovery.Handler) bool { return slices.Contains(options.ReplaceHandlers, name) })
	return handlers
}

// loadExternalHandlers adds the handlers that run as programs of their own, and the tasks that follow them.
// It runs before the main loop, once this agent has the node to itself.
func loadExternalHandlers(options Options, owned loop.Owned[*core], monitor *health.Monitor, tasks health.Tasks) error {
	registered := async.NewSignal()
	registry, err := external.New(external.Options{
		Dir: options.HandlersDir, StateDir: options.StateDir, Log: options.Log,
		BuiltIn: slices.Collect(maps.Keys(options.Handlers)), Replace: options.ReplaceHandlers,
		OnChange: func(string) { registered.Raise() },
		OnFault:  func(err error) { monitor.Set(health.Handlers, err) },
	})
	if err != nil {
		return err
	}
	addHandlers := func(c *core) { c.addHandlers(registry) }
	owned.WhileStopped(addHandlers)
	if !options.Early {
		tasks["handler registration"] = registry.Run
		tasks["external handlers"] = func(ctx context.Context) {
			for registered.Wait(ctx) {
				owned.Tell(ctx, addHandlers)
			}
		}
	}
	return nil
}

// addHandlers takes in new names, and judges again the Configurations that were waiting for them.
func (c *core) addHandlers(registry *external.Registry) {
	for _, name := range registry.Names() {
		if c.handlers[name] != nil {
			continue
		}
		c.handlers[name] = registry.Handler(name)
		for _, entry := range c.configs.All() {
			if entry.Spec.DiscoveryHandler.Name == name {
				c.take(configmap.Change{Kind: configmap.Changed, Entry: entry})
			}
		}
	}
}
