package agent

import (
	"context"
	"fmt"

	"github.com/petiole/petiole/internal/contract"
	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/kube"
)

// inherit takes over Akri's claims in an Instance that this node is about to write for the first time.
func (a *Agent) inherit(ctx context.Context, instance *api.Instance) {
	if instance != nil && !contract.SeenBy(instance.Labels, a.options.Node) {
		a.tell(ctx, func() { a.inventory.Inherit(instance) })
	}
}

// inheritAll searches all Instances for Akri's claims, since those lack the label that the watch
// selects. It succeeds at most once, and only on a node whose pods hold IDs that nothing else explains.
func (w *holderWatch) inheritAll(ctx context.Context) error {
	a := w.agent
	instances, err := a.options.Client.Instances().List(ctx, kube.Selector{})
	if err != nil && instances == nil { // One that cannot be decoded must not hold up the rest.
		return fmt.Errorf("pods hold devices from Akri, and only its Instances tell which: %w", err)
	}
	a.tell(ctx, func() { a.inventory.InheritAll(instances) })
	return nil
}
