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
	"github.com/petiole/petiole/pkg/api"
)

// release is when a node was last taken out of an Instance.
type release struct{ at time.Time }

// rereleaseAfter keeps the controller from fighting an agent that lives on while its Node does not.
const rereleaseAfter = time.Minute

// isLost is true for a Node that is deleted, or that has not been ready for the grace time.
func (p *pass) isLost(name string) bool {
	n, loss := p.node(name), p.spec().NodeLoss
	if n == nil || n.ready || loss.Policy == api.Hold {
		return n == nil
	}
	left := loss.Grace() - (p.clock.now() - n.unreadyAt)
	if left > 0 {
		p.revisit(left)
	}
	return left <= 0
}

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

// releaseLostNodes frees their shared slots, and removes the Instances that nobody sees or holds.
func (p *pass) releaseLostNodes(ctx context.Context) {
	instances := p.options.Client.Instances()
	for _, device := range p.devices {
		if device.DeletionTimestamp != nil {
			continue
		}
		in := members(device)
		// Nobody else can use a local device, so its Instance stays for as long as its Node does.
		lost := slices.DeleteFunc(slices.Clone(in), func(name string) bool {
			return p.node(name) != nil && (!device.Spec.Shared || !p.isLost(name)) || !p.mayRelease(device, name)
		})
		switch {
		case len(lost) == len(in) && (len(in) > 0 || p.isAbandoned(device)):
			p.release(ctx, "delete Instance "+device.Name, device, lost, func() error {
				return instances.Delete(ctx, device.Key(), metav1.Preconditions{UID: &device.UID, ResourceVersion: &device.ResourceVersion})
			})
		case len(lost) > 0:
			p.release(ctx, "release Instance "+device.Name, device, lost, func() error {
				_, err := instances.Update(ctx, without(device, lost))
				return err
			})
		}
	}
}

func (p *pass) rereleaseWait(last *release) time.Duration {
	return max(rereleaseAfter, p.spec().NodeLoss.Grace()) - time.Since(last.at)
}

func (p *pass) mayRelease(device *api.Instance, name string) bool {
	wait := p.rereleaseWait(p.memory.releases.of(device.Name + " " + name))
	if wait > 0 {
		p.revisit(wait)
	}
	return wait <= 0
}

// isAbandoned spares an empty Instance that a holder has just created, and is about to enter itself in.
func (p *pass) isAbandoned(device *api.Instance) bool {
	const entryTime = 30 * time.Second
	watched := contract.SeenByAnyone(device.Labels)
	wait := entryTime - time.Since(device.CreationTimestamp.Time)
	if watched && wait > 0 {
		p.revisit(wait)
	}
	return !watched || wait <= 0
}

func (p *pass) release(ctx context.Context, what string, device *api.Instance, lost []string, change func() error) {
	p.tidy(what, func() error {
		// The watch of Nodes may be behind that of Instances.
		for _, name := range lost {
			if p.node(name) != nil {
				continue
			}
			if _, err := p.nodeAPI.Get(ctx, api.Key{Name: name}); !apierrors.IsNotFound(err) {
				return cmp.Or[error](err, apierrors.NewConflict(corev1.Resource("nodes"), name, errors.New("it exists")))
			}
		}
		if err := change(); err != nil {
			return err
		}
		for _, name := range lost {
			p.memory.releases.of(device.Name + " " + name).at = time.Now()
		}
		if len(lost) > 0 && device.Spec.Shared {
			p.notify(true, "NodeLost", fmt.Sprintf("%s is gone or has not been ready for %s, so its slots of %s are free again",
				text.Some(lost), p.spec().NodeLoss.Grace(), device.Name))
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
