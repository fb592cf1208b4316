// Package agent owns a node's inventory, and wires it to discovery, the kubelet and the API server.
package agent

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/petiole/petiole/internal/agent/state"
	"github.com/petiole/petiole/internal/base/async"
	"github.com/petiole/petiole/internal/base/work"
	"github.com/petiole/petiole/internal/inventory"
	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/configmap"
	"github.com/petiole/petiole/pkg/deviceplugin"
	"github.com/petiole/petiole/pkg/discovery"
	"github.com/petiole/petiole/pkg/kube"
)

// Options configure an Agent.
type Options struct {
	Node            string
	PluginDir       string
	PodResourcesDir string
	StateDir        string
	LinkDir         string
	// CDIDir is where the runtime reads CDI specs. None is written if it is empty.
	CDIDir string
	// HostRoot holds the host's dev. It is needed with CDIDir.
	HostRoot       string
	AllowedDomains []string
	// Namespaces are those whose Configurations are served, or empty for all.
	Namespaces      []string
	NamespacedNames bool
	// MaxResources is the node's budget of resource names. It has a default when zero.
	MaxResources int
	NoInotify    bool
	// NoNodePatch leaves it to the kubelet to tell the scheduler about changed counts.
	NoNodePatch bool

	// Early agents have no Client. They serve from the state file until a full agent is ready.
	Early  bool
	Client *kube.Client
	// ProbeInterval and OutageGrace have the probe's defaults when zero.
	ProbeInterval time.Duration
	OutageGrace   time.Duration

	// ReferenceNamespaces may hold the Secrets and ConfigMaps of any Configuration.
	ReferenceNamespaces []string
	// ReferenceRefresh is the time between reads of those, and 45 s when zero.
	ReferenceRefresh time.Duration

	Handlers discovery.Handlers
	// LocalHandlers are those that answer at once, and need neither the network nor credentials.
	LocalHandlers []string
	// HandlersDir is where external handlers register. They are not served if it is empty.
	HandlersDir string
	// ReplaceHandlers are the built-in ones whose place an external one takes.
	ReplaceHandlers []string
	Log             *slog.Logger
}

// Agent serves one node.
type Agent struct {
	options Options
	log     *slog.Logger
	metrics *metrics
	health  *health

	// Only the main loop uses these. Others go through ask.
	inventory *inventory.Inventory
	configs   configmap.Map
	handlers  discovery.Handlers
	resolved  map[api.Key]resolution
	outage    *api.Outage
	startup   startup
	// borrowed are the resource names outside akri.sh that this agent has served.
	borrowed map[string]struct{}

	calls chan func()
	// busySince is when the main loop began its present step, and nil while it waits.
	busySince atomic.Pointer[time.Time]
	// running is set once the main loop answers.
	running atomic.Bool

	supervisor *discovery.Supervisor
	plugins    *deviceplugin.Server
	links      state.LinkDir
	specs      *specWriter
	saver      *saver
	refusals   refusals
	holders    *holderWatch
	// retries are the Configurations whose handling panicked; relinks, the links that could not be written.
	retries, relinks *work.Queue[api.Key]
	// cluster is nil in an early agent.
	cluster *cluster
}

