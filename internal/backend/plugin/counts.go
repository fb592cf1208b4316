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
	"github.com/petiole/petiole/internal/backend/plugin/offer"
	"github.com/petiole/petiole/internal/base/async"
	"github.com/petiole/petiole/internal/base/work"
	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/deviceplugin"
	"github.com/petiole/petiole/pkg/kube"
)

const (
	// Every watcher of Nodes gets each patch, so a flapping device is held to one a second.
	countBurst, countInterval = 20, time.Second
	// A patch costs the API server and each watcher time for every name on the Node. So a start with
	// thousands of them gets few patches, which also leaves the way free for those that pods wait for.
	restPerName = 2 * time.Millisecond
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
	// wasHeld has every resource. Neither a loss nor a count that a pod has used waits for restUntil.
	wasHeld   map[string]bool
	restUntil time.Time
}

func newCountWriter(host backend.Host) *countWriter {
	w := &countWriter{
		node: host.Node, client: host.Client, log: host.Log, health: host.Health,
		pending: map[string]count{}, offered: map[string]count{}, wasHeld: map[string]bool{},
	}
	w.queue = work.NewQueue(host.Health.QueueOptions("node counts", nil, work.Options{Burst: countBurst, Interval: countInterval}), w.patch)
	return w
}

// listed is called once the kubelet can read a list. Any sooner, and it would reject the pod
// that the patch attracts.
func (w *countWriter) listed(resource string, devices []deviceplugin.Device) {
	now := count{total: len(devices)}
	for _, device := range devices {
		if device.Healthy {
			now.healthy++
		}
	}
	w.mu.Lock()
	if w.wasHeld[resource] || now.healthy < w.offered[resource].healthy {
		w.restUntil = time.Time{}
	}
	w.pending[resource], w.offered[resource] = now, now
	if now.healthy == 0 {
		delete(w.offered, resource)
	}
	w.mu.Unlock()
	w.queue.Add(struct{}{})
}

// note takes in a changed resource. A nil countWriter does nothing.
func (w *countWriter) note(resource offer.Resource) {
	if w == nil {
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if resource.Gone {
		delete(w.wasHeld, resource.Name)
	} else {
		w.wasHeld[resource.Name] = w.wasHeld[resource.Name] || resource.Held
	}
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

// patch retries only after an outage, since the kubelet's own report can then be 10 s away.
func (w *countWriter) patch(ctx context.Context, _ struct{}) (wrote bool, err error) {
	pending, withdrawn, rest := w.take()
	if rest > 0 {
		w.queue.AddAfter(struct{}{}, rest)
		return false, nil
	}
	// After a refusal, an empty patch finds out when it is over.
	if withdrawn || len(pending) == 0 && w.health.Get(health.Counts).Passed() {
		return false, nil
	}
	switch err := w.send(ctx, pending); {
	case err == nil:
		w.health.Set(health.Counts, nil)
	case work.IsOutage(err):
		w.putBack(pending)
		return false, err
	case ctx.Err() == nil && !apierrors.IsNotFound(err): // A missing Node has a check of its own.
		w.health.Set(health.Counts, fmt.Errorf("the scheduler learns of changes up to 10 s late: %w", err))
		w.queue.AddAfter(struct{}{}, work.LastRetry)
	}
	return true, nil
}

// take returns the counts to send, or else how long they must wait.
func (w *countWriter) take() (pending map[string]count, withdrawn bool, rest time.Duration) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if rest := time.Until(w.restUntil); rest > 0 {
		return nil, false, rest
	}
	pending, w.pending = w.pending, map[string]count{}
	if len(pending) > 0 {
		w.restUntil = time.Now().Add(time.Duration(len(w.wasHeld)) * restPerName)
	}
	return pending, w.withdrawn, 0
}

// putBack keeps the counts that are still the latest, of resources that are still there.
func (w *countWriter) putBack(unsent map[string]count) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for resource, last := range unsent {
		_, outdated := w.pending[resource]
		if _, exists := w.wasHeld[resource]; exists && !outdated {
			w.pending[resource] = last
		}
	}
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
