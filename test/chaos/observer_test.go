//go:build e2e

package chaos

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/petiole/petiole/test/lab"
)

const programLabel = "app.kubernetes.io/name"

// observer collects what would be gone by the end of a run.
type observer struct {
	s     *lab.Scenario
	since time.Time

	mu sync.Mutex
	// bindings and refusals are by pod.
	bindings map[string]binding
	refusals map[string]refusal
	// exits are those of Petiole's containers, by ID.
	exits map[string]exit
	drops []drop
}

// binding is the scheduler's choice for a pod. The resource is empty with DRA.
type binding struct {
	node, kind, resource string
	at                   time.Time
}

type exit struct {
	node, pod string
	// deleted is set if the pod was on its way out.
	deleted bool
	state   corev1.ContainerStateTerminated
}

// drop is a time when the other plugin lost its registration.
type drop struct {
	node string
	at   time.Time
}

func observe(s *lab.Scenario) *observer {
	o := &observer{s: s, since: time.Now(), bindings: map[string]binding{}, refusals: map[string]refusal{}, exits: map[string]exit{}}
	repeat(s, 100*time.Millisecond, o.watchPods)
	repeat(s, time.Second, func(context.Context) { o.keepLogs() })
	return o
}

// watchPods gets every pod first, so it can simply begin again after a fault.
func (o *observer) watchPods(ctx context.Context) {
	watch, err := o.s.Kube.CoreV1().Pods("").Watch(ctx, metav1.ListOptions{})
	if err != nil {
		return
	}
	defer watch.Stop()
	for event := range watch.ResultChan() {
		if pod, isPod := event.Object.(*corev1.Pod); isPod {
			o.note(pod)
		}
	}
}

func (o *observer) note(pod *corev1.Pod) {
	o.mu.Lock()
	defer o.mu.Unlock()
	name := pod.Namespace + "/" + pod.Name
	if _, known := o.bindings[name]; !known && pod.Spec.NodeName != "" {
		b := binding{node: pod.Spec.NodeName, kind: pod.Labels[kindLabel], at: time.Now()}
		for resource := range pod.Spec.Containers[0].Resources.Limits {
			b.resource = string(resource)
		}
		o.bindings[name] = b
	}
	if _, known := o.refusals[name]; !known && pod.Status.Phase == corev1.PodFailed && strings.HasPrefix(pod.Status.Message, "Pod was rejected") {
		o.refusals[name] = refusal{pod: name, node: pod.Spec.NodeName, at: time.Now(), message: pod.Status.Message}
	}
	if pod.Namespace != lab.AgentNamespace {
		return
	}
	for _, status := range pod.Status.ContainerStatuses {
		for _, state := range []*corev1.ContainerStateTerminated{status.State.Terminated, status.LastTerminationState.Terminated} {
			// Without an ID, the kubelet only says that it cannot find a container.
			if state == nil || state.ContainerID == "" || state.FinishedAt.Time.Before(o.since) {
				continue
			}
			if _, known := o.exits[containerID(state.ContainerID)]; !known {
				o.exits[containerID(state.ContainerID)] = exit{node: pod.Spec.NodeName, pod: pod.Name, deleted: pod.DeletionTimestamp != nil, state: *state}
			}
		}
	}
}

// keepLogs links each of Petiole's logs into the lab's directory, since the kubelet removes old ones.
func (o *observer) keepLogs() {
	for _, node := range o.s.Nodes {
		paths, _ := filepath.Glob(o.s.Path(node, "/var/log/pods/"+lab.AgentNamespace+"_*/*/*.log")) // The pattern is well-formed.
		for _, path := range paths {
			pod := filepath.Base(filepath.Dir(filepath.Dir(path)))
			_ = os.Link(path, filepath.Join(o.s.Dir, node, pod+"."+filepath.Base(path))) // It fails when the link is there.
		}
	}
}

func (o *observer) dropped(node string) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.drops = append(o.drops, drop{node, time.Now()})
}
