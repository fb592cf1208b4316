package pass

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/petiole/petiole/internal/base/text"
	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/kube"
)

// maxMessageBytes is small because every agent gets each change of a Configuration's status.
const maxMessageBytes = 2048

// Condition returns a condition, still without a type, whose message is short enough for a status.
func Condition(status metav1.ConditionStatus, reason, message string) metav1.Condition {
	return metav1.Condition{Status: status, Reason: reason, Message: text.Cut(message, maxMessageBytes)}
}

// Events records Events about one Configuration. It records none if Config is nil.
type Events struct {
	Recorder *kube.Recorder
	Config   *api.Configuration
}

// Warn records a Warning.
func (e Events) Warn(reason, message string) { e.record(true, reason, message) }

// Inform records a Normal Event.
func (e Events) Inform(reason, message string) { e.record(false, reason, message) }

func (e Events) record(warning bool, reason, message string) {
	if c := e.Config; c != nil {
		e.Recorder.Record(kube.Notice{Warning: warning, Reason: reason, Message: message, About: kube.Reference{
			APIVersion: api.APIVersion, Kind: api.KindConfiguration, Namespace: c.Namespace, Name: c.Name, UID: c.UID,
		}})
	}
}
