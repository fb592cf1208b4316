// Package agent owns a node's inventory, and wires it to discovery, the back ends and the API server.
package agent

import (
	"context"
	"errors"
	"net/http"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/petiole/petiole/internal/agent/health"
	"github.com/petiole/petiole/internal/agent/state"
	"github.com/petiole/petiole/internal/backend"
	"github.com/petiole/petiole/internal/backend/cdi"
	"github.com/petiole/petiole/internal/backend/follow"
	"github.com/petiole/petiole/internal/base/async"
	"github.com/petiole/petiole/internal/base/loop"
	"github.com/petiole/petiole/internal/base/work"
	"github.com/petiole/petiole/internal/contract/order"
	"github.com/petiole/petiole/internal/discovery/host/hostfs"
	"github.com/petiole/petiole/internal/inventory"
	"github.com/petiole/petiole/pkg/api"
)

// Agent serves one node. It only makes the parts and starts them; none of them knows it.
type Agent struct {
	options Options
	health  *health.Monitor
	handler http.Handler

	loop     *loop.Loop
	core     loop.Owned[*core]
	backends []backend.Server
	saver    *saver
	// cluster is nil in an early agent.
	cluster *cluster
	// tasks feed the main loop.
	tasks health.Tasks
	// backendTasks serve all back ends, and start with them.
	backendTasks health.Tasks
}

// New returns an Agent that has not started.
func New(options Options) (*Agent, error) {
	if options.Log == nil || options.Early != (options.Client == nil) {
		return nil, errors.New("an agent needs a logger, and an API client unless it is an early one")
	}
	metrics := newMetrics()
	monitor, err := health.New(health.Options{Node: options.Node, Log: options.Log, Client: options.Client, CountPanic: metrics.countPanic})
	if err != nil {
		return nil, err
	}
	root, err := hostfs.NewRoot(options.HostRoot)
	if err != nil {
		return nil, err
	}
	specDir, noCDI := openCDI(options, root)
	inv, err := inventory.New(inventory.Options{
		Node: options.Node, LinkDir: options.LinkDir, LocalHandlers: options.LocalHandlers, NoCDI: noCDI, Now: time.Now,
	})
	if err != nil {
		return nil, err
	}
	c, err := newCore(options, inv, monitor, metrics)
	if err != nil {
		return nil, err
	}
	a := &Agent{options: options, health: monitor}
	a.loop = loop.New(c.flush, func(err error) { monitor.Panicked("main loop", nil, err) })
	a.core = loop.Own(a.loop, c)
	ownedInventory := loop.Own(a.loop, inv)
	metrics.registry.MustRegister(newGauges(monitor, ownedInventory))
	a.handler = newHandler(metrics.registry, monitor, a.loop)

	a.saver, err = newSaver(options.StateDir, a.core, monitor)
	if err != nil {
		return nil, err
	}
	host := backend.Host{
		Node: options.Node, Log: options.Log, Health: monitor, Loop: a.loop, Client: options.Client, Pods: backend.NewPods(options.Client, options.Node),
		SaveSoon: a.saver.saveSoon, SaveNow: a.saver.saveNow, OnAllocate: metrics.observeAllocate, OnKubeletRestart: func() {},
	}
	replugs := replugReporter{node: options.Node, health: monitor, metrics: metrics, pods: host.Pods}
	orders := follow.New(follow.Options{Root: root, LinkDir: options.LinkDir, Inventory: inv, OnOutcome: replugs.report, Now: time.Now, Uptime: order.Now})
	host.Specs, a.backendTasks = backend.NewSpecs(backend.SpecsOptions{
		Dir: specDir, Orders: orders, Pods: host.Pods, Loop: a.loop, Health: monitor, Log: options.Log, NoInotify: options.NoInotify,
	})
	if !options.Early {
		a.cluster = newCluster(options, a.core, ownedInventory, monitor, a.saver.saveNow)
		host.Claim, host.OnKubeletRestart = a.cluster.instances.Claim, a.cluster.runtime.readSoon
		a.backendTasks["pod watch"] = host.Pods.Run
	}
	c.backends, a.backends, err = newBackends(host, inv, options)
	if err != nil {
		return nil, err
	}
	c.specs = host.Specs
	c.saveSoon, c.cluster = a.saver.saveSoon, a.cluster
	// A retry counts as a write, so that a panic which returns with each new scan is paced too.
	c.retries = stepQueue(a.core, monitor.QueueOptions("configurations", nil, work.Options{}), true, (*core).retryConfiguration)
	c.relinks = stepQueue(a.core, monitor.QueueOptions("links", health.Links, work.Options{}), false, (*core).retryLinks)
	a.tasks = health.Tasks{"retries": c.retries.Run, "links": c.relinks.Run, "discovery": followDiscovery(a.core, c.supervisor)}
	return a, nil
}

