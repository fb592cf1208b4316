package controller

import (
	"context"
	"slices"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/petiole/petiole/internal/base/async"
	"github.com/petiole/petiole/internal/base/work"
	"github.com/petiole/petiole/internal/contract"
	"github.com/petiole/petiole/internal/controller/akri"
	"github.com/petiole/petiole/internal/controller/broker"
	"github.com/petiole/petiole/internal/controller/dra"
	"github.com/petiole/petiole/internal/controller/pass"
	"github.com/petiole/petiole/internal/controller/tenants"
	"github.com/petiole/petiole/internal/controller/view"
	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/kube"
)

// term is one stretch of leadership. It builds the controller's parts and connects them, and no part refers to it.
// It starts with empty stores, so nothing that another leader did can be missed.
type term struct {
	options  Options
	recorder *kube.Recorder
	onPanic  func(error)
	// viewChanged is raised by what may concern every Configuration.
	viewChanged async.Signal

	// These are what the controller knows of the cluster. Each part gets only the stores that it reads.
	clock          *view.Clock
	configurations *view.Store[api.Configuration]
	instances      *view.Store[api.Instance]
	nodes          *view.Nodes
	agents         *agents
	brokers        *broker.Cache
	dra            *dra.Cache

	reconciler  *reconciler
	statuses    *statusWriter
	rejections  *rejections
	gatekeeper  *tenants.Gatekeeper
	waker       *dra.Waker
	unlabelling *work.Queue[struct{}]
}

func newTerm(options Options, recorder *kube.Recorder, onPanic func(error)) *term {
	t := &term{
		options: options, recorder: recorder, onPanic: onPanic, viewChanged: async.NewSignal(),
		clock: &view.Clock{}, nodes: &view.Nodes{}, brokers: broker.NewCache(), dra: dra.NewCache(options.Client),
		configurations: view.NewStore(func(c *api.Configuration) api.Key { return view.GroupKey(c.Namespace, c.Name) }),
		instances:      view.NewStore(func(i *api.Instance) api.Key { return view.GroupKey(i.Namespace, i.Spec.ConfigurationName) }),
	}
	t.agents = newAgents(t.nodes, kube.Selector{Namespace: options.Namespace, Labels: options.AgentSelector})

	t.reconciler = &reconciler{
		clock: t.clock, configurations: t.configurations, instances: t.instances, newSteps: t.newSteps, steps: map[api.Key]*steps{},
	}
	passes := work.Options{Workers: passWorkers, Burst: pass.Burst, Interval: pass.Interval}
	t.reconciler.queue = work.NewQueue(t.queueOptions("reconciling", passes), t.reconciler.reconcile)

	t.statuses = &statusWriter{
		api: options.Client.Configurations(), clock: t.clock, configurations: t.configurations, countAgents: t.agents.statuses.Len,
		wanted: map[api.Key]*wantedStatus{},
	}
	writes := work.Options{Workers: statusWorkers, Burst: statusBurst, Interval: statusInterval}
	t.statuses.queue = work.NewQueue(t.queueOptions("writing a status", writes), t.statuses.write)

	t.rejections = &rejections{
		podAPI: view.Pods(options.Client), nodeAPI: options.Client.Nodes(), clock: t.clock, configurations: t.configurations,
		instances: t.instances, pods: view.NewStore[rejectedPod](nil), log: options.Log, lowered: map[nodeResource]time.Time{},
	}
	t.rejections.removals = work.NewQueue(t.queueOptions("removing a rejected pod", work.Options{}), t.rejections.remove)
	t.rejections.exhausted = work.NewQueue(t.queueOptions("lowering a Node's count", work.Options{}), t.rejections.lowerCount)

	t.gatekeeper = tenants.New(tenants.Options{
		Client: options.Client, Namespace: options.Namespace, Served: options.Namespaces, Log: options.Log,
		Configurations: t.configurations, Instances: t.instances, Clock: t.clock, OnVerdict: t.reconciler.queue.Add,
		Queue: t.queueOptions("keeping the tenants' rules", work.Options{Burst: pass.Burst, Interval: pass.Interval}),
	})
	t.waker = dra.NewWaker(t.dra, t.queueOptions("waking pods that wait for the DRA driver", work.Options{}))
	t.agents.onStart = t.waker.AgentStarted
	t.unlabelling = work.NewQueue(t.queueOptions("removing unused Node labels", work.Options{}), func(ctx context.Context, _ struct{}) (bool, error) {
		if !t.clock.Running() {
			return false, nil
		}
		return t.dra.RemoveUnusedLabels(ctx, t.nodes.All())
	})
	return t
}

