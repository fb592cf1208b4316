package plugin

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/petiole/petiole/internal/agent/state"
	"github.com/petiole/petiole/internal/backend"
	"github.com/petiole/petiole/internal/backend/plugin/offer"
	"github.com/petiole/petiole/internal/base/loop"
	"github.com/petiole/petiole/internal/base/set"
	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/deviceplugin"
)

// loopState is the backend.State.
type loopState struct {
	options Options
	offers  *offer.Offers
	// foreignNames are the resources outside akri.sh that this agent has served, and that may still be on the Node.
	foreignNames set.Of[string]
	// collected is nil once it has been applied.
	collected *offer.Changes
	expiry    *time.Timer

	plugins     *deviceplugin.Server
	findHolders func()
	specs       *backend.Specs
	// sweeper is nil in an early agent, and counts with NoNodePatch too.
	sweeper *sweeper
	counts  *countWriter
}

func (s *loopState) Restoring(file *state.File) {
	s.foreignNames.Add(file.ForeignNames...)
	s.offers.Restoring(file.Inventory)
}

// Restored also reads the kubelet's saved answers, which tell the links and specs that held devices need.
func (s *loopState) Restored(file *state.File) {
	if file != nil {
		s.offers.Restored(file.Inventory)
	}
	records, err := deviceplugin.ReadCheckpoint(s.options.PluginDir)
	if err != nil {
		s.offers.AssumeAnswers() // The holder watch reports it.
		return
	}
	s.offers.SetHolders(offer.Holders{Begun: s.offers.Mark(), Records: records})
}

func (s *loopState) Save(file *state.File) {
	file.ForeignNames = slices.Sorted(maps.Keys(s.foreignNames))
	s.offers.Save(&file.Inventory)
}

func (s *loopState) Collect() {
	if s.collected != nil { // A panic kept them from being applied.
		s.offers.Repeat(*s.collected)
	}
	// What a spec's marker shows is lost when the spec changes.
	s.specs.NoteApplied(s.offers, s.offers.ChangedSpecs())
	s.collected = new(s.offers.Changes())
	s.specs.Order(s.offers, s.collected.Specs)
}

func (s *loopState) Apply() {
	s.specs.Write(s.offers, s.collected.Specs)
	for _, resource := range s.collected.Resources {
		s.counts.note(resource)
		if resource.Gone {
			s.plugins.Remove(resource.Name)
			s.sweeper.later()
		} else {
			s.plugins.Set(resource.Name, resource.Devices, resource.Held)
		}
		if !api.InDomains(resource.Name, nil) {
			s.foreignNames.Add(resource.Name)
		}
	}
	if s.collected.FindHolders {
		s.findHolders()
	}
	if at, due := s.offers.NextExpiry(); due {
		s.expiry.Reset(time.Until(at))
	}
	s.collected = nil
}

// expireOnTime returns the task that drops IDs once they have lingered long enough.
func expireOnTime(owned loop.Owned[*loopState], due <-chan time.Time) func(context.Context) {
	return func(ctx context.Context) {
		for {
			select {
			case <-ctx.Done():
				return
			case <-due:
				owned.Tell(ctx, func(s *loopState) { s.offers.Expire() })
			}
		}
	}
}
