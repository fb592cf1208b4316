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
}

func newPublisher(host backend.Host, state loop.Owned[*loopState], standing *driverStanding) *publisher {
	p := &publisher{host: host, state: state, standing: standing, slices: pool.Slices(host.Client), failing: async.NewSignal()}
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
	// A watch that can never work would count as a fault of the whole agent.
	for retry := (async.Backoff{Min: time.Second, Max: apiRecheck}); ; {
		_, err := p.slices.List(ctx, ours)
		if apierrors.IsNotFound(err) {
			err = errors.New(pool.TooOld)
		} else if !apierrors.IsForbidden(err) {
			break
		}
		p.standing.setCluster(ctx, err)
		if !async.Sleep(ctx, retry.Next(), nil) {
			return
		}
	}
	p.standing.setCluster(ctx, nil)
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

// observe returns the pools that an event touches.
func (p *publisher) observe(event kube.Event[pool.Slice]) (pools []string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	items := []kube.Item[pool.Slice]{event.Item}
	if event.Kind == kube.Restarted {
		p.observed, items = map[string]*pool.Slice{}, event.Snapshot
	}
	for _, item := range items {
		delete(p.observed, item.Meta.Name)
		if item.Object == nil {
			continue
		}
		pools = append(pools, item.Object.Spec.Pool.Name)
		if event.Kind != kube.Deleted {
			p.observed[item.Meta.Name] = item.Object
		}
	}
	return pools
}

func (p *publisher) reconcile(ctx context.Context, name string) (wrote bool, err error) {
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
	return writes.Count() > 0, writes.Apply(ctx, p.slices, owner)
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
