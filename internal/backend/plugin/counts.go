package plugin

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"strconv"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/petiole/petiole/internal/agent/health"
	"github.com/petiole/petiole/internal/backend"
	"github.com/petiole/petiole/internal/base/async"
	"github.com/petiole/petiole/internal/base/work"
	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/deviceplugin"
	"github.com/petiole/petiole/pkg/kube"
)

const (
	// Every watcher of Nodes gets each patch, so a flapping device is held to one a second.
	countBurst, countInterval = 20, time.Second
	// repeatDelay outlasts the controller's lowering of the counts after the last process died.
	repeatDelay     = 2 * time.Second
	withdrawTimeout = time.Second
)

type count struct{ total, healthy int }

// countWriter tells the scheduler at once what the kubelet would tell it within ten seconds.
type countWriter struct {
	node   string
	client *kube.Client
	log    *slog.Logger
	health *health.Monitor
	queue  *work.Queue[struct{}]

	mu      sync.Mutex
	pending map[string]count
	// offered has the resources with healthy IDs.
	offered   map[string]count
	withdrawn bool
}

func newCountWriter(host backend.Host) *countWriter {
	w := &countWriter{
		node: host.Node, client: host.Client, log: host.Log, health: host.Health,
		pending: map[string]count{}, offered: map[string]count{},
	}
	w.queue = work.NewQueue(host.Health.QueueOptions("node counts", nil, work.Options{Burst: countBurst, Interval: countInterval}), w.patch)
	return w
}

// listed is called once the kubelet has been sent a list. Any sooner, and it would reject the pod
// that the patch attracts.
func (w *countWriter) listed(resource string, devices []deviceplugin.Device) {
	now := count{total: len(devices)}
	for _, device := range devices {
		if device.Healthy {
			now.healthy++
		}
	}
	w.mu.Lock()
	w.pending[resource], w.offered[resource] = now, now
	if now.healthy == 0 {
		delete(w.offered, resource)
	}
	w.mu.Unlock()
	w.queue.Add(struct{}{})
}

// repeatOnce sends the counts again, shortly after a start.
func (w *countWriter) repeatOnce(ctx context.Context) {
	if !async.Sleep(ctx, repeatDelay, nil) {
		return
	}
	w.mu.Lock()
	maps.Copy(w.pending, w.offered)
	w.mu.Unlock()
	w.queue.Add(struct{}{})
}

// patch does not retry: the counts are a hint, and a late one could contradict the kubelet.
func (w *countWriter) patch(ctx context.Context, _ struct{}) (wrote bool, err error) {
	w.mu.Lock()
	pending, withdrawn := w.pending, w.withdrawn
	w.pending = map[string]count{}
	w.mu.Unlock()
	// After a refusal, an empty patch finds out when it is over.
	if withdrawn || len(pending) == 0 && w.health.Get(health.Counts).Passed() {
		return false, nil
	}
	switch err := w.send(ctx, pending); {
	case err == nil:
		w.health.Set(health.Counts, nil)
	case ctx.Err() == nil && !work.IsOutage(err) && !apierrors.IsNotFound(err): // Those have checks of their own.
		w.health.Set(health.Counts, fmt.Errorf("the scheduler learns of changes up to 10 s late: %w", err))
		w.queue.AddAfter(struct{}{}, work.LastRetry)
	}
	return true, nil
}

// withdraw tells the scheduler that nothing is left, for good. It reports whether that was needed, and worked.
func (w *countWriter) withdraw(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, withdrawTimeout)
	defer cancel()
	w.mu.Lock()
	w.withdrawn = true
	none := map[string]count{}
	for resource, last := range w.offered {
		none[resource] = count{total: last.total}
	}
	w.mu.Unlock()
	if len(none) == 0 {
		return false
	}
	if err := w.send(ctx, none); err != nil {
		w.log.Warn("pods may be sent to this node, and rejected, for up to 10 s", "error", err)
		return false
	}
	return true
}

func (w *countWriter) offers(resource string) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.offered[resource].healthy > 0
}

func (w *countWriter) send(ctx context.Context, counts map[string]count) error {
	capacity, allocatable := map[string]string{}, map[string]string{}
	for resource, now := range counts {
		capacity[resource], allocatable[resource] = strconv.Itoa(now.total), strconv.Itoa(now.healthy)
	}
	patch := kube.Object{"status": kube.Object{"capacity": capacity, "allocatable": allocatable}}.JSON()
	return w.client.Nodes().MergePatch(ctx, api.Key{Name: w.node}, patch, "status")
}
