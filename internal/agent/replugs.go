package agent

import (
	"k8s.io/apimachinery/pkg/types"

	"github.com/petiole/petiole/internal/agent/health"
	"github.com/petiole/petiole/internal/backend"
	"github.com/petiole/petiole/internal/backend/follow"
	"github.com/petiole/petiole/pkg/api"
)

// The values of the label result in petiole_replugs_total.
const replugFollowed, replugFailed = "followed", "failed"

// replugReporter counts each re-plug, and tells its pod.
type replugReporter struct {
	node    string
	health  *health.Monitor
	metrics *metrics
	pods    *backend.Pods
}

func (r replugReporter) report(outcome follow.Outcome) {
	key, uid := outcome.Hold.Pod, types.UID(outcome.PodUID)
	if pod := r.pods.Snapshot()[outcome.PodUID]; pod != nil {
		key, uid = pod.Key(), pod.UID // A static pod's mirror has another UID.
	}
	back := outcome.Hold.Device.Name + " is back on node " + r.node
	if outcome.Replug.Result == api.ReplugFollowed {
		r.metrics.replugs.WithLabelValues(replugFollowed).Inc()
		r.health.TellPod(key, uid, false, "DeviceFollowed", back+", and the running container can open it again at the same path")
		return
	}
	r.metrics.replugs.WithLabelValues(replugFailed).Inc()
	r.health.TellPod(key, uid, true, "DeviceNotFollowed", back+", and the container must restart to reach it: "+outcome.Replug.Message)
}
