package kube

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/petiole/petiole/pkg/api"
)

// coreEvent is a core/v1 Event.
type coreEvent struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	eventProgress
	InvolvedObject     Reference   `json:"involvedObject"`
	Type               string      `json:"type"`
	Reason             string      `json:"reason"`
	FirstTimestamp     metav1.Time `json:"firstTimestamp"`
	Source             eventSource `json:"source"`
	ReportingComponent string      `json:"reportingComponent"`
	ReportingInstance  string      `json:"reportingInstance"`
}

// eventProgress is the part of an Event that a repeat changes.
type eventProgress struct {
	Message       string      `json:"message"`
	Count         int32       `json:"count"`
	LastTimestamp metav1.Time `json:"lastTimestamp"`
}

type eventSource struct {
	Component string `json:"component,omitempty"`
	Host      string `json:"host,omitempty"`
}

func (r *Recorder) send(ctx context.Context, w *write) error {
	key := api.Key{Namespace: cmp.Or(w.topic.about.Namespace, metav1.NamespaceDefault), Name: w.name}
	progress := eventProgress{Message: w.message, Count: w.count, LastTimestamp: metav1.NewTime(w.last)}
	patch, err := json.Marshal(progress)
	if err != nil {
		return err
	}
	if w.stored {
		// Events expire, so the one to patch may be gone.
		if err := r.events.MergePatch(ctx, key, patch, ""); !apierrors.IsNotFound(err) {
			return err
		}
	}
	event := &coreEvent{
		TypeMeta:      metav1.TypeMeta{APIVersion: "v1", Kind: "Event"},
		ObjectMeta:    metav1.ObjectMeta{Namespace: key.Namespace, Name: key.Name},
		eventProgress: progress, InvolvedObject: w.topic.about, Type: "Normal", Reason: w.topic.reason,
		FirstTimestamp:     metav1.NewTime(w.first),
		Source:             eventSource{Component: r.options.Component, Host: r.options.Node},
		ReportingComponent: r.options.Component, ReportingInstance: r.options.Node,
	}
	if w.topic.warning {
		event.Type = "Warning"
	}
	_, err = r.events.Create(ctx, event)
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
