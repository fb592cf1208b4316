package dra

import (
	"cmp"
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/petiole/petiole/internal/controller/pass"
	"github.com/petiole/petiole/internal/controller/view"
	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/kube"
)

// Nodes tells where shared devices can be used.
type Nodes interface {
	All() []*view.Node
	// Named returns nil for a Node that does not exist.
	Named(name string) *view.Node
	// IsLost reports whether spec.nodeLoss has given up on a node.
	IsLost(name string) bool
	// SeenBy returns the nodes that see a device and count as alive.
	SeenBy(device *api.Instance) []string
}

// Publisher looks after the DRA objects of one Configuration.
type Publisher struct {
	// Key is its group in Cache.
	Key    api.Key
	Client *kube.Client
	Cache  *Cache
	Nodes  Nodes
	Writer *pass.Writer
	// CannotServe reports whether a node's agent has said that it cannot use DRA.
	CannotServe func(node string) bool

	// dropsExtendedName is set once the API server has shown that it lacks the feature DRAExtendedResource.
	dropsExtendedName bool
	// listInForce is the last verdict on spec.allowedNamespaces.
	listInForce bool
	// podNodes are by the pod's UID. They are looked up only while some node is lost.
	podNodes pass.Notes[types.UID, string]

	// These belong to the present pass.
	refusal error
	behind  bool
	// leaving is set if everything is being removed, when no condition would show a refusal.
	leaving bool
}

// Outcome is a Publisher's part in the status.
type Outcome struct {
	DeviceClassName string
	Condition       metav1.Condition
}

// Run is the DRA step of a pass. A nil config has everything removed. brokerSlots is how many slots
// of its own device a broker takes, or 0 if there are no brokers that take any.
func (p *Publisher) Run(ctx context.Context, config *api.Configuration, devices []*api.Instance, brokerSlots int64) Outcome {
	if config != nil && config.Spec.UsesDRA() {
		p.Cache.need()
	} else {
		config, p.listInForce = nil, false
	}
	synced, fault := p.Cache.inSync()
	if fault != nil {
		return Outcome{lastClassName(config), pass.Condition(metav1.ConditionFalse, string(api.ReasonDRAUnavailable), fault.Error())}
	}
	if !synced {
		return unsettled(config)
	}
	p.refusal, p.behind, p.leaving = nil, false, config == nil
	p.keepTemplates(ctx, config, devices, brokerSlots)
	class := p.keepClass(ctx, config)
	p.keepPool(ctx, config, devices, class)

	outcome := Outcome{Condition: pass.Condition(metav1.ConditionTrue, "Published", "")}
	if class != nil {
		outcome.DeviceClassName = class.Name
	}
	switch {
	case p.refusal != nil:
		outcome.Condition = pass.Condition(metav1.ConditionFalse, "NotPublished", p.refusal.Error())
	case p.behind && (class == nil || !wasPublished(config)):
		outcome.Condition = publishing()
	}
	return outcome
}

func publishing() metav1.Condition {
	return pass.Condition(metav1.ConditionUnknown, "Publishing", "the objects that pods ask with are being written")
}

func lastCondition(config *api.Configuration) *metav1.Condition {
	if config == nil {
		return nil
	}
	for i, last := range config.Status.Conditions {
		if last.Type == api.ConditionPublished && last.ObservedGeneration == config.Generation {
			return &config.Status.Conditions[i]
		}
	}
	return nil
}

// wasPublished keeps each device that comes or goes from making the status flicker.
func wasPublished(config *api.Configuration) bool {
	last := lastCondition(config)
	return last != nil && last.Status == metav1.ConditionTrue
}

// unsettled repeats what the last leader said, for the moment that the watches need.
func unsettled(config *api.Configuration) Outcome {
	if wasPublished(config) {
		return Outcome{config.Status.DeviceClassName, *lastCondition(config)}
	}
	return Outcome{lastClassName(config), publishing()}
}

func lastClassName(config *api.Configuration) string {
	if config == nil {
		return ""
	}
	return config.Status.DeviceClassName
}

func (p *Publisher) write(action pass.Action, request func() error) {
	if p.leaving {
		p.Writer.CleanUp(action, request)
		return
	}
	p.behind = true
	p.refusal = cmp.Or(p.refusal, p.Writer.Write(action, request))
}

func labelsOf(config *api.Configuration) map[string]string {
	return map[string]string{namespaceLabel: config.Namespace, configurationLabel: api.ShortName(config.Name)}
}
