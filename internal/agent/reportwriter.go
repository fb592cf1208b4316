package agent

import (
	"context"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/petiole/petiole/internal/agent/health"
	"github.com/petiole/petiole/internal/base/async"
	"github.com/petiole/petiole/internal/base/loop"
	"github.com/petiole/petiole/internal/base/work"
	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/kube"
)

const (
	reportBurst, reportInterval = 5, 2 * time.Second
	// reportDelay lets a new Configuration get past its first scan, so that it costs one write.
	reportDelay = 100 * time.Millisecond
)

// reportWriter keeps this node's AgentStatus true, and writes it only on change.
type reportWriter struct {
	node          string
	core          loop.Owned[*core]
	healthChanged async.Signal
	api           kube.Resource[api.AgentStatus]
	queue         *work.Queue[struct{}]
	scans         *scans

	mu       sync.Mutex
	observed *api.AgentStatus
	// written is the version of this agent's last write, which needs no pass when the watch brings it.
	written string
	// owner is the Node's UID. orphaned is true while a Node that was seen is gone.
	owner    types.UID
	orphaned bool
}

func newReportWriter(options Options, owned loop.Owned[*core], monitor *health.Monitor) *reportWriter {
	w := &reportWriter{node: options.Node, core: owned, healthChanged: monitor.Changed, api: options.Client.AgentStatuses()}
	paced := work.Options{Burst: reportBurst, Interval: reportInterval}
	w.queue = work.NewQueue(monitor.QueueOptions("agent status", health.Report, paced), w.reconcile)
	w.scans = newScans(options, owned, monitor, w.changed)
	return w
}

func (w *reportWriter) followHealth(ctx context.Context) {
	for w.healthChanged.Wait(ctx) {
		w.changed()
	}
}

func (w *reportWriter) changed() { w.queue.Add(struct{}{}) }

func (w *reportWriter) ownedBy(node types.UID) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if node != w.owner {
		w.owner, w.orphaned = node, node == ""
		w.changed()
	}
}

func (w *reportWriter) watch(ctx context.Context) {
	defer w.scans.stop(ctx)
	w.api.Watch(ctx, byName(w.node), func(event kube.Event[api.AgentStatus]) {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.observed = nil
		if only(event) != nil {
			w.observed = only(event).Object
		}
		var request *api.ScanRequest
		if w.observed != nil {
			request = w.observed.Spec.Scan
		}
		w.scans.observe(ctx, request)
		if event.Kind == kube.Restarted || w.observed == nil || w.observed.ResourceVersion != w.written {
			w.changed()
		}
	})
}

func (w *reportWriter) reconcile(ctx context.Context, _ struct{}) (wrote bool, err error) {
	async.Sleep(ctx, reportDelay, nil)
	w.mu.Lock()
	current, owner, orphaned := w.observed, w.owner, w.orphaned
	// If the watch has yet to bring the last write, current is older than the object. So that event must start another pass.
	w.written = ""
	w.mu.Unlock()
	if orphaned {
		return false, nil // Nothing would ever delete it.
	}
	if current != nil {
		wrote, err = w.write(ctx, current, owner)
		if !apierrors.IsConflict(err) && !apierrors.IsNotFound(err) {
			return wrote, err
		}
	}
	current, err = w.api.Get(ctx, api.Key{Name: w.node})
	if apierrors.IsNotFound(err) {
		current, err = &api.AgentStatus{ObjectMeta: metav1.ObjectMeta{Name: w.node}}, nil
	}
	if err != nil {
		return false, err
	}
	return w.write(ctx, current, owner)
}

func (w *reportWriter) write(ctx context.Context, current *api.AgentStatus, owner types.UID) (wrote bool, err error) {
	report, err := loop.Ask(ctx, w.core, func(c *core) api.AgentReport { return c.buildReport(current.Status) })
	if err != nil {
		return false, err
	}
	next := &api.AgentStatus{
		TypeMeta:   metav1.TypeMeta{APIVersion: api.APIVersion, Kind: api.KindAgentStatus},
		ObjectMeta: current.ObjectMeta,
		Spec:       current.Spec,
		Status:     report,
	}
	w.scans.fill(next)
	if owner != "" {
		next.OwnerReferences = []metav1.OwnerReference{{APIVersion: "v1", Kind: "Node", Name: w.node, UID: owner}}
	}
	switch {
	case current.ResourceVersion == "":
		next, err = w.api.Create(ctx, next)
	case current.Spec == next.Spec && sameReport(current.Status, next.Status) && equality.Semantic.DeepEqual(current.OwnerReferences, next.OwnerReferences):
		return false, nil
	default:
		next, err = w.api.Update(ctx, next)
	}
	if err == nil {
		w.mu.Lock()
		w.written = next.ResourceVersion
		w.mu.Unlock()
	}
	return true, err
}
