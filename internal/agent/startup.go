package agent

import (
	"errors"
	"time"

	"github.com/petiole/petiole/internal/agent/health"
	"github.com/petiole/petiole/internal/agent/state"
	"github.com/petiole/petiole/internal/inventory"
	"github.com/petiole/petiole/internal/inventory/stored"
	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/discovery"
)

// firstScanWait is how long a slow handler may delay the first lists, which are better complete.
// The kubelet admits pods about 800 ms after it starts.
const firstScanWait = 200 * time.Millisecond

// startup tracks the things that are done once.
type startup struct {
	// scanned is closed once each restored Configuration has had its first scan.
	scanned  chan struct{}
	signaled bool
	// informed is set once the agent knows which Configurations there are.
	informed bool
	pruned   bool
}

// restore starts from the state file, before the main loop runs.
func (c *core) restore(store *state.Store) {
	if err := c.links.Restrict(); err != nil {
		c.log.Warn("the link directory stays open to other users", "error", err)
	}
	file, err := store.Load()
	if err != nil {
		c.log.Warn("starting without saved state; holds will be rebuilt from the Instances and the kubelet", "error", err)
		c.health.WarnOnNode("StateFileSetAside", err.Error())
	}
	if file != nil {
		c.restoreFrom(file)
	}
	for _, b := range c.backends {
		b.Restored(file)
	}
	c.flush()
}

func (c *core) restoreFrom(file *state.File) {
	for _, b := range c.backends {
		b.Restoring(file)
	}
	c.outage = file.Outage
	c.refuseOutdatedSpecs(file.Configurations)
	c.configs.Replace(c.inventory.Restore(file.Inventory))
	if file.Informed {
		c.informed()
	}
	c.log.Info("restored the saved state", "configurations", len(file.Configurations))
}

// refuseOutdatedSpecs finds the saved specs that an earlier release accepted, and this one does not.
func (c *core) refuseOutdatedSpecs(saved []stored.Configuration) {
	for i := range saved {
		record := &saved[i]
		if record.Spec == nil {
			continue
		}
		key := api.Key(record.Key)
		var faults []*api.FieldError
		_ = c.contain(key, func() { _, faults = c.handlers.Validate(record.Spec) }) // It has reported any panic.
		if len(faults) > 0 && !errors.Is(faults[0], discovery.ErrNoHandler) {
			c.log.Warn("a saved spec is no longer valid, and only keeps its holders' devices", "configuration", key.String(), "error", faults[0])
			record.Refuse()
		}
	}
}

func (c *core) informed() {
	c.startup.informed = true
	c.health.Set(health.Configurations, nil)
}

func (c *core) advanceStartup() {
	s := &c.startup
	if s.signaled && (s.pruned || !s.informed) || c.inventory.Scanning(c.localHandlers...) {
		return
	}
	if !s.signaled {
		s.signaled = true
		close(s.scanned)
	}
	if s.informed {
		s.pruned = true
		c.pruneLinks()
		c.specs.Prune()
	}
}

// pruneLinks removes what an earlier process linked for devices that this one does not know.
func (c *core) pruneLinks() {
	for _, instance := range c.links.Instances() {
		if c.inventory.Device(instance) == nil {
			c.setLinks(inventory.Links{Instance: instance})
		}
	}
}
