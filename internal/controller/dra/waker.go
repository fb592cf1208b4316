package dra

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/petiole/petiole/internal/base/work"
	"github.com/petiole/petiole/internal/contract/pool"
	"github.com/petiole/petiole/internal/controller/view"
	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/kube"
)

const (
	wakeAnnotation = api.Group + "/driver-started"
	// The first round leaves the agent time to register. Each further one waits twice as long.
	firstWake  = time.Second
	wakeRounds = 5
)

// Waker shortens the wait of pods whose kubelet found no driver, as after a reboot. A kubelet asks again only
// after 60 to 90 s, or at once when the pod changes. So when an agent starts, those pods get an annotation.
type Waker struct {
	cache *Cache
	queue *work.Queue[string]
	// report gets each round's error, or nil.
	report func(error)

	mu sync.Mutex
	// rounds counts those that each node has had since its agent started.
	rounds map[string]int
}

// NewWaker returns a Waker that has not started. It needs options.OnFailing.
func NewWaker(cache *Cache, options work.Options) *Waker {
	w := &Waker{cache: cache, report: options.OnFailing, rounds: map[string]int{}}
	options.OnFailing = nil
	w.queue = work.NewQueue(options, w.wake)
	return w
}

// Run works until ctx ends.
func (w *Waker) Run(ctx context.Context) { w.queue.Run(ctx) }

// AgentStarted begins a node's rounds.
func (w *Waker) AgentStarted(node string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.rounds[node] = 0
	w.queue.AddAfter(node, firstWake)
}

// wake is one round. It returns no error, since the queue's retries would use up the rounds, and then begin them again.
func (w *Waker) wake(ctx context.Context, node string) (wrote bool, _ error) {
	synced, _ := w.cache.inSync()
	waiting, err := w.waitingPods(ctx, node)
	for _, pod := range waiting {
		annotations := kube.Object{wakeAnnotation: time.Now().UTC().Format(time.RFC3339)}
		patch := kube.Object{"metadata": kube.Object{"uid": pod.UID, "annotations": annotations}}.JSON()
		if failure := view.Pods(w.cache.client).MergePatch(ctx, view.KeyOf(&pod), patch, ""); failure != nil && !apierrors.IsNotFound(failure) {
			err = errors.Join(err, fmt.Errorf("annotating pod %s: %w", view.KeyOf(&pod), failure))
		}
	}
	if ctx.Err() == nil {
		w.report(err)
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.rounds[node]++
	if w.rounds[node] >= wakeRounds || synced && err == nil && len(waiting) == 0 {
		delete(w.rounds, node)
		return false, nil // The kubelet's own retry is left.
	}
	w.queue.AddAfter(node, firstWake<<w.rounds[node])
	return len(waiting) > 0, nil
}

// waitingPods returns the unfinished ones of a node that have a device of ours, and no sandbox.
func (w *Waker) waitingPods(ctx context.Context, node string) ([]corev1.Pod, error) {
	claims := w.cache.claims.All()
	if len(claims) == 0 {
		return nil, nil
	}
	pods, err := view.Pods(w.cache.client).List(ctx, kube.Selector{Fields: "spec.nodeName=" + node})
	return slices.DeleteFunc(pods, func(pod corev1.Pod) bool {
		hasSandbox := slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
			return c.Type == corev1.PodReadyToStartContainers && c.Status == corev1.ConditionTrue
		})
		finished := pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
		return hasSandbox || finished || pod.DeletionTimestamp != nil ||
			!slices.ContainsFunc(claims, func(claim *pool.ResourceClaim) bool { return claim.IsReservedFor(pod.UID) })
	}), err
}
