package agent

import (
	"context"
	"fmt"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/petiole/petiole/internal/agent/health"
	"github.com/petiole/petiole/internal/agent/instances"
	"github.com/petiole/petiole/internal/backend"
	"github.com/petiole/petiole/internal/base/async"
	"github.com/petiole/petiole/internal/base/loop"
	"github.com/petiole/petiole/internal/base/work"
	"github.com/petiole/petiole/internal/inventory"
	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/kube"
)

// recallWait is how long an agent without saved state waits to learn of earlier holds, before it
// offers devices all the same.
const recallWait = 3 * time.Second

// cluster is the agent's API half: it watches Configurations and the Node, and passes changes to the writers.
// Nothing else waits for it.
type cluster struct {
	node       string
	namespaces []string
	client     *kube.Client
	core       loop.Owned[*core]
	health     *health.Monitor

	availability *availability
	references   *referenceResolver
	runtime      *runtimeReader
	instances    *instances.Writer
	names        *work.Queue[api.Key]
	refusals     *refusals
	report       *reportWriter
}

func newCluster(
	options Options, owned loop.Owned[*core], inv loop.Owned[*inventory.Inventory], monitor *health.Monitor, saveNow func(context.Context),
) *cluster {
	refusals := &refusals{health: monitor, changed: async.NewSignal()}
	return &cluster{
		node: options.Node, namespaces: options.Namespaces, client: options.Client, core: owned, health: monitor,
		availability: &availability{
			client: options.Client, core: owned, health: monitor, saveNow: saveNow, connection: async.NewSignal(),
			probing: kube.ProbeOptions{Interval: options.ProbeInterval, Grace: options.OutageGrace},
		},
		references: newReferenceResolver(options, owned, monitor),
		runtime:    newRuntimeReader(options, inv, monitor),
		instances:  instances.New(instances.Options{Node: options.Node, Client: options.Client, Inventory: inv, QueueOptions: refusals.queueOptions}),
		names:      newNameQueue(options.Client, owned, refusals.queueOptions("resource names", health.Names, work.Options{Workers: 2})),
		refusals:   refusals,
		report:     newReportWriter(options, owned, monitor),
	}
}

func (c *cluster) start(ctx context.Context, group *sync.WaitGroup, servers []backend.Server, hadState bool) {
	c.client.OnWatchChange(func() {
		if ctx.Err() == nil { // A watch that ends at shutdown has not recovered.
			c.availability.watchesChanged()
		}
	})
	c.health.Spawn(ctx, group, c.instances.Tasks())
	c.health.Spawn(ctx, group, health.Tasks{
		"configuration watch": func(ctx context.Context) { c.watchConfigurations(ctx, servers, hadState) },
		"node watch":          c.watchNode,
		"runtime":             c.runtime.queue.Run,
		"probe":               c.availability.probe,
		"connection":          c.availability.followConnection,
		"events":              c.health.SendEvents,
		"references":          c.references.queue.Run,
		"refusals":            c.followRefusals,
		"resource names":      c.names.Run,
		"health":              c.report.followHealth,
		"agent status watch":  c.report.watch,
		"agent status":        c.report.queue.Run,
	})
}

func (c *cluster) changed(inv *inventory.Inventory, changes inventory.Changes) {
	c.instances.Changed(changes)
	for _, key := range changes.Configurations {
		if inv.NameToStore(key) != "" {
			c.names.Add(key)
		}
	}
	if len(changes.Configurations) > 0 {
		c.configurationsChanged()
	}
	if changes.Runtime {
		c.report.changed()
	}
}

func (c *cluster) configurationsChanged() {
	c.instances.Unpark()
	c.report.changed()
}

func (c *cluster) watchConfigurations(ctx context.Context, servers []backend.Server, hadState bool) {
	c.client.Configurations().Watch(ctx, kube.Selector{}, func(event kube.Event[api.Configuration]) {
		if !hadState {
			hadState = true
			known := []<-chan struct{}{c.instances.Recalled, c.runtime.known}
			for _, server := range servers {
				known = append(known, server.HoldersKnown())
			}
			awaitAll(ctx, recallWait, known...)
		}
		c.core.Tell(ctx, func(state *core) { state.takeConfigurations(event, c.namespaces) })
		if event.Kind == kube.Restarted {
			c.configurationsChanged()
			for _, server := range servers {
				server.Resync()
			}
		}
	})
}

func awaitAll(ctx context.Context, limit time.Duration, channels ...<-chan struct{}) {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	for _, done := range channels {
		select {
		case <-done:
		case <-ctx.Done():
		}
	}
}

func (c *cluster) watchNode(ctx context.Context) {
	var seen types.UID
	c.client.Nodes().Watch(ctx, byName(c.node), func(event kube.Event[kube.Node]) {
		node := only(event)
		if event.Kind == kube.Restarted || node != nil && node.Meta.UID != seen {
			c.runtime.queue.Add(struct{}{})
		}
		if node == nil {
			c.health.Set(health.Node, fmt.Errorf("there is no Node %q; check --node-name", c.node))
			c.report.ownedBy("")
			return
		}
		seen = node.Meta.UID
		c.health.Set(health.Node, nil)
		c.report.ownedBy(node.Meta.UID)
		c.core.Tell(ctx, func(state *core) { state.inventory.SetLabels(node.Meta.Labels) })
	})
}

func byName(name string) kube.Selector { return kube.Selector{Fields: "metadata.name=" + name} }

// only returns the object of a watch on one name, or nil if it does not exist.
func only[T any](event kube.Event[T]) *kube.Item[T] {
	switch {
	case event.Kind == kube.Applied:
		return &event.Item
	case event.Kind == kube.Restarted && len(event.Snapshot) > 0:
		return &event.Snapshot[0]
	}
	return nil
}
