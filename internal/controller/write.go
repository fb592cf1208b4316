package controller

import (
	"context"
	"errors"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/petiole/petiole/internal/base/work"
)

const (
	// refusalRetry clears a fault within seconds of its cause, such as a quota, being mended.
	refusalRetry = 2 * time.Second
	// refusalsPerRetry keeps a thousand refused brokers from being a thousand requests each time.
	refusalsPerRetry = 10
	// watchLag is how long a write is given to show in the view.
	watchLag = time.Second
	// lagClashes is how often our own object may be in the way, unseen, before that is a fault.
	lagClashes = 30
)

// attempt is the outcome of the last write to one object.
type attempt struct {
	at      time.Time
	refusal string
	clashes int
	// done is set if it went through, and possible if it may have.
	done, possible bool
}

// write makes one change to the object that what describes. It returns why the API server refuses
// it, if it does, and does not ask again sooner than that makes sense.
func (p *pass) write(what string, change func() error) (refusal string) {
	m := p.memory
	last := m.attempts.of(what)
	if time.Since(m.retriedAt) >= refusalRetry {
		m.retriedAt, m.refusals = time.Now(), 0
	}
	wait := watchLag - time.Since(last.at)
	if last.refusal != "" {
		wait = refusalRetry - time.Since(last.at)
		if m.refusals >= refusalsPerRetry {
			wait = max(wait, refusalRetry-time.Since(m.retriedAt))
		}
	}
	if wait > 0 || p.outage != nil || !p.clock.running() {
		p.revisit(max(wait, passInterval))
		return last.refusal
	}
	switch err := change(); {
	case work.IsOutage(err) || errors.Is(err, context.Canceled):
		p.outage, last.possible = err, true
	case apierrors.IsAlreadyExists(err) && last.done && last.clashes < lagClashes: // It is our own.
		last.at = time.Now()
		last.clashes++
		p.revisit(watchLag)
	case isRefusal(err) || apierrors.IsAlreadyExists(err) && last.clashes > 1:
		if last.refusal != "" {
			m.refusals++
		}
		// A full quota is checked ahead of the name, so a refusal does not say that an earlier try made nothing.
		possible := last.possible || apierrors.IsAlreadyExists(err)
		*last = attempt{at: time.Now(), refusal: "cannot " + what + ": " + err.Error(), clashes: last.clashes, possible: possible}
		p.revisit(refusalRetry)
	case err != nil: // The view is behind.
		*last = attempt{at: time.Now(), clashes: last.clashes + 1, possible: apierrors.IsAlreadyExists(err)}
		p.revisit(watchLag)
	default:
		*last = attempt{at: time.Now(), done: true, possible: true}
		p.log.Info("done", "action", what, "configuration", p.key.String())
		p.revisit(watchLag)
	}
	return last.refusal
}

// tidy is write for housekeeping, whose refusal is an Event and no condition.
func (p *pass) tidy(what string, change func() error) {
	before := p.memory.attempts.of(what).refusal
	if refusal := p.write(what, change); refusal != "" && refusal != before {
		p.log.Warn("refused", "configuration", p.key.String(), "error", refusal)
		p.notify(true, "CleanupRefused", refusal)
	}
}

func isRefusal(err error) bool {
	return err != nil && !work.IsOutage(err) && !errors.Is(err, context.Canceled) &&
		!apierrors.IsNotFound(err) && !apierrors.IsConflict(err) && !apierrors.IsAlreadyExists(err)
}

// exactly keeps a deletion from hitting a later object of the same name.
func exactly(object metav1.Object) metav1.Preconditions {
	return metav1.Preconditions{UID: new(object.GetUID())}
}
