// Package plugin is the back end for the kubelet's device plugin API. Its decisions are in package offer,
// and the protocol is in pkg/deviceplugin.
package plugin

import (
	"context"
	"sync"
	"time"

	"github.com/petiole/petiole/internal/agent/health"
	"github.com/petiole/petiole/internal/backend"
	"github.com/petiole/petiole/internal/backend/plugin/offer"
	"github.com/petiole/petiole/internal/base/async"
	"github.com/petiole/petiole/internal/base/loop"
	"github.com/petiole/petiole/internal/inventory"
	"github.com/petiole/petiole/pkg/deviceplugin"
)

// Options configure the back end.
type Options struct {
	Offer                      offer.Options
	PluginDir, PodResourcesDir string
	NoInotify                  bool
	// NoNodePatch leaves it to the kubelet to tell the scheduler about changed counts.
	NoNodePatch bool
}

type server struct {
	health  *health.Monitor
	tasks   health.Tasks
	plugins *deviceplugin.Server
	holders *holderWatch
	// sweeper is nil in an early agent, and counts with NoNodePatch too.
	sweeper *sweeper
	counts  *countWriter
}

// New makes the back end of an empty inventory.
func New(host backend.Host, inv *inventory.Inventory, options Options) (backend.State, backend.Server, error) {
	state := &loopState{options: options, offers: offer.New(inv, options.Offer), specs: host.Specs, expiry: time.NewTimer(0)}
	owned := loop.Own(host.Loop, state)
	holders, err := newHolderWatch(host, owned, options)
	if err != nil {
		return nil, nil, err
	}
	s := &server{health: host.Health, holders: holders}
	grants := namer{state: owned, pluginDir: options.PluginDir, granted: async.NewSignal()}
	s.tasks = health.Tasks{"holder watch": holders.run, "new grants": grants.run, "expiry": expireOnTime(owned, state.expiry.C)}
	host.Specs.Add(state.offers)
	host.Pods.OnChange(holders.wake)
	if host.Client != nil {
		s.sweeper = newSweeper(host, owned)
		s.tasks["dead names"] = s.sweeper.queue.Run
	}
	serving := deviceplugin.Options{
		Dir:       options.PluginDir,
		Allocator: &allocator{host: host, state: owned, holders: holders, granted: grants.granted},
		Log:       host.Log,
		NoInotify: options.NoInotify,
		OnPanic:   func(_ string, err error) { host.Health.Panicked("device plugin", nil, err) },
		OnStatus:  func(status deviceplugin.Status) { host.Health.Set(health.Kubelet, status.Err) },
		OnKubeletRestart: func() {
			holders.wake()
			host.OnKubeletRestart()
		},
	}
	if host.Client != nil && !options.NoNodePatch {
		s.counts = newCountWriter(host)
		s.tasks["node counts"], s.tasks["repeated counts"] = s.counts.queue.Run, s.counts.repeatOnce
		serving.OnListed = s.counts.listed
	}
	s.plugins, err = deviceplugin.NewServer(serving)
	state.plugins, state.findHolders, state.sweeper, state.counts = s.plugins, holders.wake, s.sweeper, s.counts
	return state, s, err
}

func (s *server) Start(ctx context.Context, group *sync.WaitGroup) {
	s.health.Spawn(ctx, group, s.tasks)
}

func (s *server) Resync() {
	s.sweeper.queue.Add(struct{}{})
	s.holders.wake()
}

func (s *server) HoldersKnown() <-chan struct{} { return s.holders.known }
