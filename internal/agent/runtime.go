package agent

import (
	"context"
	"fmt"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/petiole/petiole/internal/base/work"
	"github.com/petiole/petiole/pkg/kube"
)

// nodeStatusDelay is how long a kubelet may take from its start to its first report on the Node.
const nodeStatusDelay = 15 * time.Second

// runtimeReader learns which container runtime the Node names. The watch of the Node brings only its metadata.
type runtimeReader struct {
	agent *Agent
	nodes kube.Resource[nodeRuntime]
	queue *work.Queue[struct{}]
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

func newRuntimeReader(a *Agent) *runtimeReader {
	r := &runtimeReader{agent: a, known: make(chan struct{})}
	r.nodes = kube.NewResource[nodeRuntime](a.options.Client, schema.GroupVersionResource{Version: "v1", Resource: "nodes"}).Cached()
	r.queue = work.NewQueue(a.queueOptions("runtime", nil, work.Options{}), r.read) // The Node's watch reports the same failures.
	return r
}

func (r *runtimeReader) read(ctx context.Context, _ struct{}) (wrote bool, err error) {
	a := r.agent
	nodes, err := r.nodes.List(ctx, byName(a.options.Node))
	if err != nil {
		return false, fmt.Errorf("reading the Node's runtime: %w", err)
	}
	for _, node := range nodes {
		a.tell(ctx, func() { a.inventory.SetRuntime(node.Status.NodeInfo.ContainerRuntimeVersion) })
	}
	r.markKnown.Do(func() { close(r.known) })
	return false, nil
}

// kubeletRestarted looks again, since that is when a runtime is replaced.
func (a *Agent) kubeletRestarted() {
	a.holders.wake()
	if a.cluster != nil {
		a.cluster.runtime.queue.AddAfter(struct{}{}, nodeStatusDelay)
	}
}
