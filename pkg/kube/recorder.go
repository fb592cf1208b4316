package kube

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/petiole/petiole/internal/base/async"
	"github.com/petiole/petiole/internal/base/text"
	"github.com/petiole/petiole/pkg/api"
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
	backlog backlog
}

// NewRecorder returns a recorder that keeps Notices until Run sends them.
func NewRecorder(c *Client, options RecorderOptions) (*Recorder, error) {
	if c == nil {
		return nil, errors.New("a recorder needs a client")
	}
	return &Recorder{
		client: c, events: NewResource[coreEvent](c, coreResource("events")), options: options,
		wake: async.NewSignal(), backlog: backlog{topics: map[topic]*series{}},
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
			r.client.log.Warn("cannot write an Event", "reason", next.series.topic.reason, "object", next.series.topic.about.Name, "error", err)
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

// coreEvent is a core/v1 Event.
type coreEvent struct {
	metav1.TypeMeta    `json:",inline"`
	metav1.ObjectMeta  `json:"metadata"`
	Message            string      `json:"message"`
	Count              int32       `json:"count"`
	InvolvedObject     Reference   `json:"involvedObject"`
	Type               string      `json:"type"`
	Reason             string      `json:"reason"`
	FirstTimestamp     metav1.Time `json:"firstTimestamp"`
	LastTimestamp      metav1.Time `json:"lastTimestamp"`
	Source             eventSource `json:"source"`
	ReportingComponent string      `json:"reportingComponent"`
	ReportingInstance  string      `json:"reportingInstance"`
}

type eventSource struct {
	Component string `json:"component,omitempty"`
	Host      string `json:"host,omitempty"`
}

func (r *Recorder) send(ctx context.Context, w *write) error {
	topic := w.series.topic
	key := api.Key{Namespace: cmp.Or(topic.about.Namespace, metav1.NamespaceDefault), Name: w.name}
	last := metav1.NewTime(w.last)
	patch := Object{"message": w.message, "count": w.count, "lastTimestamp": last}.JSON()
	if w.stored {
		// Events expire, so the one to patch may be gone.
		if err := r.events.MergePatch(ctx, key, patch, ""); !apierrors.IsNotFound(err) {
			return err
		}
	}
	event := &coreEvent{
		TypeMeta:       metav1.TypeMeta{APIVersion: "v1", Kind: "Event"},
		ObjectMeta:     metav1.ObjectMeta{Namespace: key.Namespace, Name: key.Name},
		InvolvedObject: topic.about, Type: "Normal", Reason: topic.reason, Message: w.message,
		Count: w.count, FirstTimestamp: metav1.NewTime(w.first), LastTimestamp: last,
		Source:             eventSource{Component: r.options.Component, Host: r.options.Node},
		ReportingComponent: r.options.Component, ReportingInstance: r.options.Node,
	}
	if topic.warning {
		event.Type = "Warning"
	}
	_, err := r.events.Create(ctx, event)
	if apierrors.IsAlreadyExists(err) {
		return r.events.MergePatch(ctx, key, patch, "") // An earlier try was stored, and its reply lost.
	}
	return err
}

// eventName is valid whatever the object is called. It sorts by time, and differs between nodes.
func eventName(object string, now time.Time) string {
	suffix := fmt.Sprintf(".%x%04x", uint64(now.UnixNano()), rand.N(1<<16)) //nolint:gosec // It needs no secrecy.
	prefix := strings.TrimRight(object[:min(len(object), validation.DNS1123SubdomainMaxLength-len(suffix))], ".-")
	if len(validation.IsDNS1123Subdomain(prefix)) > 0 {
		prefix = "event"
	}
	return prefix + suffix
}
