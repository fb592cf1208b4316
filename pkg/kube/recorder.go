package kube

import (
	"context"
	"errors"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"

	"github.com/petiole/petiole/internal/base/async"
	"github.com/petiole/petiole/internal/base/text"
)

const (
	// These are the limits of events.k8s.io, which shows the same objects.
	maxEventMessageBytes = 1024
	maxEventReasonBytes  = 128

	// eventGap spreads out the backlog of an outage.
	eventGap = 10 * time.Millisecond
	// forbiddenPause is how long Events that we lack the right to write make way for others.
	forbiddenPause = 30 * time.Second
)

// Reference names the object that an Event is about. kubectl describe finds Events by its UID.
type Reference struct {
	APIVersion string    `json:"apiVersion,omitempty"`
	Kind       string    `json:"kind,omitempty"`
	Namespace  string    `json:"namespace,omitempty"`
	Name       string    `json:"name,omitempty"`
	UID        types.UID `json:"uid,omitempty"`
}

// Notice is something that happened to an object.
type Notice struct {
	About   Reference
	Warning bool
	// Reason is one word in CamelCase. Message is cut to 1,024 bytes.
	Reason, Message string
}

// RecorderOptions names the source of Events.
type RecorderOptions struct {
	Component, Node string
}

// Recorder writes Notices as Events, with the rights to create and patch. It keeps up to 4,096
// through an outage, with their true times, and folds repeats into a count. Each object and reason
// gets ten writes at once and then one a minute, so that no flood holds up other Events.
type Recorder struct {
	client  *Client
	events  Resource[coreEvent]
	options RecorderOptions
	wake    async.Signal

	mu      sync.Mutex
	backlog *backlog
}

// NewRecorder returns a recorder that keeps Notices until Run sends them.
func NewRecorder(c *Client, options RecorderOptions) (*Recorder, error) {
	if c == nil {
		return nil, errors.New("a recorder needs a client")
	}
	return &Recorder{
		client: c, events: NewResource[coreEvent](c, coreResource("events")), options: options,
		wake: async.NewSignal(), backlog: newBacklog(),
	}, nil
}

// Record never blocks.
func (r *Recorder) Record(notice Notice) {
	about := topic{about: notice.About, warning: notice.Warning, reason: text.Cut(notice.Reason, maxEventReasonBytes)}
	message := text.Cut(notice.Message, maxEventMessageBytes)
	r.mu.Lock()
	r.backlog.add(about, message, time.Now())
	r.mu.Unlock()
	r.wake.Raise()
}

// Run sends Events until ctx ends. Call it once.
func (r *Recorder) Run(ctx context.Context) {
	retry := async.Backoff{Min: retryMin, Max: retryMax}
	shown := noFailure
	for ctx.Err() == nil {
		r.mu.Lock()
		next, wait := r.backlog.next(time.Now())
		r.mu.Unlock()
		if next == nil {
			r.logDropped()
			async.Sleep(ctx, wait, r.wake)
			continue
		}
		recovered := r.client.Recovered()
		err := async.Guard(func() error { return r.send(ctx, next) })
		if ctx.Err() != nil {
			return
		}
		kind := classify(err)
		if err != nil && kind != shown && kind != next.series.failure {
			r.client.log.Warn("cannot write an Event", "reason", next.topic.reason, "object", next.topic.about.Name, "error", err)
		}
		shown = kind
		r.mu.Lock()
		next.series.failure = kind
		again := worthRetrying(err)
		switch {
		case !again:
			r.backlog.finish(next, err == nil, time.Now())
		case kind == failureForbidden:
			r.backlog.postpone(next, time.Now().Add(forbiddenPause))
		default:
			r.backlog.postpone(next, time.Now())
		}
		r.mu.Unlock()
		if again {
			async.Sleep(ctx, retry.Next(), recovered)
		} else {
			retry.Reset()
			async.Sleep(ctx, eventGap, nil)
		}
	}
}

func (r *Recorder) logDropped() {
	r.mu.Lock()
	lost := r.backlog.lost
	r.backlog.lost = 0
	r.mu.Unlock()
	if lost > 0 {
		r.client.log.Warn("Events were dropped, because too many were waiting", "dropped", lost)
	}
}

func worthRetrying(err error) bool {
	switch classify(err) {
	case noFailure, failurePanic, failureOther:
		return false
	case failureNotFound, failureRefused:
		// A reply without a Status comes from a proxy that cannot reach the API server.
		return apierrors.IsUnexpectedServerError(err)
	default:
		return !apierrors.HasStatusCause(err, "NamespaceTerminating")
	}
}
