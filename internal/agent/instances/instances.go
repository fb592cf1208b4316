// Package instances keeps this node's Instances, and its entries in shared ones, as the inventory wants them.
package instances

import (
	"context"
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"

	"github.com/petiole/petiole/internal/agent/health"
	"github.com/petiole/petiole/internal/base/loop"
	"github.com/petiole/petiole/internal/base/work"
	"github.com/petiole/petiole/internal/contract"
	"github.com/petiole/petiole/internal/inventory"
	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/kube"
)

const (
	workers = 4
	// Releases are writes too, and another node's pod may be waiting for one.
	sharedBurst, sharedInterval = 30, time.Second
)

// Options configure a Writer.
type Options struct {
	Node      string
	Client    *kube.Client
	Inventory loop.Owned[*inventory.Inventory]
	// QueueOptions has a queue report its panics and failures.
	QueueOptions func(name string, check *health.Check, options work.Options) work.Options
}

// Writer is safe for concurrent use.
type Writer struct {
	access
	local  *localWriter
	shared *sharedWriter
	// Recalled is closed once the inventory has seen the Instances that an earlier process wrote.
	Recalled chan struct{}
}

// access is what both kinds of Instance are written with.
type access struct {
	node      string
	api       kube.Resource[api.Instance]
	inventory loop.Owned[*inventory.Inventory]
}

// New returns a Writer that does nothing until its Tasks run.
func New(options Options) *Writer {
	common := access{node: options.Node, api: options.Client.Instances(), inventory: options.Inventory}
	local := &localWriter{access: common}
	local.queue = work.NewQueue(options.QueueOptions("instances", health.Instances, work.Options{Workers: workers}), local.reconcile)
	shared := &sharedWriter{access: common, tenures: map[api.Key]tenure{}}
	paced := work.Options{Workers: workers, Burst: sharedBurst, Interval: sharedInterval}
	shared.queue = work.NewQueue(options.QueueOptions("shared instances", health.Shared, paced), shared.reconcile)
	return &Writer{access: common, local: local, shared: shared, Recalled: make(chan struct{})}
}

// Tasks returns the watch and the queues.
func (w *Writer) Tasks() health.Tasks {
	return health.Tasks{"instance watch": w.watch, "instances": w.local.queue.Run, "shared instances": w.shared.queue.Run}
}

// Changed queues the Instances that changes name.
func (w *Writer) Changed(changes inventory.Changes) {
	for _, key := range changes.Instances {
		w.local.queue.Add(key)
	}
	for _, key := range changes.Shared {
		w.shared.queue.Add(key)
	}
}

// Unpark looks again at the Instances of which the inventory could not say whether they must exist.
func (w *Writer) Unpark() {
	w.local.queue.Unpark()
	w.shared.queue.Unpark()
}

// Failing returns why writes keep failing, by the keys of Changed.
func (w *Writer) Failing() (local, shared map[api.Key]error) {
	return w.local.queue.Failing(), w.shared.queue.Failing()
}

func (w *Writer) watch(ctx context.Context) {
	w.api.Cached().Watch(ctx, kube.Selector{Labels: api.SeenByLabel(w.node)}, func(event kube.Event[api.Instance]) {
		if event.Kind == kube.Restarted {
			w.replace(ctx, event.Snapshot)
			return
		}
		after := instanceOf(event.Item)
		key := after.Key()
		if event.Kind == kube.Deleted {
			after = nil
		}
		before := w.local.observe(key, after)
		if ifShared(before) != nil || ifShared(after) != nil {
			w.shared.observe(ctx, ifShared(before), ifShared(after))
		}
		if ifShared(after) == nil {
			w.local.queue.Add(key)
		}
	})
}

func (w *Writer) replace(ctx context.Context, snapshot []kube.Item[api.Instance]) {
	var all, shared []*api.Instance
	for _, item := range snapshot {
		instance := instanceOf(item)
		all = append(all, instance)
		if instance.Spec.Shared {
			shared = append(shared, instance)
		}
	}
	select {
	case <-w.Recalled:
	default:
		w.inventory.Tell(ctx, func(inv *inventory.Inventory) {
			for _, instance := range all {
				inv.Recall(instance)
			}
		})
		close(w.Recalled)
	}
	w.shared.replace(ctx, shared)
	w.local.replace(ctx, all)
}

func ifShared(instance *api.Instance) *api.Instance {
	if instance == nil || !instance.Spec.Shared {
		return nil
	}
	return instance
}

// instanceOf gives an undecodable Instance an empty body, so that it gets overwritten.
func instanceOf(item kube.Item[api.Instance]) *api.Instance {
	if item.Object == nil {
		return &api.Instance{ObjectMeta: item.Meta}
	}
	return item.Object
}

// takeOver takes Akri's holds from an Instance that this node is about to write for the first time.
func (a access) takeOver(ctx context.Context, instance *api.Instance) {
	if instance != nil && !contract.SeenBy(instance.Labels, a.node) {
		a.inventory.Tell(ctx, func(inv *inventory.Inventory) { inv.TakeOver(instance) })
	}
}

// yield makes way for another device that has the same digest.
func (a access) yield(ctx context.Context, theirs *api.Instance) error {
	renamed, err := loop.Ask(ctx, a.inventory, func(inv *inventory.Inventory) bool { return inv.Rename(theirs.Key()) })
	if err == nil && !renamed {
		return fmt.Errorf("the name belongs to a device of %v, and ours cannot be renamed while a pod holds it", theirs.Spec.Nodes)
	}
	return err
}

func sameContent(a, b *api.Instance) bool {
	same := equality.Semantic.DeepEqual
	return same(a.ObjectMeta, b.ObjectMeta) && same(a.Spec, b.Spec) && same(a.Status, b.Status)
}
