package agent

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/petiole/petiole/internal/base/work"
	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/kube"
)

// sweepDelay outlasts the five minutes for which the kubelet puts a lost resource back on its Node.
const sweepDelay = 6 * time.Minute

// sweeper removes our dead resource names from the Node, where the kubelet leaves them at zero for ever.
type sweeper struct {
	agent     *Agent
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

func newSweeper(a *Agent) *sweeper {
	s := &sweeper{agent: a, nodes: kube.NewResource[nodeCounts](a.options.Client, schema.GroupVersionResource{Version: "v1", Resource: "nodes"})}
	s.queue = work.NewQueue(a.queueOptions("dead names", checkSweep, work.Options{}), s.sweep)
	return s
}

// later asks for a sweep, without putting off one that is due sooner.
func (s *sweeper) later() {
	if !s.scheduled.Swap(true) {
		s.queue.AddAfter(struct{}{}, sweepDelay)
	}
}

func (s *sweeper) sweep(ctx context.Context, _ struct{}) (wrote bool, err error) {
	a := s.agent
	s.scheduled.Store(false)
	nodes, err := s.nodes.List(ctx, byName(a.options.Node))
	if len(nodes) == 0 {
		return false, err
	}
	node := nodes[0]
	unused, err := ask(ctx, a, func() []string {
		unused := a.unusedNames(node.Status.Capacity)
		s.account(unused)
		return unused
	})
	if len(unused) == 0 {
		return false, err
	}
	pods, err := a.unfinishedPods(ctx)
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
	a.tell(ctx, func() { s.account(left) })
	a.log.Info("removed dead resource names from the Node", "count", len(dead))
	return true, nil
}

// account runs in the main loop. Dead names count against the budget until they are off the Node.
func (s *sweeper) account(unused []string) {
	if s.agent.inventory.SetNamesOnNode(unused) {
		s.later()
	}
}

// unusedNames runs in the main loop. In a domain that other plugins use too, only a name that this
// agent has served is ours.
func (a *Agent) unusedNames(onNode map[string]string) (unused []string) {
	for name := range onNode {
		_, borrowed := a.borrowed[name]
		if (borrowed && api.InDomains(name, a.options.AllowedDomains) || api.InDomains(name, nil)) && !a.inventory.Uses(name) {
			unused = append(unused, name)
		}
	}
	maps.DeleteFunc(a.borrowed, func(name string, _ struct{}) bool { return onNode[name] == "" && !a.inventory.Uses(name) })
	return unused
}