// openCDI returns nil, and the reason, if this node is to do without CDI.
func openCDI(options Options, root hostfs.Root) (dir *cdi.Dir, whyNot string) {
	if options.CDIDir == "" {
		return nil, "CDI is turned off by --cdi-dir"
	}
	links := state.LinkDir(options.LinkDir)
	dir, err := cdi.Open(options.CDIDir, links.Markers(), links.Empty(), root)
	if err != nil {
		options.Log.Warn("serving without CDI", "error", err)
		return nil, err.Error()
	}
	return dir, ""
}

// stepQueue returns a queue whose work is one step of the main loop.
func stepQueue(owned loop.Owned[*core], options work.Options, paced bool, step func(*core, api.Key) error) *work.Queue[api.Key] {
	return work.NewQueue(options, func(ctx context.Context, key api.Key) (wrote bool, err error) {
		return paced, owned.Try(ctx, func(c *core) error { return step(c, key) })
	})
}

// Handler serves /metrics, /healthz and /readyz.
func (a *Agent) Handler() http.Handler { return a.handler }

// Run serves until ctx ends, or until an early agent has handed over. It leaves Instances, links
// and running pods as they are.
func (a *Agent) Run(ctx context.Context) error {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	// The rest outlives the back ends' servers, so that an Allocate in flight is answered and saved.
	backCtx, stopBack := context.WithCancel(context.WithoutCancel(ctx))
	var back sync.WaitGroup
	defer a.core.WhileStopped(func(c *core) { c.supervisor.Close() })
	defer back.Wait()
	defer stopBack()

	lock := lockNode(ctx, a.options, a.health)
	if lock == nil {
		return nil
	}
	defer lock.release()
	if a.options.Early {
		a.tasks["handover"] = func(ctx context.Context) { lock.awaitSuccessor(ctx, stop) }
	}
	if a.options.HandlersDir != "" {
		if err := loadExternalHandlers(a.options, a.core, a.health, a.tasks); err != nil {
			return err
		}
	}
	var hadState bool
	var scanned <-chan struct{}
	a.core.WhileStopped(func(c *core) {
		c.restore(a.saver.store)
		hadState, scanned = c.startup.informed, c.startup.scanned
	})
	var owners sync.WaitGroup
	a.health.Spawn(backCtx, &owners, health.Tasks{"main loop": a.loop.Run, "saver": a.saver.run})
	a.health.Spawn(backCtx, &back, a.tasks)

	// A predecessor's state is fresh, and each millisecond without a plugin can cost a pod.
	if !lock.handedOver {
		async.Sleep(ctx, firstScanWait, scanned)
	}
	if a.cluster != nil {
		a.cluster.start(backCtx, &back, a.backends, hadState)
	}
	a.health.Spawn(backCtx, &back, a.backendTasks)
	serving, servingCtx := errgroup.WithContext(ctx)
	for _, server := range a.backends {
		server.Start(backCtx, &back)
		serving.Go(func() error { return server.Serve(servingCtx) })
	}
	a.health.Set(health.Started, nil)
	err := serving.Wait()

	stopBack()
	owners.Wait()
	if err := a.saver.saveLast(); err != nil {
		a.options.Log.Warn("the state could not be saved at shutdown", "error", err)
	}
	return err
}
