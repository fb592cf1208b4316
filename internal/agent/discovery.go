package agent

import (
	"context"
	"errors"

	"github.com/petiole/petiole/internal/base/async"
	"github.com/petiole/petiole/internal/base/loop"
	"github.com/petiole/petiole/internal/discovery/external"
	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/discovery"
)

// followDiscovery returns the task that brings the handlers' reports to the main loop.
func followDiscovery(owned loop.Owned[*core], supervisor *discovery.Supervisor) func(context.Context) {
	return func(ctx context.Context) {
		for {
			select {
			case <-ctx.Done():
				return
			case <-supervisor.Ready():
				owned.Tell(ctx, (*core).takeReports)
			}
		}
	}
}

func (c *core) steerDiscovery(key api.Key) {
	handler := c.inventory.Discovery(key)
	if handler == nil {
		delete(c.resolved, key)
	} else if request, ready := c.requestFor(key, handler); ready {
		c.supervisor.Start(context.Background(), key, handler.Name, request) // Run closes the supervisor.
		return
	}
	c.supervisor.Stop(key)
}

func (c *core) takeReports() {
	for _, report := range c.supervisor.Take() {
		if errors.Is(report.Err, external.ErrSilent) {
			c.inventory.Silent(report.Key, report.Err.Error())
			continue
		}
		c.metrics.observeScan(report)
		if async.Panicked(report.Err) != nil {
			c.health.Panicked("discovery", c.entry(report.Key), report.Err)
		}
		if c.contain(report.Key, func() { c.inventory.Observe(report.Key, report.Result) }) != nil {
			c.retries.Add(report.Key)
		}
	}
}
