package kube

import (
	"cmp"
	"context"
	"errors"
	"math/rand/v2"
	"net/url"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/types"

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
	start         time.Time
	cause         string
	resumed       bool
	failures      int
	firstFailure  time.Time
	lastThrottled time.Time
	// hardFailures are all but an overload: 429s, and timeouts soon after one.
	// Storage may have been restored during them.
	hardFailures    int
	lastHardFailure time.Time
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
		earliest, next := time.Now().Add(retry.Max), time.Now().Add(interval+rand.N(interval/20+1)) //nolint:gosec // Jitter needs no secrecy.
		if p.storage.mismatch != nil {
			async.Sleep(ctx, retry.Max, nil)
			p.storage.confirm()
		}
		async.Sleep(ctx, time.Until(next), troubled)
		async.Sleep(ctx, time.Until(earliest), nil)
	}
}

func (p *Probe) failed(began time.Time, err error) {
	kind, cause := classify(err), text.Cut(err.Error(), api.MaxMessageBytes)
	now := time.Now()
	p.failures++
	if p.failures == 1 {
		p.firstFailure = now
	}
	if kind == failureThrottled {
		p.lastThrottled = now
	} else if !errors.Is(err, context.DeadlineExceeded) || now.Sub(p.lastThrottled) > overloadDoubt {
		p.hardFailures++
		p.lastHardFailure = now
	}
	if p.start.IsZero() {
		p.start = began
	}
	p.cause = cmp.Or(p.cause, cause)
	if p.failures < 2 || now.Sub(p.firstFailure) < p.options.Grace || kind == p.shown {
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
		p.client.watches.restartOlderThan(p.lastHardFailure)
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

// lastChange is the latest change that a watch has delivered. A restore of storage loses the end of
// history, so if it loses any change it loses this one, however soon the version catches up.
type lastChange struct {
	key   api.Key
	state objectState
}

// objectState is zero for an object that does not exist.
type objectState struct {
	uid     types.UID
	version string
}

func stateOf(meta metav1.ObjectMeta) objectState { return objectState{meta.UID, meta.ResourceVersion} }

// lastChangeIn returns nil for an empty snapshot.
func lastChangeIn[T any](event Event[T]) *lastChange {
	latest := &event.Item.Meta
	for i := range event.Snapshot {
		if meta := &event.Snapshot[i].Meta; parseVersion(meta.ResourceVersion) >= parseVersion(latest.ResourceVersion) {
			latest = meta
		}
	}
	if latest.Name == "" {
		return nil
	}
	w := &lastChange{key: api.Key{Namespace: latest.Namespace, Name: latest.Name}}
	if event.Kind != Deleted {
		w.state = stateOf(*latest)
	}
	return w
}

// restoreCheck makes the probe's read, and finds out from it whether storage was restored under
// watches that stayed open. No server tells them.
type restoreCheck struct {
	client  *Client
	version uint64
	// mismatch is a change with which storage disagreed at mismatchAt.
	mismatch   *lastChange
	mismatchAt time.Time
}

// read is a consistent list of one Configuration.
func (r *restoreCheck) read(ctx context.Context) error {
	gvr := r.client.Configurations().gvr
	// Taken first: a consistent read is at least as new as all that was seen before it began.
	floor, latest := r.client.watches.progress(gvr)
	floor = max(floor, r.version)
	call := request{verb: verbList, gvr: gvr, query: url.Values{"limit": {"1"}}, accept: acceptMetadataList}
	if latest != nil {
		call.key.Namespace = latest.key.Namespace
		call.query.Set("fieldSelector", fields.OneTermEqualSelector("metadata.name", latest.key.Name).String())
	}
	var stored objectState
	page, err := r.client.listPage(ctx, call, func(raw []byte) { stored = stateOf(decodeMeta(raw)) })
	if err != nil {
		return explain(gvr, err)
	}
	r.version = parseVersion(page.ResourceVersion)
	if r.version != 0 && r.version < floor {
		r.client.log.Warn("the API server's storage has gone back in time; listing everything again", "from", floor, "to", r.version)
		r.client.watches.restartOlderThan(time.Now())
	} else if latest != nil && latest.state != stored && latest != r.mismatch {
		r.mismatch, r.mismatchAt = latest, time.Now()
	}
	return nil
}

// confirm restarts the watches if a mismatch has lasted, so that no late event can explain it.
func (r *restoreCheck) confirm() {
	if r.mismatch == nil || time.Since(r.mismatchAt) < retryMax {
		return
	}
	if _, latest := r.client.watches.progress(r.client.Configurations().gvr); latest == r.mismatch {
		r.client.log.Warn("the API server's storage contradicts a watch; listing everything again", "configuration", latest.key.String())
		r.client.watches.restartOlderThan(time.Now())
	}
	r.mismatch = nil
}
