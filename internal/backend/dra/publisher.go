package dra

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/petiole/petiole/internal/agent/health"
	"github.com/petiole/petiole/internal/backend"
	"github.com/petiole/petiole/internal/base/async"
	"github.com/petiole/petiole/internal/base/loop"
	"github.com/petiole/petiole/internal/base/work"
	"github.com/petiole/petiole/internal/contract/pool"
	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/kube"
)

const (
	// A flapping device rewrites its slice this often at most.
	poolBurst, poolInterval = 20, time.Second
	// apiRecheck is how soon an upgraded cluster is noticed.
	apiRecheck = time.Minute
	// watchLag is how long a write is given to show in the watch.
	watchLag = time.Second
)

// publisher keeps this node's pools, by name, as the ledger wants them. It watches them, since the kubelet
// deletes them when it starts, and when the driver has been away for 30 s.
type publisher struct {
	host     backend.Host
	state    loop.Owned[*loopState]
	standing *driverStanding
	slices   kube.Resource[pool.Slice]
	queue    *work.Queue[string]
	failing  async.Signal

	mu sync.Mutex
	// observed are by their own names. It is nil until the first list.
	observed map[string]*pool.Slice
	// unseen has the pools whose last writes the watch has yet to bring.
	unseen map[string]*unseenWrites
}

type unseenWrites struct {
	count int
	until time.Time
}

func newPublisher(host backend.Host, state loop.Owned[*loopState], standing *driverStanding) *publisher {
	p := &publisher{
		host: host, state: state, standing: standing, slices: pool.Slices(host.Client), failing: async.NewSignal(),
		unseen: map[string]*unseenWrites{},
	}
	options := host.Health.QueueOptions("slices", health.Slices, work.Options{Workers: 2, Burst: poolBurst, Interval: poolInterval})
	setCheck := options.OnFailing
	options.OnFailing = func(err error) {
		setCheck(err)
		p.failing.Raise()
	}
	p.queue = work.NewQueue(options, p.reconcile)
	return p
}

// reportFaults puts a lasting refusal into the report of its own Configuration.
func (p *publisher) reportFaults(ctx context.Context) {
	for reported := 0; p.failing.Wait(ctx); {
		faults := p.queue.Failing()
		maps.DeleteFunc(faults, func(_ string, err error) bool { return work.IsOutage(err) })
		if len(faults)+reported > 0 {
			p.state.Tell(ctx, func(s *loopState) { s.ledger.SetWriteFaults(faults) })
		}
		reported = len(faults)
	}
}

func (p *publisher) watch(ctx context.Context) {
	ours := kube.Selector{Fields: "spec.nodeName=" + p.host.Node + ",spec.driver=" + api.Driver}
	if !p.awaitAPI(ctx, ours) {
		return
	}
	p.slices.Watch(ctx, ours, func(event kube.Event[pool.Slice]) {
		names := p.observe(event)
		if event.Kind == kube.Restarted {
			wanted, _ := loop.Ask(ctx, p.state, func(s *loopState) []string { return s.ledger.PoolNames() })
			names = append(names, wanted...)
		}
		for _, name := range names {
			p.queue.Add(name)
		}
	})
}

// awaitAPI returns true once slices can be listed. A watch that can never work would count as a fault of the whole agent.
func (p *publisher) awaitAPI(ctx context.Context, ours kube.Selector) bool {
	retry, began := async.Backoff{Min: work.FirstRetry}, time.Now()
	for {
		_, err := p.slices.List(ctx, ours)
		retry.Max = work.LastRetry
		switch {
		case err == nil:
			p.standing.setCluster(ctx, nil)
			return true
		case apierrors.IsNotFound(err):
			p.standing.setCluster(ctx, errors.New(pool.TooOld))
			retry.Max = apiRecheck
		case !work.IsOutage(err) || time.Since(began) > work.StallTime && p.host.Health.Get(health.API).Passed():
			p.standing.setCluster(ctx, fmt.Errorf("listing ResourceSlices: %w", err))
		}
		if !async.Sleep(ctx, retry.Next(), nil) {
			return false
		}
	}
}

// observe returns the pools that an event touches.
func (p *publisher) observe(event kube.Event[pool.Slice]) (pools []string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	items := []kube.Item[pool.Slice]{event.Item}
	if event.Kind == kube.Restarted {
		p.observed, items = map[string]*pool.Slice{}, event.Snapshot
		clear(p.unseen)
	}
	for _, item := range items {
		delete(p.observed, item.Meta.Name)
		if item.Object == nil {
			continue
		}
		name := item.Object.Spec.Pool.Name
		pools = append(pools, name)
		if unseen := p.unseen[name]; unseen != nil {
			unseen.count--
		}
		if event.Kind != kube.Deleted {
			p.observed[item.Meta.Name] = item.Object
		}
	}
	return pools
}

// expect notes that a pool gets so many writes.
func (p *publisher) expect(name string, writes int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.unseen[name] = &unseenWrites{count: writes, until: time.Now().Add(watchLag)}
	if writes == 0 {
		delete(p.unseen, name)
	}
}

// lag returns how much longer to wait for the watch to bring a pool's last writes. A plan made without them would only clash.
func (p *publisher) lag(name string) time.Duration {
	p.mu.Lock()
	defer p.mu.Unlock()
	if unseen := p.unseen[name]; unseen != nil && unseen.count > 0 {
		return time.Until(unseen.until)
	}
	return 0
}

func (p *publisher) reconcile(ctx context.Context, name string) (wrote bool, err error) {
	if wait := p.lag(name); wait > 0 {
		p.queue.AddAfter(name, wait)
		return false, nil
	}
	p.mu.Lock()
	existing, listed := slices.Collect(maps.Values(p.observed)), p.observed != nil
	p.mu.Unlock()
	if !listed {
		return false, nil // The first list queues everything.
	}
	wanted, err := loop.Ask(ctx, p.state, func(s *loopState) *pool.Wanted {
		wanted, known := s.ledger.Pool(name)
		if !known {
			p.queue.Park(name) // Within the main loop, so that no change can slip in before it.
			return nil
		}
		return &wanted
	})
	if wanted == nil {
		return false, err
	}
	writes := wanted.Plan(slices.DeleteFunc(existing, func(slice *pool.Slice) bool { return slice.Spec.Pool.Name != name }))
	var owner metav1.OwnerReference
	if len(writes.Create) > 0 {
		owner, err = p.nodeAsOwner(ctx)
	}
	if err != nil {
		return false, err
	}
	p.expect(name, writes.Count())
	if err := writes.Apply(ctx, p.slices, owner); err != nil {
		p.expect(name, 0)
		return true, err
	}
	return writes.Count() > 0, nil
}

// nodeAsOwner reads the Node each time. A slice whose owner has been replaced would be deleted at once.
func (p *publisher) nodeAsOwner(ctx context.Context) (metav1.OwnerReference, error) {
	nodes, err := p.host.Client.Nodes().Cached().List(ctx, kube.Selector{Fields: "metadata.name=" + p.host.Node})
	if err != nil {
		return metav1.OwnerReference{}, fmt.Errorf("reading the Node: %w", err)
	}
	if len(nodes) == 0 {
		return metav1.OwnerReference{}, fmt.Errorf("there is no Node %q", p.host.Node)
	}
	return metav1.OwnerReference{APIVersion: "v1", Kind: "Node", Name: p.host.Node, UID: nodes[0].UID, Controller: new(true)}, nil
}
