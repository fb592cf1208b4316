package controller

import (
	"slices"

	"github.com/petiole/petiole/internal/controller/akri"
	"github.com/petiole/petiole/internal/controller/pass"
	"github.com/petiole/petiole/internal/controller/view"
	"github.com/petiole/petiole/pkg/api"
)

// liveness tells which nodes count as alive under one Configuration's spec.nodeLoss.
type liveness struct {
	*view.Nodes
	clock  *view.Clock
	writer *pass.Writer
	loss   api.NodeLoss
}

// IsLost is true for a Node that is deleted, or that has not been ready for the grace time.
// During that time it asks for a pass at its end.
func (l *liveness) IsLost(name string) bool {
	node := l.Named(name)
	if node == nil || node.Ready || l.loss.Policy == api.Hold {
		return node == nil
	}
	return !l.writer.Waiting(l.loss.Grace() - (l.clock.Now() - node.UnreadySince))
}

// hasLost is IsLost for a shared device. No other node can use a local one, so it stays for as long as its Node does.
func (l *liveness) hasLost(name string, device *api.Instance) bool {
	return l.Named(name) == nil || device.Spec.Shared && l.IsLost(name)
}

// SeenBy returns the nodes that see a device and count as alive.
func (l *liveness) SeenBy(device *api.Instance) []string {
	if device.Status.Presence == api.Absent && !akri.Sees(device) {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(device.Spec.Nodes), func(name string) bool { return l.hasLost(name, device) })
}
