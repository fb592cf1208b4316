package agent

import (
	"context"
	"log/slog"

	"k8s.io/apimachinery/pkg/types"

	"github.com/petiole/petiole/internal/base/async"
	"github.com/petiole/petiole/internal/inventory"
	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/configmap"
	"github.com/petiole/petiole/pkg/kube"
)

// record sends an Event, unless this is an early agent.
func (a *Agent) record(notice kube.Notice) {
	if a.cluster != nil {
		a.cluster.recorder.Record(notice)
	}
}

func (a *Agent) healthChanged(c *check, found finding) {
	if a.cluster == nil {
		return
	}
	a.cluster.report.changed()
	// An outage gets one Event at its end. Its failing watches are part of it.
	if !found.passed() && c != checkAPI && c != checkWatches {
		a.record(kube.Notice{About: a.nodeReference(), Warning: true, Reason: c.reason, Message: "Petiole agent: " + found.message})
	}
}

// nodeReference has the name for a UID, as the kubelet's has, so that kubectl describe finds the Event.
func (a *Agent) nodeReference() kube.Reference {
	return kube.Reference{APIVersion: "v1", Kind: "Node", Name: a.options.Node, UID: types.UID(a.options.Node)}
}

func configurationReference(key api.Key, uid types.UID) kube.Reference {
	return kube.Reference{APIVersion: api.APIVersion, Kind: api.KindConfiguration, Namespace: key.Namespace, Name: key.Name, UID: uid}
}

func (a *Agent) announce(notice inventory.Notice) {
	level := slog.LevelInfo
	if notice.Warning {
		level = slog.LevelWarn
	}
	a.log.Log(context.Background(), level, notice.Message, "reason", notice.Reason, "configuration", notice.Key.String())
	a.record(kube.Notice{
		About: configurationReference(notice.Key, notice.UID), Warning: notice.Warning, Reason: notice.Reason, Message: notice.Message,
	})
}

// panicked counts and reports a recovered panic. about is nil if no one Configuration caused it.
func (a *Agent) panicked(where string, about *configmap.Entry, err error) {
	a.metrics.panics.WithLabelValues(where).Inc()
	log, subject := a.log, a.nodeReference()
	if about != nil {
		log, subject = log.With("configuration", about.Key.String()), configurationReference(about.Key, about.UID)
	}
	if recovered := async.Panicked(err); recovered != nil {
		log = log.With("stack", string(recovered.Stack))
	}
	log.Error("recovered from a panic", "where", where, "error", err)
	a.record(kube.Notice{About: subject, Warning: true, Reason: "PanicRecovered",
		Message: "on node " + a.options.Node + ", in " + where + ": " + err.Error()})
}
