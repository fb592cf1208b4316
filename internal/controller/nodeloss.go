package controller

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/petiole/petiole/internal/base/text"
	"github.com/petiole/petiole/internal/contract"
	"github.com/petiole/petiole/internal/controller/akri"
	"github.com/petiole/petiole/internal/controller/pass"
	"github.com/petiole/petiole/internal/controller/view"
	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/kube"
)

const (
	// releaseAgainAfter keeps the controller from fighting an agent that lives on while its Node does not.
	releaseAgainAfter = time.Minute
	// joinTime is how long an agent gets to add its node to an empty Instance that it has just created.
	joinTime = 30 * time.Second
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

// releaser frees the shared slots of lost nodes, and removes the Instances that nobody sees or holds.
type releaser struct {
	instanceAPI kube.Resource[api.Instance]
	nodeAPI     kube.Resource[kube.Node]
	nodes       *liveness
	writer      *pass.Writer
	// releasedAt is when a node was last taken out of an Instance.
	releasedAt pass.Notes[membership, time.Time]
}

type membership struct{ instance, node string }

// members returns the nodes that see a device or hold one of its slots.
func members(device *api.Instance) []string {
	names := slices.Clone(device.Spec.Nodes)
	for _, usage := range device.Spec.DeviceUsage {
		if usage != "" {
			names = append(names, api.UsageNode(usage))
		}
	}
	for _, holder := range device.Status.Holders {
		names = append(names, holder.Node)
	}
	slices.Sort(names)
	return slices.Compact(names)
}

func (r *releaser) run(ctx context.Context, devices []*api.Instance) {
	for _, device := range devices {
		if device.DeletionTimestamp != nil {
			continue
		}
		all := members(device)
		lost := slices.DeleteFunc(slices.Clone(all), func(node string) bool {
			return !r.nodes.hasLost(node, device) || r.writer.Waiting(r.untilNextRelease(r.releasedAt.Of(membership{device.Name, node})))
		})
		switch {
		case len(lost) == len(all) && (len(all) > 0 || r.isAbandoned(device)):
			r.release(ctx, pass.DeleteInstance, device, lost, func() error {
				return r.instanceAPI.Delete(ctx, device.Key(), metav1.Preconditions{UID: &device.UID, ResourceVersion: &device.ResourceVersion})
			})
		case len(lost) > 0:
			r.release(ctx, pass.ReleaseInstance, device, lost, func() error {
				_, err := r.instanceAPI.Update(ctx, without(device, lost))
				return err
			})
		}
	}
	r.releasedAt.Prune(func(last *time.Time) bool { return r.untilNextRelease(last) > 0 })
}

func (r *releaser) untilNextRelease(last *time.Time) time.Duration {
	return max(releaseAgainAfter, r.nodes.loss.Grace()) - time.Since(*last)
}

// isAbandoned is for an Instance without members. It spares a new one that an agent watches.
func (r *releaser) isAbandoned(device *api.Instance) bool {
	return !contract.SeenByAnyone(device.Labels) || !r.writer.Waiting(joinTime-time.Since(device.CreationTimestamp.Time))
}

func (r *releaser) release(ctx context.Context, operation *pass.Operation, device *api.Instance, lost []string, change func() error) {
	r.writer.CleanUp(operation.On(device.Name), func() error {
		// The watch of Nodes may be behind that of Instances.
		for _, name := range lost {
			if r.nodes.Named(name) != nil {
				continue
			}
			if _, err := r.nodeAPI.Get(ctx, api.Key{Name: name}); !apierrors.IsNotFound(err) {
				return cmp.Or[error](err, apierrors.NewConflict(corev1.Resource("nodes"), name, errors.New("it exists")))
			}
		}
		if err := change(); err != nil {
			return err
		}
		for _, name := range lost {
			*r.releasedAt.Of(membership{device.Name, name}) = time.Now()
		}
		if len(lost) > 0 && device.Spec.Shared {
			r.writer.Events.Warn("NodeLost", fmt.Sprintf("%s is gone or has not been ready for %s, so its slots of %s are free again",
				text.Some(lost), r.nodes.loss.Grace(), device.Name))
		}
		return nil
	})
}

func without(device *api.Instance, lost []string) *api.Instance {
	isLost := func(name string) bool { return slices.Contains(lost, name) }
	next := *device
	next.TypeMeta, next.ObjectMeta = metav1.TypeMeta{APIVersion: api.APIVersion, Kind: api.KindInstance}, *device.DeepCopy()
	next.Spec.Nodes = slices.DeleteFunc(slices.Clone(device.Spec.Nodes), isLost)
	next.Status.Holders = slices.DeleteFunc(slices.Clone(device.Status.Holders), func(h api.Holder) bool { return isLost(h.Node) })
	next.Spec.DeviceUsage = maps.Clone(device.Spec.DeviceUsage)
	maps.DeleteFunc(next.Spec.DeviceUsage, func(_, usage string) bool { return isLost(api.UsageNode(usage)) })
	for _, name := range lost {
		delete(next.Labels, api.SeenByLabel(name))
	}
	if len(next.Spec.Nodes) == 0 {
		next.Status.Presence = api.Absent
	}
	return &next
}
