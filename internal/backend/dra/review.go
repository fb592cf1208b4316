package dra

import (
	"context"
	"errors"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"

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
	woken    async.Signal
	// due is when to look up each ResourceClaim that has no living pod.
	due map[types.UID]time.Time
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
	due := map[types.UID]time.Time{}
	for _, claim := range claims {
		if pod := pods[string(claim.PodUID)]; pod != nil && !pod.Finished() {
			continue
		}
		at, known := r.due[claim.UID]
		if isRecalled := claim.Holds && claim.PodUID == ""; !known && !isRecalled {
			at = time.Now().Add(unprepareWait)
		}
		if !at.After(time.Now()) {
			at = time.Now().Add(unprepareWait)
			if r.lookUp(ctx, claim) != nil {
				at = time.Now().Add(work.LastRetry)
			}
		}
		due[claim.UID], next = at, async.Earlier(next, at)
	}
	r.due = due
	return next
}

func runs(pod *kube.Pod, container string) bool { return pod != nil && pod.Runs(container) }

func (r *reviewer) lookUp(ctx context.Context, standing ledger.Standing) error {
	claim, err := r.preparer.fetch(ctx, standing.Reference)
	if err != nil && !apierrors.IsNotFound(err) && !errors.Is(err, errReplaced) {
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
	r.state.Tell(ctx, func(s *loopState) { s.ledger.Unprepare(standing.UID) })
	return nil
}
