package agent

import (
	"context"
	"encoding/json"
	"fmt"
	"strconv"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/petiole/petiole/internal/work"
	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/deviceplugin"
)

// Every watcher of Nodes gets each patch, so a flapping device is held to one a second.
const countBurst, countInterval = 20, time.Second

type count struct{ total, healthy int }

// countWriter tells the scheduler at once what the kubelet would tell it within ten seconds.
type countWriter struct {
	agent *Agent
	queue *work.Queue[struct{}]

	mu      sync.Mutex
	pending map[string]count
}

func newCountWriter(a *Agent) *countWriter {
	w := &countWriter{agent: a, pending: map[string]count{}}
	w.queue = work.NewQueue(a.queueOptions("node counts", nil, work.Options{Burst: countBurst, Interval: countInterval}), w.patch)
	return w
}

// listed is called once the kubelet has been sent a list. Any sooner, and it would reject the pod
// that the patch attracts.
func (w *countWriter) listed(resource string, devices []deviceplugin.Device) {
	now := count{total: len(devices)}
	for _, device := range devices {
		now.healthy += oneIf(device.Healthy)
	}
	w.mu.Lock()
	w.pending[resource] = now
	w.mu.Unlock()
	w.queue.Add(struct{}{})
}

// patch never sends counts twice: they are a hint, and a late one could contradict the kubelet.
func (w *countWriter) patch(ctx context.Context, _ struct{}) (wrote bool, err error) {
	w.mu.Lock()
	pending := w.pending
	w.pending = map[string]count{}
	w.mu.Unlock()
	// After a refusal, an empty patch finds out when it is over.
	if len(pending) == 0 && w.agent.health.get(checkCounts).passed() {
		return false, nil
	}
	var body struct {
		Status struct {
			Capacity    map[string]string `json:"capacity"`
			Allocatable map[string]string `json:"allocatable"`
		} `json:"status"`
	}
	body.Status.Capacity, body.Status.Allocatable = map[string]string{}, map[string]string{}
	for resource, now := range pending {
		body.Status.Capacity[resource], body.Status.Allocatable[resource] = strconv.Itoa(now.total), strconv.Itoa(now.healthy)
	}
	patch, err := json.Marshal(body)
	if err != nil {
		return false, err
	}
	a := w.agent
	switch err := a.options.Client.Nodes().MergePatch(ctx, api.Key{Name: a.options.Node}, patch, "status"); {
	case err == nil:
		a.health.set(checkCounts, nil)
	case ctx.Err() == nil && !work.IsOutage(err) && !apierrors.IsNotFound(err): // Those have checks of their own.
		a.health.set(checkCounts, fmt.Errorf("the scheduler learns of changes up to 10 s late: %w", err))
		w.queue.AddAfter(struct{}{}, work.LastRetry)
	}
	return true, nil
}
