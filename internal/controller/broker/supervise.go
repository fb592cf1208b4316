package broker

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/types"

	"github.com/petiole/petiole/internal/contract/crashloop"
	"github.com/petiole/petiole/internal/contract/tenancy"
	"github.com/petiole/petiole/internal/controller/akri"
	"github.com/petiole/petiole/internal/controller/pass"
	"github.com/petiole/petiole/internal/controller/view"
	"github.com/petiole/petiole/pkg/api"
)

const (
	minBackoff, maxBackoff = time.Second, 5 * time.Minute
	// resetBackoffAfter is how long a broker must run before the failures of those before it are forgotten.
	resetBackoffAfter = time.Minute
	// stuckFor is how long a shared device's broker stays unschedulable before another node is tried.
	stuckFor = time.Minute
	// sharedOfferDelay is the longest that agents wait before they offer the device of a new shared Instance.
	sharedOfferDelay = 10 * time.Second
)

// backoff counts the pods of one name and hash that had to be replaced. uid and at are about the last of them.
type backoff struct {
	hash  string
	count int
	uid   types.UID
	at    time.Time
}

// lastFailure is why a device's last broker was replaced.
type lastFailure struct {
	hash  string
	fault fault
}

// supervise reports on a broker that is on a right node, and replaces it if need be. canMove says whether another node would do.
func (r *Runner) supervise(ctx context.Context, device *api.Instance, version akri.BrokerVersion, pod *corev1.Pod, canMove func() bool) {
	progress, writer := r.progress, r.progress.writer
	upToDate := version.Keeps(pod.Annotations[hashAnnotation])
	if upToDate {
		annotate(ctx, progress, pass.AdoptBroker, r.podAPI, pod, hashAnnotation, version.Hash)
	}
	state := diagnose(pod)
	if wait := r.untilOffered(device); wait > 0 && state.reason == reasonUnschedulable && view.SchedulerLacks(pod, akri.ResourceName(device)) {
		state.fault, state.recheck = fault{}, wait
	}
	writer.Revisit(state.recheck)
	if !state.ready || state.ended || pod.DeletionTimestamp != nil {
		progress.starting++
	}
	stuck := pod.Spec.NodeName == "" && state.reason != "" && canMove()
	switch age := time.Since(pod.CreationTimestamp.Time); {
	case pod.DeletionTimestamp != nil:
	case !upToDate:
		progress.starting++
		remove(ctx, progress, pass.DeletePod, r.podAPI, pod)
	case state.ended || stuck && age >= stuckFor:
		*r.lastFailures.Of(device.Name) = lastFailure{version.Hash, state.fault}
		r.deleteAfterBackoff(ctx, pod, version.Hash)
	case state.reason != "":
		progress.fail(state.fault)
		if stuck {
			writer.Revisit(stuckFor - age)
		}
	case !state.ready:
	case age < crashloop.SteadyFor && r.lastFailures.Peek(device.Name).hash == version.Hash: // It may fail as the last one did.
		progress.starting++
		writer.Revisit(crashloop.SteadyFor - age)
	case age >= resetBackoffAfter:
		*r.backoffs.Of(pod.Name) = backoff{}
	case r.backoffs.Peek(pod.Name).count > 0:
		writer.Revisit(resetBackoffAfter - age)
	}
}

// untilOffered returns how much longer the agents may rightly take to offer a device.
func (r *Runner) untilOffered(device *api.Instance) (wait time.Duration) {
	if device.Spec.Shared {
		wait = sharedOfferDelay + schedulingGrace - time.Since(device.CreationTimestamp.Time)
	}
	if !tenancy.IsRestricted(r.config) {
		return wait
	}
	inForce, _ := tenancy.Standing(r.config)
	if !inForce {
		return max(wait, schedulingGrace)
	}
	since := meta.FindStatusCondition(r.config.Status.Conditions, api.ConditionRestricted).LastTransitionTime
	return max(wait, schedulingGrace-time.Since(since.Time))
}

// deleteAfterBackoff waits twice as long for each pod of the same name that has failed before.
func (r *Runner) deleteAfterBackoff(ctx context.Context, pod *corev1.Pod, hash string) {
	last := r.backoffs.Of(pod.Name)
	if last.hash != hash {
		*last = backoff{hash: hash}
	}
	if last.uid != pod.UID {
		last.uid, last.at = pod.UID, time.Now()
		last.count++
	}
	const maxDoublings = 10
	wait := min(minBackoff<<min(last.count-1, maxDoublings), maxBackoff)
	if !r.progress.writer.Waiting(wait - time.Since(last.at)) {
		remove(ctx, r.progress, pass.DeletePod, r.podAPI, pod)
	}
}

// showLastFailure keeps the last pod's failure in the status until its successor runs steadily.
func (r *Runner) showLastFailure(device *api.Instance, hash string) {
	if last := r.lastFailures.Of(device.Name); last.hash == hash && last.fault.reason != "" {
		r.progress.fail(last.fault)
	}
}
