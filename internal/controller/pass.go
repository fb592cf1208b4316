package controller

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/discovery"
	"github.com/petiole/petiole/pkg/kube"
)

// stallsShown is how many passes in a row must meet an outage, with the view in step, to make it a fault.
const stallsShown = 2

// fault is a reason for a condition to be False.
type fault struct{ reason, message string }

// pass brings one Configuration's objects up to date.
type pass struct {
	*term
	key    api.Key
	memory *memory
	// config is nil if the Configuration is gone, or on its way out.
	config  *api.Configuration
	devices []*api.Instance
	invalid []*api.FieldError

	brokerFaults []fault
	starting     int
	again        time.Duration
	outage       error
}

func (t *term) reconcile(ctx context.Context, key api.Key) (wrote bool, err error) {
	if parked(t, t.passes, key) {
		return false, nil
	}
	p := &pass{term: t, key: key, devices: t.instances.group(key)}
	// In no fixed order, so that the retries of one pass do not always go to the same objects.
	rand.Shuffle(len(p.devices), func(i, j int) { p.devices[i], p.devices[j] = p.devices[j], p.devices[i] })
	configs := t.configurations.group(key)
	if len(configs) > 0 && configs[0].DeletionTimestamp == nil {
		p.config = configs[0]
	}
	p.recall()
	p.removeAkriFinalizers(ctx, configs)
	p.validate()
	p.releaseLostNodes(ctx)
	if p.config != nil {
		p.runBrokers(ctx)
		p.evictStranded(ctx)
		p.noteStall()
		if p.outage == nil || p.memory.stalls >= stallsShown {
			p.sumUp()
		}
	}
	p.remember()
	if p.again > 0 {
		t.passes.AddAfter(key, p.again)
	}
	return true, p.outage
}

// noteStall shows what only looks like an outage, such as an admission webhook that never answers.
func (p *pass) noteStall() {
	if p.outage == nil {
		p.memory.stalls = 0
		return
	}
	p.memory.stalls++
	if p.config.Spec.BrokerSpec != nil {
		p.brokerFaults = append(p.brokerFaults, fault{"BrokerRefused", "the API server does not take the controller's writes: " + p.outage.Error()})
	}
}

// validate leaves it to the agents to say whether a handler exists.
func (p *pass) validate() {
	if p.config == nil {
		return
	}
	if !p.serves(p.key.Namespace) { // An empty spec also removes the brokers from before.
		p.memory.valid = &api.Configuration{ObjectMeta: p.config.ObjectMeta}
		return
	}
	_, faults := p.options.Handlers.Validate(&p.config.Spec)
	p.invalid = slices.DeleteFunc(faults, func(f *api.FieldError) bool { return errors.Is(f, discovery.ErrNoHandler) })
	if len(p.invalid) == 0 {
		p.memory.valid = p.config
	}
}

// spec returns the last valid spec, or else the present one.
func (p *pass) spec() *api.ConfigurationSpec {
	switch {
	case p.memory.valid != nil:
		return &p.memory.valid.Spec
	case p.config != nil:
		return &p.config.Spec
	}
	return &api.ConfigurationSpec{}
}

// revisit asks for another pass within delay.
func (p *pass) revisit(delay time.Duration) {
	delay = max(delay, time.Millisecond)
	if p.again == 0 || delay < p.again {
		p.again = delay
	}
}

func (p *pass) notify(warning bool, reason, message string) {
	if c := p.config; c != nil {
		p.recorder.Record(kube.Notice{Warning: warning, Reason: reason, Message: message, About: kube.Reference{
			APIVersion: api.APIVersion, Kind: api.KindConfiguration, Namespace: c.Namespace, Name: c.Name, UID: c.UID,
		}})
	}
}

func keyOf(object metav1.Object) api.Key {
	return api.Key{Namespace: object.GetNamespace(), Name: object.GetName()}
}