// newSteps builds the steps of one Configuration's passes. config is nil if only its Instances are left.
func (t *term) newSteps(key api.Key, config *api.Configuration) *steps {
	client := t.options.Client
	events := pass.Events{Recorder: t.recorder, Config: config}
	writer := pass.NewWriter(t.clock, events, t.options.Log.With("configuration", key.String()))
	nodes := &liveness{Nodes: t.nodes, clock: t.clock, writer: writer}
	return &steps{
		writer: writer, nodes: nodes, handlers: t.options.Handlers,
		served:     contract.ServesNamespace(t.options.Namespaces, key.Namespace),
		finalizers: akri.Finalizers{Client: client, Writer: writer, MayRunAkri: t.agents.missingOn},
		releaser:   releaser{instanceAPI: client.Instances(), nodeAPI: client.Nodes(), nodes: nodes, writer: writer},
		brokers:    broker.NewRunner(key, client, t.brokers, nodes, writer),
		publisher: &dra.Publisher{
			Key: key, Client: client, Cache: t.dra, Nodes: nodes, Writer: writer,
			CannotServe: func(node string) bool { return t.agents.reasonOf(node, key) == api.ReasonDRAUnavailable },
		},
		evictor: evictor{podAPI: view.Pods(client), nodes: nodes, clock: t.clock, writer: writer},
		losses:  lossTracker{nodes: nodes, agents: t.agents, clock: t.clock, writer: writer},
		summarizer: summarizer{
			namespaces: t.options.Namespaces, nodes: nodes, agents: t.agents.states, restricted: t.gatekeeper.Condition,
			events: events, announced: map[string]string{},
		},
		publish: func(config *api.Configuration, summary *api.Summary) { t.statuses.set(key, config, summary) },
	}
}

// queueOptions has a queue log each new failure once.
func (t *term) queueOptions(what string, options work.Options) work.Options {
	logged := ""
	options.OnPanic, options.Recovered = t.onPanic, t.options.Client.Recovered
	options.OnFailing = func(err error) {
		if err == nil {
			logged = ""
		} else if err.Error() != logged {
			logged = err.Error()
			t.options.Log.Warn(what+" keeps failing", "error", err)
		}
	}
	return options
}

func (t *term) watches() []view.Watch {
	client, reconcile := t.options.Client, t.reconciler.queue.Add
	watches := []view.Watch{
		view.NewWatch(client.Configurations(), kube.Selector{}, t.configurations, view.TrimConfiguration,
			t.configurations.NotifyGroups(reconcile), t.gatekeeper.ConfigurationChanged),
		view.NewWatch(client.Instances(), kube.Selector{}, t.instances, view.Untrimmed,
			t.instances.NotifyGroups(reconcile), t.gatekeeper.InstanceChanged),
		t.nodes.Watch(client, t.clock, t.viewChanged.Raise),
		t.rejections.watch(),
	}
	return slices.Concat(watches, t.agents.watches(client, reconcile, t.viewChanged.Raise), t.brokers.Watches(client, reconcile),
		t.dra.Watches(reconcile, t.unlabelSoon))
}

// unlabelSoon waits for a burst of changes to end, since a set of nodes may be back by then.
func (t *term) unlabelSoon() { t.unlabelling.AddAfter(struct{}{}, time.Second) }

// run works until ctx ends.
func (t *term) run(ctx context.Context, availability func() *kube.Availability) {
	watches := t.watches()
	tasks := []func(context.Context){
		t.reconciler.queue.Run, t.statuses.queue.Run, t.rejections.removals.Run, t.rejections.exhausted.Run, t.gatekeeper.Run,
		t.waker.Run, t.unlabelling.Run, func(ctx context.Context) { t.dra.Run(ctx, t.viewChanged.Raise) },
		func(ctx context.Context) {
			for t.viewChanged.Wait(ctx) {
				t.setSynced(availability().Status != metav1.ConditionFalse && view.InSync(t.options.Client, watches))
			}
		},
	}
	for _, watch := range watches {
		tasks = append(tasks, func(ctx context.Context) { watch.Run(ctx, t.viewChanged.Raise) })
	}
	var running sync.WaitGroup
	for _, task := range tasks {
		work.Spawn(ctx, &running, task, t.onPanic)
	}
	running.Wait()
}

// setSynced starts or stops the clock. While it runs, every part looks at everything again.
func (t *term) setSynced(synced bool) {
	changed := t.clock.Set(synced)
	if changed {
		t.options.Log.Info("the view of the cluster changed", "synced", synced)
	}
	if !synced {
		return
	}
	t.reconciler.queue.Unpark()
	t.rejections.removals.Unpark()
	t.gatekeeper.Recheck()
	t.unlabelSoon()
	for _, key := range slices.Concat(t.configurations.GroupKeys(), t.instances.GroupKeys(), t.dra.GroupKeys()) {
		t.reconciler.queue.Add(key)
	}
}
