package kube

import (
	"cmp"
	"context"
	"errors"
	"math/rand/v2"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/petiole/petiole/internal/base/async"
	"github.com/petiole/petiole/internal/base/text"
	"github.com/petiole/petiole/pkg/api"
)

const (
	defaultProbeInterval = 30 * time.Second
	defaultProbeGrace    = 10 * time.Second
)

// ProbeOptions tunes a Probe.
type ProbeOptions struct {
	// Interval is the least time between probes while all is well. Zero means 30 s.
	Interval time.Duration
	// Grace is how long failures must go on to count as an outage. Zero means 10 s.
	Grace time.Duration
	// OutageStart and OutageCause carry on an outage that an earlier process saw begin.
	OutageStart time.Time
	OutageCause string
	// OnChange is called from Run when the status changes, or the kind of cause. Until its first
	// call the status is Unknown.
	OnChange func(Availability)
}

// Availability says whether the API can be used.
type Availability struct {
	Status metav1.ConditionStatus
	// Since is the outage's first failure when False, and the first success when True.
	Since time.Time
	// Cause says why the status is False now.
	Cause string
	// Ended is the outage that this change to True ends, if any.
	Ended *api.Outage
}

// Probe finds out whether the API can be used, by a consistent list of one Configuration. That needs
// storage, credentials, rights and the CRD alike. It also has the client's watches list again after
// an outage, and when it sees that storage has gone back in time.
type Probe struct {
	client  *Client
	options ProbeOptions

	status  metav1.ConditionStatus
	shown   failure
	storage restoreCheck

	// The present run of failures. If resumed, its start and cause come from an earlier process.
	start                     time.Time
	cause                     string
	resumed                   bool
	failures                  int
	firstFailure, lastFailure time.Time
	// hardFailures are all but throttling. Storage may have been restored during them.
	hardFailures int
}

// NewProbe returns a probe that has not started.
func NewProbe(c *Client, options ProbeOptions) (*Probe, error) {
	if c == nil || options.OnChange == nil {
		return nil, errors.New("a probe needs a client and an OnChange function")
	}
	if options.Interval < 0 || options.Grace < 0 {
		return nil, errors.New("a probe's interval and grace time cannot be negative")
	}
	options.Interval = cmp.Or(options.Interval, defaultProbeInterval)
	options.Grace = cmp.Or(options.Grace, defaultProbeGrace)
	p := &Probe{client: c, options: options, status: metav1.ConditionUnknown, storage: restoreCheck{client: c}}
	if !options.OutageStart.IsZero() {
		p.start, p.cause, p.resumed = options.OutageStart, text.Cut(options.OutageCause, api.MaxMessageBytes), true
	}
	return p, nil
}

// Run probes until ctx ends. Call it once.
func (p *Probe) Run(ctx context.Context) {
	interval := p.options.Interval
	retry := async.Backoff{Min: min(time.Second, interval), Max: min(retryMax, interval)}
	for ctx.Err() == nil {
		began, recovered := time.Now(), p.client.Recovered()
		err := async.Guard(func() error { return p.storage.read(ctx) })
		if ctx.Err() != nil {
			return
		}
		if err != nil {
			p.failed(began, err)
			async.Sleep(ctx, retry.Next(), recovered)
			continue
		}
		// Another request's failure brings the next probe forward, but to no sooner than retry.Max from now.
		troubled := p.client.health.nextFailure()
		p.succeeded()
		retry.Reset()
		async.Sleep(ctx, retry.Max, nil)
		p.storage.confirm()
		async.Sleep(ctx, interval-retry.Max+rand.N(interval/20+1), troubled) //nolint:gosec // Jitter needs no secrecy.
	}
}

func (p *Probe) failed(began time.Time, err error) {
	kind, cause := classify(err), text.Cut(err.Error(), api.MaxMessageBytes)
	p.lastFailure = time.Now()
	p.failures++
	if p.failures == 1 {
		p.firstFailure = p.lastFailure
	}
	if kind != failureThrottled {
		p.hardFailures++
	}
	if p.start.IsZero() {
		p.start = began
	}
	p.cause = cmp.Or(p.cause, cause)
	if p.failures < 2 || p.lastFailure.Sub(p.firstFailure) < p.options.Grace || kind == p.shown {
		return
	}
	p.shown = kind
	p.client.log.Warn("the API is unavailable", "since", p.start, "cause", cause)
	p.change(Availability{Status: metav1.ConditionFalse, Since: p.start, Cause: cause})
}

func (p *Probe) succeeded() {
	// Watches can stay open while storage is replaced, and its version may have caught up since.
	// A blip or an overload is no sign of that, and a fleet's lists would only make it worse.
	if p.hardFailures >= 2 {
		p.client.watches.restartOlderThan(p.lastFailure)
	}
	now := Availability{Status: metav1.ConditionTrue, Since: time.Now()}
	if p.status == metav1.ConditionFalse || p.resumed {
		// A board without a clock battery can boot into the past.
		lasted := max(now.Since.Sub(p.start), 0).Round(time.Millisecond)
		now.Ended = &api.Outage{Start: metav1.NewTime(p.start), Duration: metav1.Duration{Duration: lasted}, Cause: p.cause}
		p.client.log.Info("the API is available again", "outage", lasted)
	}
	p.start, p.cause, p.resumed, p.failures, p.hardFailures, p.shown = time.Time{}, "", false, 0, 0, noFailure
	if p.status != metav1.ConditionTrue {
		p.change(now)
	}
}

func (p *Probe) change(to Availability) {
	p.status = to.Status
	callBack(p.client.log, func() { p.options.OnChange(to) })
}
