package dra

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/petiole/petiole/internal/agent/health"
	"github.com/petiole/petiole/internal/backend"
	"github.com/petiole/petiole/internal/backend/dra/ledger"
	"github.com/petiole/petiole/internal/base/async"
	"github.com/petiole/petiole/internal/base/loop"
	"github.com/petiole/petiole/internal/base/work"
	"github.com/petiole/petiole/pkg/kube"
)

const (
	// reviewDelay gathers a burst of pod events.
	reviewDelay = 50 * time.Millisecond
	// unprepareWait outlasts the minute between a kubelet's own searches for ResourceClaims to unprepare.
	unprepareWait = 2 * time.Minute
)

// reviewer checks the ledger against this node's pods. It frees what the kubelet has forgotten to unprepare, and
// prepares again what is known only from an Instance, since the kubelet does not ask twice.
type reviewer struct {
	state    loop.Owned[*loopState]
	pods     *backend.Pods
	preparer *preparer
	health   *health.Monitor
	woken    async.Signal
	// wait is how long the kubelet is given to unprepare.
	wait time.Duration
	// due has each ResourceClaim that has no living pod.
	due map[types.UID]appointment
	// recalled has those that an Instance told of. The kubelet may have unprepared them already, so none waits for it.
	// Each has the pod that it was found to be for; the kubelet prepares it anew for another.
	recalled map[types.UID]types.UID
}

// appointment is when to look up a ResourceClaim, and why the last try failed.
type appointment struct {
	// pod is the one that it had then. A look that finds its pod starts afresh.
	pod     types.UID
	at      time.Time
	failure error
}

func (r *reviewer) run(ctx context.Context) {
	for ctx.Err() == nil {
		var again <-chan time.Time
		if next := r.review(ctx); !next.IsZero() {
			again = time.After(time.Until(next))
		}
		select {
		case <-ctx.Done():
		case <-again:
		case <-r.woken:
			async.Sleep(ctx, reviewDelay, nil)
		}
	}
}

// review returns when the next one is due, or zero if only a change can call for one.
func (r *reviewer) review(ctx context.Context) (next time.Time) {
	pods := r.pods.Snapshot()
	if pods == nil {
		return next
	}
	claims, _ := loop.Ask(ctx, r.state, func(s *loopState) []ledger.Standing { // It fails only at shutdown, or by a reported panic.
		if s.specs.NoteApplied(s.ledger, s.ledger.SpecNames()) {
			s.ledger.NoteIgnoredSpecs(func(uid types.UID, container string) bool { return runs(pods[string(uid)], container) })
		}
		return s.ledger.Claims()
	})
	due := map[types.UID]appointment{}
	recalled := map[types.UID]types.UID{}
	var failure error
	for _, claim := range claims {
		recalledFor, wasRecalled := r.recalled[claim.UID]
		isRecalled := claim.Holds && claim.PodUID == "" || wasRecalled && (recalledFor == "" || recalledFor == claim.PodUID)
		if isRecalled {
			recalled[claim.UID] = claim.PodUID
		}
		if pod := pods[string(claim.PodUID)]; pod != nil && !pod.Finished() {
			continue
		}
		planned, known := r.due[claim.UID]
		if !known || planned.pod != claim.PodUID {
			planned = appointment{}
			if !isRecalled {
				planned.at = time.Now().Add(r.wait)
			}
		}
		if !planned.at.After(time.Now()) {
			planned = r.visit(ctx, claim)
		}
		planned.pod = claim.PodUID
		due[claim.UID], next, failure = planned, async.Earlier(next, planned.at), cmp.Or(failure, planned.failure)
	}
	r.due, r.recalled = due, recalled
	if ctx.Err() == nil {
		r.health.SetUnlessOutage(health.Claims, failure)
	}
	return next
}

func (r *reviewer) visit(ctx context.Context, claim ledger.Standing) appointment {
	err := r.lookUp(ctx, claim)
	if err == nil {
		return appointment{at: time.Now().Add(r.wait)}
	}
	again := appointment{at: time.Now().Add(min(r.wait, work.LastRetry))}
	if !errors.Is(err, errNoPod) { // That is only a watch that is behind.
		again.failure = fmt.Errorf("ResourceClaim %s/%s can be neither freed nor restored: %w", claim.Namespace, claim.Name, err)
	}
	return again
}

func runs(pod *kube.Pod, container string) bool { return pod != nil && pod.Runs(container) }

func (r *reviewer) lookUp(ctx context.Context, standing ledger.Standing) error {
	claim, err := r.preparer.fetch(ctx, standing.Reference)
	if err != nil && !isGone(err) {
		return err
	}
	if err == nil && r.preparer.podOf(claim) != nil {
		if standing.Holds {
			_, err = r.preparer.grant(ctx, claim)
		}
		return err
	}
	// The watch may be behind, and only a consistent list proves that no pod of this node has it.
	if err == nil {
		pods, err := r.pods.ListUnfinished(ctx)
		if err != nil {
			return err
		}
		for _, pod := range pods {
			if claim.IsReservedFor(pod.UID) {
				return errNoPod
			}
		}
	}
	r.state.Tell(ctx, func(s *loopState) {
		if slices.Contains(s.ledger.Claims(), standing) { // Or else it has been prepared for a new pod meanwhile.
			s.ledger.Unprepare(standing.UID)
		}
	})
	return nil
}