// New returns an Agent that has not started.
func New(options Options) (*Agent, error) {
	if options.Log == nil || options.Early != (options.Client == nil) {
		return nil, errors.New("an agent needs a logger, and an API client unless it is an early one")
	}
	a := &Agent{options: options, log: options.Log, calls: make(chan func()), links: state.LinkDir(options.LinkDir)}
	a.handlers, a.resolved = builtIn(options), map[api.Key]resolution{}
	a.borrowed = map[string]struct{}{}
	a.health = newHealth(a.log, a.healthChanged)
	a.metrics = newMetrics(a)
	a.refusals.changed = async.NewSignal()
	a.startup.scanned = make(chan struct{})
	a.retries = work.NewQueue(a.queueOptions("configurations", nil, work.Options{}), a.retryConfiguration)
	a.relinks = work.NewQueue(a.queueOptions("links", checkLinks, work.Options{}), a.retryLinks)

	var noCDI string
	a.specs, noCDI = newSpecWriter(a)

	var err error
	a.inventory, err = inventory.New(inventory.Options{
		Node: options.Node, LinkDir: options.LinkDir, Now: time.Now, LocalHandlers: options.LocalHandlers,
		AllowedDomains: options.AllowedDomains, NamespacedNames: options.NamespacedNames, NoCDI: noCDI, MaxResources: options.MaxResources,
	})
	if err != nil {
		return nil, err
	}
	a.supervisor, err = discovery.NewSupervisor(a.handlers)
	if err != nil {
		return nil, err
	}
	a.saver, err = newSaver(a)
	if err != nil {
		return nil, err
	}
	a.holders, err = newHolderWatch(a)
	if err != nil {
		return nil, err
	}
	if !options.Early {
		a.cluster, err = newCluster(a)
		if err != nil {
			return nil, err
		}
	}
	a.plugins, err = deviceplugin.NewServer(a.pluginOptions())
	if err != nil {
		return nil, err
	}
	return a, nil
}

// Run serves until ctx ends, or until an early agent has handed over. It leaves Instances, links
// and running pods as they are.
func (a *Agent) Run(ctx context.Context) error {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	// The rest outlives the plugins, so that an Allocate in flight is answered and saved.
	backCtx, stopBack := context.WithCancel(context.WithoutCancel(ctx))
	var back sync.WaitGroup
	defer a.supervisor.Close()
	defer back.Wait()
	defer stopBack()

	turn, err := a.takeTurn(ctx)
	if turn == nil {
		return err
	}
	defer turn.end()
	if a.options.Early {
		a.spawn(backCtx, &back, "handover", func(ctx context.Context) { turn.awaitSuccessor(ctx, stop) })
	}

	var outside *externals
	if a.options.HandlersDir != "" {
		outside, err = loadExternals(a)
		if err != nil {
			return err
		}
	}
	if a.specs != nil {
		a.spawn(backCtx, &back, "CDI sources", a.specs.start())
		a.spawn(backCtx, &back, "CDI specs", a.specs.queue.Run)
	}
	var core sync.WaitGroup
	hadState := a.restore(backCtx)
	a.running.Store(true)
	a.spawn(backCtx, &core, "main loop", a.loop)
	a.spawn(backCtx, &core, "saver", a.saver.run)
	a.spawn(backCtx, &back, "holder watch", a.holders.run)
	a.spawn(backCtx, &back, "retries", a.retries.Run)
	a.spawn(backCtx, &back, "links", a.relinks.Run)
	if outside != nil && !a.options.Early {
		a.spawn(backCtx, &back, "handler registration", outside.registry.Run)
		a.spawn(backCtx, &back, "external handlers", outside.follow)
	}

	// A predecessor's state is fresh, and each millisecond without a plugin can cost a pod.
	if !turn.handedOver {
		async.Sleep(ctx, firstScanWait, a.startup.scanned)
	}
	if a.cluster != nil {
		a.cluster.start(backCtx, &back, hadState)
	}
	a.health.set(checkStarted, nil)
	err = a.serveKubelet(ctx)

	a.running.Store(false)
	stopBack()
	core.Wait()
	a.saver.saveLast()
	return err
}

func (a *Agent) spawn(ctx context.Context, group *sync.WaitGroup, name string, task func(context.Context)) {
	work.Spawn(ctx, group, task, func(err error) { a.panicked(name, nil, err) })
}

// queueOptions has a queue report its panics under name, and its failures under c, which may be nil.
func (a *Agent) queueOptions(name string, c *check, options work.Options) work.Options {
	options.OnPanic = func(err error) { a.panicked(name, nil, err) }
	if c != nil {
		options.OnFailing = func(err error) { a.setAPICheck(c, err) }
	}
	if a.options.Client != nil {
		options.Recovered = a.options.Client.Recovered
	}
	return options
}

// setAPICheck leaves out a failure that a known outage explains.
func (a *Agent) setAPICheck(c *check, err error) {
	if !work.IsOutage(err) || a.health.get(checkAPI).passed() {
		a.health.set(c, err)
	}
}
