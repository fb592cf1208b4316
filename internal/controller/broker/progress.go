package broker

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/petiole/petiole/internal/controller/pass"
	"github.com/petiole/petiole/internal/controller/view"
	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/kube"
)

// The reasons of a BrokersReady condition that is False.
const (
	reasonSpecInvalid   = "BrokerSpecInvalid"
	reasonRefused       = "BrokerRefused"
	reasonUnschedulable = "BrokerUnschedulable"
	reasonImagePull     = "BrokerImagePull"
	reasonCrashing      = "BrokerCrashing"
	reasonFailed        = "BrokerFailed"
)

// fault is a cause for BrokersReady to be False.
type fault struct{ reason, message string }

// Progress is how far a pass has got with the brokers. All their writes go through it, so that it knows of each refusal.
type Progress struct {
	writer       *pass.Writer
	hasValidSpec bool
	faults       []fault
	// starting goes up for each broker that is not ready yet.
	starting int
}

func (p *Progress) fail(f fault) { p.faults = append(p.faults, f) }

// Stalled adds the fault that writes get no answer, such as from an admission webhook that hangs.
func (p *Progress) Stalled(err error) {
	p.fail(fault{reasonRefused, "the API server does not take the controller's writes: " + err.Error()})
}

// Condition returns the state of BrokersReady.
func (p *Progress) Condition() metav1.Condition {
	switch {
	case len(p.faults) > 0:
		// Any fault would do. The alphabet keeps the status from changing with each pass.
		first := slices.MinFunc(p.faults, func(a, b fault) int { return cmp.Compare(a.message, b.message) })
		if more := len(p.faults) - 1; more > 0 {
			first.message += fmt.Sprintf(" (and %d more)", more)
		}
		return pass.Condition(metav1.ConditionFalse, first.reason, first.message)
	case !p.hasValidSpec:
		return pass.Condition(metav1.ConditionUnknown, string(api.ReasonInvalid), "the brokers are left as they are until the spec is fixed")
	case p.starting > 0:
		return pass.Condition(metav1.ConditionUnknown, "BrokersStarting", "some brokers are not ready yet")
	}
	return pass.Condition(metav1.ConditionTrue, "BrokersRunning", "")
}

func (p *Progress) write(action pass.Action, request func() error) {
	if refusal := p.writer.Write(action, request); refusal != nil {
		p.fail(fault{reasonRefused, refusal.Error()})
	}
}

func create[T any](ctx context.Context, p *Progress, action pass.Action, resource kube.Resource[T], object *T) {
	p.starting++
	p.write(action, func() error {
		_, err := resource.Create(ctx, object)
		return err
	})
}

// remove deletes exactly this object, and no later one of the same name.
func remove[T any](ctx context.Context, p *Progress, operation *pass.Operation, resource kube.Resource[T], object metav1.Object) {
	if object.GetDeletionTimestamp() == nil {
		p.write(operation.On(object.GetName()), func() error {
			return resource.Delete(ctx, view.KeyOf(object), metav1.Preconditions{UID: new(object.GetUID())})
		})
	}
}

// annotate writes only if the object has another value.
func annotate[T any](ctx context.Context, p *Progress, operation *pass.Operation, resource kube.Resource[T],
	object metav1.Object, name, value string,
) {
	if object.GetAnnotations()[name] != value {
		patch := kube.Object{"metadata": kube.Object{"uid": object.GetUID(), "annotations": kube.Object{name: value}}}.JSON()
		p.write(operation.On(object.GetName()), func() error { return resource.MergePatch(ctx, view.KeyOf(object), patch, "") })
	}
}
