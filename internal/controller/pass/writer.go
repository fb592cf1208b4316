// Package pass has what the steps of a pass share. A pass brings one Configuration's objects up to date.
package pass

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/petiole/petiole/internal/base/work"
	"github.com/petiole/petiole/internal/controller/view"
)

const (
	// Burst and Interval pace the passes. One covers a whole Configuration, so a stream of changes is taken in batches.
	Burst, Interval = 20, 250 * time.Millisecond
	// RefusalRetry is short, so that a fault clears within seconds once its cause, such as a quota, is fixed.
	RefusalRetry = 2 * time.Second
	// RefusalsPerRetry keeps a thousand refused brokers from being a thousand requests each time.
	RefusalsPerRetry = 10
	// watchLag is how long a write is given to show in the view.
	watchLag = time.Second
	// maxClashes is how often an object that we created may be missing from the view before that is a fault.
	maxClashes = 30
)

// Operation is a kind of request. Operations are told apart by their address: the wording is only for people.
type Operation struct{ wording string }

// The operations of a pass.
var (
	CreatePod        = &Operation{"create pod"}
	DeletePod        = &Operation{"delete pod"}
	ReadPod          = &Operation{"read pod"}
	EvictPod         = &Operation{"evict pod"}
	CreateJob        = &Operation{"create Job"}
	DeleteJob        = &Operation{"delete Job"}
	NoteJob          = &Operation{"note the Job of"}
	ForgetJob        = &Operation{"forget the Job of"}
	AdoptBroker      = &Operation{"adopt"}
	CreateService    = &Operation{"create Service"}
	UpdateService    = &Operation{"update Service"}
	DeleteService    = &Operation{"delete Service"}
	ReleaseInstance  = &Operation{"release Instance"}
	DeleteInstance   = &Operation{"delete Instance"}
	WriteClass       = &Operation{"write DeviceClass"}
	DeleteClass      = &Operation{"delete DeviceClass"}
	CreateTemplate   = &Operation{"create ResourceClaimTemplate"}
	DeleteTemplate   = &Operation{"delete ResourceClaimTemplate"}
	WritePool        = &Operation{"publish the pool"}
	LabelNode        = &Operation{"label Node"}
	RemoveFinalizers = &Operation{"remove the finalizers of"}
)

// Action identifies a request from one pass to the next.
type Action struct {
	Operation *Operation
	// Object is the name of what the request is about.
	Object string
	// Detail, if set, tells requests about the same object apart.
	Detail string
}

// On returns the Action that applies o to the named object.
func (o *Operation) On(object string) Action { return Action{Operation: o, Object: object} }

func (a Action) String() string {
	return strings.TrimSpace(a.Operation.wording + " " + a.Object + " " + a.Detail)
}

// attempt is the outcome of the last try of an Action.
type attempt struct {
	at      time.Time
	refusal error
	// clashes counts the tries in a row that showed the view to be behind.
	clashes int
	// done is set if it went through, and maybeDone if that cannot be ruled out.
	done, maybeDone bool
}

// Writer makes the requests of one Configuration's passes, and knows when the next pass is due.
type Writer struct {
	// Events are about the Configuration.
	Events Events
	clock  *view.Clock
	log    *slog.Logger

	attempts Notes[Action, attempt]
	// refusals counts the retries since retriedAt that were refused again.
	refusals  int
	retriedAt time.Time

	// These two belong to the present pass.
	next   time.Duration
	outage error
}

// NewWriter returns a Writer that makes no request while clock is stopped.
func NewWriter(clock *view.Clock, events Events, log *slog.Logger) *Writer {
	return &Writer{clock: clock, Events: events, log: log}
}

// Begin starts a pass.
func (w *Writer) Begin() {
	w.attempts.Prune(nil)
	w.next, w.outage = 0, nil
}

// Result returns how soon another pass is due, or 0 if none is, and the outage that this one has met, if any.
func (w *Writer) Result() (next time.Duration, outage error) { return w.next, w.outage }

// Revisit asks for another pass within delay. It ignores a delay that has run out.
func (w *Writer) Revisit(delay time.Duration) {
	if delay > 0 && (w.next == 0 || delay < w.next) {
		w.next = max(delay, time.Millisecond)
	}
}

// Waiting reports whether some time is left. If so, it asks for a pass at the end of that time.
func (w *Writer) Waiting(left time.Duration) bool {
	w.Revisit(left)
	return left > 0
}

// Done reports whether the last try of an action went through.
func (w *Writer) Done(action Action) bool { return w.attempts.Of(action).done }

// MaybeDone is like Done, but also true if the outcome is not known.
func (w *Writer) MaybeDone(action Action) bool { return w.attempts.Peek(action).maybeDone }

// Write makes a request, unless the same action was tried a moment ago. It returns the API server's last refusal
// of the action, if any. Other failures only lead to another pass.
func (w *Writer) Write(action Action, request func() error) (refusal error) {
	last := w.attempts.Of(action)
	if wait := w.untilRetry(last); wait > 0 || w.outage != nil || !w.clock.Running() {
		w.Revisit(max(wait, Interval))
		return last.refusal
	}
	err := request()
	exists := apierrors.IsAlreadyExists(err)
	switch {
	case work.IsOutage(err) || errors.Is(err, context.Canceled):
		w.outage, last.maybeDone = err, true
	case exists && last.done && last.clashes < maxClashes: // We created it, and the view does not show it yet.
		last.at = time.Now()
		last.clashes++
		w.Revisit(watchLag)
	case IsRefusal(err) || exists && last.clashes > 1:
		if last.refusal != nil {
			w.refusals++
		}
		// The API server checks a quota before the name, so a refusal does not prove that an earlier try created nothing.
		refusal = fmt.Errorf("cannot %s: %w", action, err)
		*last = attempt{at: time.Now(), refusal: refusal, clashes: last.clashes, maybeDone: last.maybeDone || exists}
		w.Revisit(RefusalRetry)
	case err != nil: // The view is behind.
		*last = attempt{at: time.Now(), clashes: last.clashes + 1, maybeDone: exists}
		w.Revisit(watchLag)
	default:
		*last = attempt{at: time.Now(), done: true, maybeDone: true}
		w.log.Info("done", "action", action.String())
		w.Revisit(watchLag)
	}
	return last.refusal
}

func (w *Writer) untilRetry(last *attempt) time.Duration {
	if time.Since(w.retriedAt) >= RefusalRetry {
		w.retriedAt, w.refusals = time.Now(), 0
	}
	if last.refusal == nil {
		return watchLag - time.Since(last.at)
	}
	wait := RefusalRetry - time.Since(last.at)
	if w.refusals >= RefusalsPerRetry {
		return max(wait, RefusalRetry-time.Since(w.retriedAt))
	}
	return wait
}

// CleanUp is Write for housekeeping, whose refusal no condition shows. Each new refusal is an Event.
func (w *Writer) CleanUp(action Action, request func() error) {
	before := w.attempts.Of(action).refusal
	refusal := w.Write(action, request)
	if refusal != nil && (before == nil || refusal.Error() != before.Error()) {
		w.log.Warn("refused", "error", refusal)
		w.Events.Warn("CleanupRefused", refusal.Error())
	}
}

// IsRefusal reports whether err is neither an outage nor the sign of a view that is behind.
func IsRefusal(err error) bool {
	return err != nil && !work.IsOutage(err) && !errors.Is(err, context.Canceled) &&
		!apierrors.IsNotFound(err) && !apierrors.IsConflict(err) && !apierrors.IsAlreadyExists(err)
}
