package controller

import (
	"cmp"
	"context"
	"errors"
	"math/rand/v2"
	"sync"

	"k8s.io/apimachinery/pkg/types"

	"github.com/petiole/petiole/internal/base/work"
	"github.com/petiole/petiole/internal/controller/akri"
	"github.com/petiole/petiole/internal/controller/broker"
	"github.com/petiole/petiole/internal/controller/dra"
	"github.com/petiole/petiole/internal/controller/pass"
	"github.com/petiole/petiole/internal/controller/view"
	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/discovery"
)

const (
	passWorkers = 4
	// stallsShown is how many passes in a row must meet an outage, with the view in sync, to make it a fault.
	stallsShown = 2
)

// reconciler runs a pass over each Configuration in its queue. The key is a view.GroupKey.
type reconciler struct {
	queue          *work.Queue[api.Key]
	clock          *view.Clock
	configurations *view.Store[api.Configuration]
	instances      *view.Store[api.Instance]
	newSteps       func(api.Key, *api.Configuration) *steps

	mu    sync.Mutex
	steps map[api.Key]*steps
}

func (r *reconciler) reconcile(ctx context.Context, key api.Key) (wrote bool, err error) {
	if view.ParkIfStopped(r.clock, r.queue, key) {
		return false, nil
	}
	configs, devices := r.configurations.Group(key), r.instances.Group(key)
	// In no fixed order, so that the few retries of a pass do not always go to the same objects.
	rand.Shuffle(len(devices), func(i, j int) { devices[i], devices[j] = devices[j], devices[i] })
	var config *api.Configuration
	if len(configs) > 0 && configs[0].DeletionTimestamp == nil {
		config = configs[0]
	}
	s := r.stepsFor(key, config, len(devices) > 0)
	s.writer.Begin()
	s.finalizers.Remove(ctx, configs, devices)
	s.run(ctx, config, devices)
	next, outage := s.writer.Result()
	if next > 0 {
		r.queue.AddAfter(key, next)
	}
	return true, outage
}

// stepsFor starts afresh when a Configuration is created or deleted, and keeps nothing once its Instances are gone too.
func (r *reconciler) stepsFor(key api.Key, config *api.Configuration, hasDevices bool) *steps {
	r.mu.Lock()
	defer r.mu.Unlock()
	var uid types.UID
	if config != nil {
		uid = config.UID
	}
	s := r.steps[key]
	if s == nil || s.uid != uid {
		s = r.newSteps(key, config)
		s.uid = uid
		r.steps[key] = s
	}
	if config == nil && !hasDevices {
		delete(r.steps, key)
	}
	return s
}

// steps are those of one Configuration's passes. Losing what they remember costs a repeated wait, and
// the known devices for which the status has no room.
type steps struct {
	uid      types.UID
	served   bool
	handlers discovery.Handlers
	writer   *pass.Writer
	nodes    *liveness

	finalizers akri.Finalizers
	releaser   releaser
	brokers    *broker.Runner
	publisher  *dra.Publisher
	evictor    evictor
	summarizer summarizer
	losses     lossTracker
	// publish hands over the status to write, or nils once the Configuration is gone.
	publish func(*api.Configuration, *api.Summary)

	// valid is the last version of the Configuration that passed validation.
	valid *api.Configuration
	// stalls counts the passes in a row that met an outage.
	stalls int
}

// run takes a nil config if the Configuration is gone, or is being deleted.
func (s *steps) run(ctx context.Context, config *api.Configuration, devices []*api.Instance) {
	if config == nil {
		s.releaser.run(ctx, devices)
		s.publisher.Run(ctx, nil, nil, 0)
		s.publish(nil, nil)
		return
	}
	invalid := s.validate(config)
	spec := &cmp.Or(s.valid, config).Spec
	s.nodes.loss = spec.NodeLoss
	s.releaser.run(ctx, devices)
	published := dra.Outcome{DeviceClassName: config.Status.DeviceClassName}
	if s.valid != nil {
		valid := *s.valid
		valid.Status = config.Status
		published = s.publisher.Run(ctx, &valid, devices, broker.Slots(&valid))
	}
	brokers := s.brokers.Run(ctx, config, s.valid, devices)
	s.evictor.run(ctx, spec.StrandedPods, devices)

	// What looks like an outage while the watches work, such as a webhook that never answers, is a fault if it lasts.
	if _, outage := s.writer.Result(); outage == nil {
		s.stalls = 0
	} else {
		s.stalls++
		if s.stalls < stallsShown {
			return
		}
		if config.Spec.BrokerSpec != nil {
			brokers.Stalled(outage)
		}
	}
	summary := s.summarizer.summarize(config, devices, invalid, brokers.Condition(), published)
	s.losses.update(config, devices, summary)
	s.publish(config, summary)
}

// validate returns the first error in the spec. It leaves it to the agents to say whether a handler exists.
func (s *steps) validate(config *api.Configuration) error {
	if !s.served { // An empty spec also removes the brokers from before.
		s.valid = &api.Configuration{ObjectMeta: config.ObjectMeta}
		return nil
	}
	_, faults := s.handlers.Validate(&config.Spec)
	for _, fault := range faults {
		if !errors.Is(fault, discovery.ErrNoHandler) {
			return fault
		}
	}
	s.valid = config
	return nil
}
