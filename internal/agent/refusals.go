package agent

import (
	"context"
	"sync/atomic"

	"github.com/petiole/petiole/internal/agent/health"
	"github.com/petiole/petiole/internal/base/async"
	"github.com/petiole/petiole/internal/base/work"
)

// refusals brings each write that keeps failing to the report of the Configuration that it is for.
type refusals struct {
	health  *health.Monitor
	changed async.Signal
	// some is set while the inventory has any.
	some atomic.Bool
}

// queueOptions is for a queue whose items each belong to one Configuration.
func (r *refusals) queueOptions(name string, c *health.Check, options work.Options) work.Options {
	options = r.health.QueueOptions(name, c, options)
	setCheck := options.OnFailing
	options.OnFailing = func(err error) {
		setCheck(err)
		if err != nil || r.some.Load() {
			r.changed.Raise()
		}
	}
	return options
}

func (c *cluster) followRefusals(ctx context.Context) {
	r := c.refusals
	for r.changed.Wait(ctx) {
		r.some.Store(true) // Until it is known, so that no recovery is missed meanwhile.
		local, shared := c.instances.Failing()
		names := c.names.Failing()
		r.some.Store(len(local)+len(shared)+len(names) > 0)
		if r.health.Get(health.API).Failed() { // An outage has a report of its own.
			local, shared, names = nil, nil, nil
		}
		c.core.Tell(ctx, func(state *core) { state.inventory.SetWriteFaults(local, shared, names) })
	}
}
