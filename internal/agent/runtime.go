package agent

import (
	"context"
	"fmt"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/petiole/petiole/internal/agent/health"
	"github.com/petiole/petiole/internal/base/loop"
	"github.com/petiole/petiole/internal/base/work"
	"github.com/petiole/petiole/internal/inventory"
	"github.com/petiole/petiole/pkg/kube"
)

// nodeStatusDelay is how long a kubelet may take from its start to its first report on the Node.
const nodeStatusDelay = 15 * time.Second

// runtimeReader learns which container runtime the Node names. The watch of the Node brings only its metadata.
type runtimeReader struct {
	node      string
	inventory loop.Owned[*inventory.Inventory]
	nodes     kube.Resource[nodeRuntime]
	queue     *work.Queue[struct{}]
	// known is closed after the first answer.
	known     chan struct{}
	markKnown sync.Once
}

type nodeRuntime struct {
	Status struct {
		NodeInfo struct {
			ContainerRuntimeVersion string `json:"containerRuntimeVersion"`
		} `json:"nodeInfo"`
	} `json:"status"`
}

func newRuntimeReader(options Options, inv loop.Owned[*inventory.Inventory], monitor *health.Monitor) *runtimeReader {
	r := &runtimeReader{node: options.Node, inventory: inv, known: make(chan struct{})}
	r.nodes = kube.NewResource[nodeRuntime](options.Client, schema.GroupVersionResource{Version: "v1", Resource: "nodes"}).Cached()
	r.queue = work.NewQueue(monitor.QueueOptions("runtime", nil, work.Options{}), r.read) // The Node's watch reports the same failures.
	return r
}

func (r *runtimeReader) read(ctx context.Context, _ struct{}) (wrote bool, err error) {
	nodes, err := r.nodes.List(ctx, byName(r.node))
	if err != nil {
		return false, fmt.Errorf("reading the Node's runtime: %w", err)
	}
	for _, node := range nodes {
		r.inventory.Tell(ctx, func(inv *inventory.Inventory) { inv.SetRuntime(node.Status.NodeInfo.ContainerRuntimeVersion) })
	}
	r.markKnown.Do(func() { close(r.known) })
	return false, nil
}

// readSoon follows a restart of the kubelet, since that is when a runtime is replaced.
func (r *runtimeReader) readSoon() { r.queue.AddAfter(struct{}{}, nodeStatusDelay) }
