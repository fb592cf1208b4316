package plugin

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/petiole/petiole/internal/agent/health"
	"github.com/petiole/petiole/internal/backend"
	"github.com/petiole/petiole/internal/base/loop"
	"github.com/petiole/petiole/internal/base/work"
	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/kube"
)

// sweepDelay outlasts the five minutes for which the kubelet puts a lost resource back on its Node.
const sweepDelay = 6 * time.Minute

// sweeper removes our dead resource names from the Node, where the kubelet leaves them at zero for ever.
type sweeper struct {
	state     loop.Owned[*loopState]
	node      string
	log       *slog.Logger
	pods      *backend.Pods
	nodes     kube.Resource[nodeCounts]
	queue     *work.Queue[struct{}]
	scheduled atomic.Bool
}

type nodeCounts struct {
	metav1.ObjectMeta `json:"metadata"`
	Status            struct {
		Capacity map[string]string `json:"capacity"`
	} `json:"status"`
}

func newSweeper(host backend.Host, state loop.Owned[*loopState]) *sweeper {
	s := &sweeper{state: state, node: host.Node, log: host.Log, pods: host.Pods}
	s.nodes = kube.NewResource[nodeCounts](host.Client, schema.GroupVersionResource{Version: "v1", Resource: "nodes"})
	s.queue = work.NewQueue(host.Health.QueueOptions("dead names", health.Sweep, work.Options{}), s.sweep)
	return s
}

// later asks for a sweep, without putting off one that is due sooner. A nil sweeper does nothing.
func (s *sweeper) later() {
	if s != nil && !s.scheduled.Swap(true) {
		s.queue.AddAfter(struct{}{}, sweepDelay)
	}
}

func (s *sweeper) sweep(ctx context.Context, _ struct{}) (wrote bool, err error) {
	s.scheduled.Store(false)
	nodes, err := s.nodes.List(ctx, kube.Selector{Fields: "metadata.name=" + s.node})
	if len(nodes) == 0 {
		return false, err
	}
	node := nodes[0]
	unused, err := loop.Ask(ctx, s.state, func(state *loopState) []string {
		unused := state.unusedNames(node.Status.Capacity)
		state.countDeadNames(unused)
		return unused
	})
	if len(unused) == 0 {
		return false, err
	}
	pods, err := s.pods.ListUnfinished(ctx)
	if err != nil {
		return false, err
	}
	dead := map[string]*string{}
	for _, name := range unused {
		// A name with a count may be another plugin's by now.
		if node.Status.Capacity[name] == "0" && !slices.ContainsFunc(pods, func(p kube.Pod) bool { return p.Request(name) > 0 }) {
			dead[name] = nil
		}
	}
	if len(dead) == 0 {
		return false, nil
	}
	patch := kube.Object{
		"metadata": kube.Object{"resourceVersion": node.ResourceVersion},
		"status":   kube.Object{"capacity": dead, "allocatable": dead},
	}.JSON()
	if err := s.nodes.MergePatch(ctx, api.Key{Name: node.Name}, patch, "status"); err != nil {
		return false, fmt.Errorf("removing dead resource names from the Node: %w", err)
	}
	s.later() // The kubelet may put them back.
	left := slices.DeleteFunc(unused, func(name string) bool { _, removed := dead[name]; return removed })
	s.state.Tell(ctx, func(state *loopState) { state.countDeadNames(left) })
	s.log.Info("removed dead resource names from the Node", "count", len(dead))
	return true, nil
}

// countDeadNames has them count against the budget until they are off the Node.
func (s *loopState) countDeadNames(unused []string) {
	if s.offers.SetNamesOnNode(unused) {
		s.sweeper.later()
	}
}

// unusedNames returns ours. In a domain that other plugins use too, that is only a name that this agent has served.
func (s *loopState) unusedNames(onNode map[string]string) (unused []string) {
	for name := range onNode {
		ours := api.InDomains(name, nil) || s.foreignNames.Has(name) && api.InDomains(name, s.options.Offer.AllowedDomains)
		if ours && !s.offers.Uses(name) {
			unused = append(unused, name)
		}
	}
	maps.DeleteFunc(s.foreignNames, func(name string, _ struct{}) bool { return onNode[name] == "" && !s.offers.Uses(name) })
	return unused
}
