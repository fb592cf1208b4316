package agent

import (
	"log/slog"

	"github.com/petiole/petiole/internal/agent/health"
	"github.com/petiole/petiole/internal/agent/state"
	"github.com/petiole/petiole/internal/backend"
	"github.com/petiole/petiole/internal/base/work"
	"github.com/petiole/petiole/internal/inventory"
	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/configmap"
	"github.com/petiole/petiole/pkg/discovery"
)

// core is what the main loop owns. Its steps never wait on the network or the disk: the links and the
// CDI specs that they write are in /run.
type core struct {
	inventory *inventory.Inventory
	backends  []backend.State
	specs     *backend.Specs
	configs   configmap.Map
	links     state.LinkDir
	outage    *api.Outage
	startup   startup

	handlers      discovery.Handlers
	localHandlers []string
	supervisor    *discovery.Supervisor
	resolved      map[api.Key]resolution

	log      *slog.Logger
	health   *health.Monitor
	metrics  *metrics
	saveSoon func()
	// retries are the Configurations whose handling panicked; relinks, the links that could not be written.
	retries, relinks *work.Queue[api.Key]
	// cluster is nil in an early agent.
	cluster *cluster
}

func newCore(options Options, inv *inventory.Inventory, monitor *health.Monitor, metrics *metrics) (*core, error) {
	handlers := builtIn(options)
	supervisor, err := discovery.NewSupervisor(handlers)
	return &core{
		inventory: inv, links: state.LinkDir(options.LinkDir), startup: startup{scanned: make(chan struct{})},
		handlers: handlers, localHandlers: options.LocalHandlers, supervisor: supervisor, resolved: map[api.Key]resolution{},
		log: options.Log, health: monitor, metrics: metrics,
	}, err
}

// flush follows each step, and acts on its changes. The links and the kubelet come first.
func (c *core) flush() {
	for _, b := range c.backends {
		b.Collect()
	}
	changes := c.inventory.Changes()
	acted := false
	defer func() {
		if !acted { // After a panic, the restarted loop acts on them.
			c.inventory.Repeat(changes)
		}
	}()
	for _, links := range changes.Links {
		c.setLinks(links)
	}
	for _, b := range c.backends {
		b.Apply()
	}
	for _, key := range changes.Rescans {
		c.supervisor.Stop(key)
	}
	for _, key := range changes.Configurations {
		c.steerDiscovery(key)
	}
	for _, notice := range changes.Notices {
		c.health.Announce(notice)
	}
	if changes.Save {
		c.saveSoon()
	}
	if c.cluster != nil {
		c.cluster.changed(c.inventory, changes)
	}
	acted = true
	c.advanceStartup()
}

func (c *core) setLinks(links inventory.Links) {
	if c.links.Set(links) != nil {
		c.relinks.Add(links.Instance)
	}
}

func (c *core) retryLinks(instance api.Key) error { return c.links.Set(c.inventory.Links(instance)) }
