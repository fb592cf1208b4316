package agent

import (
	"context"
	"sync/atomic"

	"github.com/petiole/petiole/internal/base/async"
	"github.com/petiole/petiole/internal/base/work"
)

// refusals brings each write that keeps failing to the report of the Configuration that it is for.
type refusals struct {
	changed async.Signal
	// some is set while the inventory has any.
	some atomic.Bool
}

// options is queueOptions for a queue whose items each belong to one Configuration.
func (r *refusals) options(a *Agent, name string, c *check, options work.Options) work.Options {
	options = a.queueOptions(name, c, options)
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
	a := c.agent
	for a.refusals.changed.Wait(ctx) {
		a.refusals.some.Store(true) // Until it is known, so that no recovery is missed meanwhile.
		instances, shared, names := c.instances.queue.Failing(), c.shared.queue.Failing(), c.names.Failing()
		a.refusals.some.Store(len(instances)+len(shared)+len(names) > 0)
		if found := a.health.get(checkAPI); !found.passed() && !found.unknown { // An outage has a report of its own.
			instances, shared, names = nil, nil, nil
		}
		a.tell(ctx, func() { a.inventory.SetWriteFaults(instances, shared, names) })
	}
}
