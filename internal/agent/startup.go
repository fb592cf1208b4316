package agent

import (
	"context"
	"errors"
	"time"

	"github.com/petiole/petiole/internal/inventory"
	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/discovery"
	"github.com/petiole/petiole/pkg/kube"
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

// restore starts from the state file, before the main loop runs. It reports whether that told
// which Configurations there are.
func (a *Agent) restore(ctx context.Context) bool {
	if err := a.links.Restrict(); err != nil {
		a.log.Warn("the link folder stays open to other users", "error", err)
	}
	file, err := a.saver.store.Load()
	if err != nil {
		a.log.Warn("starting without saved state; claims will be rebuilt from the Instances and the kubelet", "error", err)
		a.record(kube.Notice{About: a.nodeReference(), Warning: true, Reason: "StateFileSetAside", Message: err.Error()})
	}
	if file != nil {
		a.outage = file.Outage
		for _, name := range file.BorrowedNames {
			a.borrowed[name] = struct{}{}
		}
		a.refuseOutdatedSpecs(file.Configurations)
		a.configs.Replace(a.inventory.Restore(file.Saved))
		if file.Informed {
			a.informed()
		}
		a.log.Info("restored the saved state", "configurations", len(file.Configurations))
	}
	a.holders.restore()
	a.flush(ctx)
	return a.startup.informed
}

// refuseOutdatedSpecs finds the saved specs that an earlier release accepted, and this one does not.
func (a *Agent) refuseOutdatedSpecs(saved []inventory.SavedConfiguration) {
	for i := range saved {
		c := &saved[i]
		if c.Spec == nil {
			continue
		}
		var faults []*api.FieldError
		_ = a.contain(c.Key, func() { _, faults = a.handlers.Validate(c.Spec) }) // It has reported any panic.
		if len(faults) > 0 && !errors.Is(faults[0], discovery.ErrNoHandler) {
			a.log.Warn("a saved spec is no longer valid, and only keeps its holders' devices", "configuration", c.String(), "error", faults[0])
			c.Refuse()
		}
	}
}

func (a *Agent) informed() {
	a.startup.informed = true
	a.health.set(checkConfigurations, nil)
}

func (a *Agent) advanceStartup() {
	s := &a.startup
	if s.signaled && (s.pruned || !s.informed) || a.inventory.Scanning(a.options.LocalHandlers...) {
		return
	}
	if !s.signaled {
		s.signaled = true
		close(s.scanned)
	}
	if s.informed {
		s.pruned = true
		a.pruneLinks(a.links.Instances())
		if a.specs != nil {
			a.specs.queue.Add(struct{}{})
		}
	}
}

// pruneLinks removes what an earlier process linked for devices that this one does not know.
func (a *Agent) pruneLinks(linked []api.Key) {
	for _, instance := range linked {
		if !a.inventory.Knows(instance) && a.links.Set(inventory.Links{Instance: instance}) != nil {
			a.relinks.Add(instance)
		}
	}
}
