package health

import (
	"context"
	"log/slog"

	"k8s.io/apimachinery/pkg/types"

	"github.com/petiole/petiole/internal/inventory"
	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/kube"
)

// SendEvents sends them until ctx ends. It is not for an early agent.
func (m *Monitor) SendEvents(ctx context.Context) { m.recorder.Run(ctx) }

func (m *Monitor) record(notice kube.Notice) {
	if m.recorder != nil {
		m.recorder.Record(notice)
	}
}

// WarnOnNode sends a Warning Event about the Node.
func (m *Monitor) WarnOnNode(reason, message string) {
	m.record(kube.Notice{About: m.nodeReference(), Warning: true, Reason: reason, Message: message})
}

// Announce logs something about a Configuration, and sends it as an Event.
func (m *Monitor) Announce(notice inventory.Notice) {
	m.options.Log.Log(context.Background(), levelOf(notice.Warning), notice.Message, "reason", notice.Reason, "configuration", notice.Key.String())
	m.record(kube.Notice{
		About: configurationReference(notice.Key, notice.UID), Warning: notice.Warning, Reason: notice.Reason, Message: notice.Message,
	})
}

// TellPod logs something about a pod, and sends it as an Event if the pod's name is known.
func (m *Monitor) TellPod(pod api.Key, uid types.UID, warning bool, reason, message string) {
	m.options.Log.Log(context.Background(), levelOf(warning), message, "reason", reason, "pod", pod.String())
	if pod.Name != "" {
		about := kube.Reference{APIVersion: "v1", Kind: "Pod", Namespace: pod.Namespace, Name: pod.Name, UID: uid}
		m.record(kube.Notice{About: about, Warning: warning, Reason: reason, Message: message})
	}
}

func levelOf(warning bool) slog.Level {
	if warning {
		return slog.LevelWarn
	}
	return slog.LevelInfo
}

// nodeReference has the name for a UID, as the kubelet's has, so that kubectl describe finds the Event.
func (m *Monitor) nodeReference() kube.Reference {
	return kube.Reference{APIVersion: "v1", Kind: "Node", Name: m.options.Node, UID: types.UID(m.options.Node)}
}

func configurationReference(key api.Key, uid types.UID) kube.Reference {
	return kube.Reference{APIVersion: api.APIVersion, Kind: api.KindConfiguration, Namespace: key.Namespace, Name: key.Name, UID: uid}
}
