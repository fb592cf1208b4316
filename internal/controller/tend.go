package controller

import (
	"context"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/types"

	"github.com/petiole/petiole/internal/contract/crashloop"
	"github.com/petiole/petiole/internal/contract/tenancy"
	"github.com/petiole/petiole/pkg/api"
)

const (
	firstReplacement, lastReplacement = time.Second, 5 * time.Minute
	// stuckFor is how long a shared device's broker stays unschedulable before another node is tried.
	stuckFor = time.Minute
	// sharedOfferDelay is the longest that agents wait before they offer the device of a new shared Instance.
	sharedOfferDelay = 10 * time.Second
	// forgiveAfter is how long a broker must run before its earlier endings are forgotten.
	forgiveAfter = time.Minute
)

// ending is the history of the pods that have had one name.
type ending struct {
	hash  string
	uid   types.UID
	count int
	at    time.Time
}

// setback is why a device's last broker was replaced. It is the device's, since the successor may
// be on another node.
type setback struct {
	hash string
	fault
}

// tendPod looks after a broker that is on a right node. canMove says whether another node would do.
func (p *pass) tendPod(ctx context.Context, b *blueprint, device *api.Instance, pod *corev1.Pod, canMove func() bool) {
	hash := b.brokerHash(device)
	made, ours := pod.Annotations[hashAnnotation]
	if !ours {
		adopt(ctx, p, p.podAPI, pod, hash)
	}
	state := diagnose(pod)
	if wait := p.untilOffered(device); wait > 0 && state.reason == "BrokerUnschedulable" && strings.Contains(state.message, resourceOf(device)) {
		state.fault, state.recheck = fault{}, wait
	}
	if state.recheck > 0 {
		p.revisit(state.recheck)
	}
	if !state.ready || state.ended || pod.DeletionTimestamp != nil {
		p.starting++
	}
	stuck := pod.Spec.NodeName == "" && state.reason != "" && canMove()
	switch age := time.Since(pod.CreationTimestamp.Time); {
	case pod.DeletionTimestamp != nil:
	case ours && made != hash:
		p.starting++
		p.deletePod(ctx, pod)
	case state.ended || stuck && age >= stuckFor:
		*p.memory.setbacks.of(device.Name) = setback{hash, state.fault}
		p.replaceLater(ctx, pod, hash)
	case state.reason != "":
		p.brokerFaults = append(p.brokerFaults, state.fault)
		if stuck {
			p.revisit(stuckFor - age)
		}
	case !state.ready:
	case age < crashloop.SteadyFor && p.memory.setbacks.peek(device.Name).hash == hash: // It may end as the last one did.
		p.starting++
		p.revisit(crashloop.SteadyFor - age)
	case age >= forgiveAfter:
		*p.memory.endings.of(pod.Name) = ending{}
	case p.memory.endings.peek(pod.Name).count > 0:
		p.revisit(forgiveAfter - age)
	}
}

// untilOffered returns how much longer it is no fault that the nodes do not offer a device.
func (p *pass) untilOffered(device *api.Instance) (wait time.Duration) {
	if device.Spec.Shared {
		wait = sharedOfferDelay + schedulingGrace - time.Since(device.CreationTimestamp.Time)
	}
	if !tenancy.IsRestricted(p.config) {
		return wait
	}
	inForce, _ := tenancy.Standing(p.config)
	if !inForce {
		return max(wait, schedulingGrace)
	}
	since := meta.FindStatusCondition(p.config.Status.Conditions, api.ConditionRestricted).LastTransitionTime
	return max(wait, schedulingGrace-time.Since(since.Time))
}

// replaceLater deletes a pod that has ended, after a wait that doubles with each of its forerunners.
func (p *pass) replaceLater(ctx context.Context, pod *corev1.Pod, hash string) {
	last := p.memory.endings.of(pod.Name)
	if last.hash != hash {
		*last = ending{hash: hash}
	}
	if last.uid != pod.UID {
		last.uid, last.at = pod.UID, time.Now()
		last.count++
	}
	const maxDoublings = 10
	if wait := min(firstReplacement<<min(last.count-1, maxDoublings), lastReplacement) - time.Since(last.at); wait > 0 {
		p.revisit(wait)
	} else {
		p.deletePod(ctx, pod)
	}
}

// showSetback keeps the last pod's failure in the status until a successor has proved itself.
func (p *pass) showSetback(device *api.Instance, hash string) {
	if last := p.memory.setbacks.of(device.Name); last.hash == hash && last.reason != "" {
		p.brokerFaults = append(p.brokerFaults, last.fault)
	}
}
