package agent

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/petiole/petiole/internal/base/async"
	"github.com/petiole/petiole/internal/base/work"
	"github.com/petiole/petiole/internal/inventory"
	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/kube"
)

// recallWait is how long an agent without saved state waits to learn of earlier claims, before it
// offers devices all the same.
const recallWait = 3 * time.Second

// cluster is the agent's API half. Nothing else waits for it.
type cluster struct {
	agent      *Agent
	client     *kube.Client
	recorder   *kube.Recorder
	instances  *instanceWriter
	shared     *sharedWriter
	references *work.Queue[api.Key]
	names      *work.Queue[api.Key]
	sweeper    *sweeper
	counts     *countWriter
	runtime    *runtimeReader
	report     *reportWriter
	connection async.Signal
	// watchNews keeps an older view of the watches from overwriting a newer one.
	watchNews sync.Mutex
}

func newCluster(a *Agent) (*cluster, error) {
	client := a.options.Client
	recorder, err := kube.NewRecorder(client, kube.RecorderOptions{Component: "petiole-agent", Node: a.options.Node})
	if err != nil {
		return nil, err
	}
	c := &cluster{
		agent:      a,
		client:     client,
		connection: async.NewSignal(),
		recorder:   recorder,
		shared:     newSharedWriter(a),
		counts:     newCountWriter(a),
		sweeper:    newSweeper(a),
		runtime:    newRuntimeReader(a),
		report:     newReportWriter(a),
	}
	c.instances = newInstanceWriter(a, c.shared)
	c.references = work.NewQueue(a.queueOptions("references", checkReferences, work.Options{Workers: 2}), c.resolveReferences)
	c.names = work.NewQueue(a.refusals.options(a, "resource names", checkNames, work.Options{Workers: 2}), c.storeName)
	return c, nil
}

func (c *cluster) start(ctx context.Context, group *sync.WaitGroup, hadState bool) {
	c.client.OnWatchChange(func() {
		if ctx.Err() == nil { // A watch that ends at shutdown has not recovered.
			c.watchesChanged()
		}
	})
	for name, task := range map[string]func(context.Context){
		"configuration watch": func(ctx context.Context) { c.watchConfigurations(ctx, hadState) },
		"node watch":          c.watchNode,
		"pod watch":           c.agent.holders.pods.run,
		"runtime":             c.runtime.queue.Run,
		"probe":               c.probe,
		"events":              c.recorder.Run,
		"instance watch":      c.instances.watch,
		"instances":           c.instances.queue.Run,
		"shared instances":    c.shared.queue.Run,
		"references":          c.references.Run,
		"refusals":            c.followRefusals,
		"connection":          c.followConnection,
		"resource names":      c.names.Run,
		"dead names":          c.sweeper.queue.Run,
		"node counts":         c.counts.queue.Run,
		"repeated counts":     c.counts.repeatOnce,
		"agent status watch":  c.report.watch,
		"agent status":        c.report.queue.Run,
	} {
		c.agent.spawn(ctx, group, name, task)
	}
}

// changed runs in the main loop.
func (c *cluster) changed(changes inventory.Changes) {
	if slices.ContainsFunc(changes.Resources, func(r inventory.Resource) bool { return r.Gone }) {
		c.sweeper.later()
	}
	for _, key := range changes.Instances {
		c.instances.queue.Add(key)
	}
	for _, key := range changes.Shared {
		c.shared.queue.Add(key)
	}
	for _, key := range changes.Configurations {
		if c.agent.inventory.NameToStore(key) != "" {
			c.names.Add(key)
		}
	}
	if len(changes.Configurations) > 0 {
		c.reconsider()
	}
	if changes.Runtime {
		c.report.changed()
	}
}

// reconsider follows any news of Configurations.
func (c *cluster) reconsider() {
	c.instances.queue.Unpark()
	c.shared.queue.Unpark()
	c.report.changed()
}

func (c *cluster) watchConfigurations(ctx context.Context, hadState bool) {
	a := c.agent
	c.client.Configurations().Watch(ctx, kube.Selector{}, func(event kube.Event[api.Configuration]) {
		if !hadState {
			hadState = true
			c.awaitEarlierClaims(ctx)
		}
		a.tell(ctx, func() { a.takeConfigurations(event) })
		if event.Kind == kube.Restarted {
			c.reconsider()
			c.sweeper.queue.Add(struct{}{})
			a.holders.wake()
		}
	})
}

func (c *cluster) awaitEarlierClaims(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, recallWait)
	defer cancel()
	for _, done := range []chan struct{}{c.instances.recalled, c.agent.holders.asked, c.runtime.known} {
		select {
		case <-done:
		case <-ctx.Done():
		}
	}
}

func (c *cluster) watchNode(ctx context.Context) {
	a := c.agent
	var seen types.UID
	c.client.Nodes().Watch(ctx, byName(a.options.Node), func(event kube.Event[kube.Node]) {
		node := only(event)
		if event.Kind == kube.Restarted || node != nil && node.Meta.UID != seen {
			c.runtime.queue.Add(struct{}{})
		}
		if node == nil {
			a.health.set(checkNode, fmt.Errorf("there is no Node %q; check --node-name", a.options.Node))
			c.report.ownedBy("")
			return
		}
		seen = node.Meta.UID
		a.health.set(checkNode, nil)
		c.report.ownedBy(node.Meta.UID)
		a.tell(ctx, func() { a.inventory.SetLabels(node.Meta.Labels) })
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

// storeName writes status.resourceName, on condition that the object is as this agent saw it.
func (c *cluster) storeName(ctx context.Context, key api.Key) (wrote bool, err error) {
	a := c.agent
	patch, err := ask(ctx, a, func() []byte {
		entry, _ := a.configs.Get(key)
		name := a.inventory.NameToStore(key)
		if name == "" || entry.ResourceVersion == "" {
			return nil
		}
		return kube.Object{
			"metadata": kube.Object{"resourceVersion": entry.ResourceVersion},
			"status":   kube.Object{"resourceName": name},
		}.JSON()
	})
	if patch == nil {
		return false, err
	}
	if err := c.client.Configurations().MergePatch(ctx, key, patch, "status"); err != nil {
		return false, fmt.Errorf("storing the resource name of %s: %w", key, err)
	}
	return true, nil
}
