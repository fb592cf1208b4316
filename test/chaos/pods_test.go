//go:build e2e

package chaos

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/petiole/petiole/test/lab"
)

const (
	kindLabel = "lab.local/kind"
	// A pod that is older than this is deleted, whether it holds a device or still waits.
	podLifetime = 30 * time.Second
	// forever outlasts a run.
	forever = 3 * time.Hour
	// residentPrefix begins the names of the pods that only a drain ends.
	residentPrefix = "resident"
)

// newPod asks for any device of a kind, and records it for some time.
func (w *world) newPod(name string, k *kind, length time.Duration) *corev1.Pod {
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: name, Namespace: w.s.Namespace, Labels: map[string]string{kindLabel: k.name}}}
	pod.Spec = corev1.PodSpec{
		Containers:                   []corev1.Container{lab.Container("main", "", lab.Requests{w.resource(k): 1})},
		AutomountServiceAccountToken: new(false), TerminationGracePeriodSeconds: new(int64(3)),
	}
	if w.usesDRA(k) {
		pod.Spec.Containers[0].Resources.Limits = nil
		lab.Claiming(w.name(k.name))(&pod.Spec)
	}
	w.recording(k, nothing, length)(&pod.Spec)
	return pod
}

func (w *world) createPod(ctx context.Context, pod *corev1.Pod) error {
	_, err := w.s.Kube.CoreV1().Pods(pod.Namespace).Create(ctx, pod, metav1.CreateOptions{})
	return err
}

func ended(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
}

// churn keeps one more pod than there are slots competing for each kind. The stranger keeps trying for the restricted ones.
type churn struct {
	w      *world
	random *rand.Rand
	// own has the per-device resources, by kind and device.
	own  map[*kind]map[string]string
	stop func()

	// busy is held during a step, and during a drain.
	busy                sync.Mutex
	created, intrusions int
}

func startChurn(w *world, random *rand.Rand) *churn {
	c := &churn{w: w, random: random, own: map[*kind]map[string]string{}}
	for _, k := range w.ourKinds() {
		if !k.dra && !k.switching {
			c.own[k] = w.ownResources(k)
		}
	}
	c.stop = repeat(w.s, time.Second, c.step)
	return c
}

// step ignores errors, since the API server is often away.
func (c *churn) step(ctx context.Context) {
	c.busy.Lock()
	defer c.busy.Unlock()
	ours, err := c.reap(ctx, c.w.s.Namespace)
	strangers, strangersErr := c.reap(ctx, c.w.stranger.Namespace)
	if errors.Join(err, strangersErr) != nil {
		return
	}
	for _, k := range c.w.allKinds() {
		if ours[k.name] <= k.slots() {
			_ = c.w.createPod(ctx, c.nextPod(k))
		}
		if k.restricted && strangers[k.name] == 0 {
			pod := c.nextPod(k)
			pod.Namespace = c.w.stranger.Namespace
			_ = c.w.createPod(ctx, pod)
			c.intrusions++
		}
	}
}

// reap deletes the pods that have ended or are too old, and counts the rest by kind.
func (c *churn) reap(ctx context.Context, namespace string) (map[string]int, error) {
	client := c.w.s.Kube.CoreV1().Pods(namespace)
	pods, err := client.List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	counts := map[string]int{}
	for _, pod := range pods.Items {
		old := time.Since(pod.CreationTimestamp.Time) > podLifetime && !strings.HasPrefix(pod.Name, residentPrefix)
		switch {
		case pod.DeletionTimestamp != nil:
		case ended(&pod) || old:
			_ = client.Delete(ctx, pod.Name, metav1.DeleteOptions{})
		default:
			counts[pod.Labels[kindLabel]]++
		}
	}
	return counts, nil
}

// nextPod asks for a device by name one time in four. One pod in five restarts its container.
func (c *churn) nextPod(k *kind) *corev1.Pod {
	c.created++
	length := time.Duration(4+c.random.IntN(16)) * time.Second
	pod := c.w.newPod(fmt.Sprint(k.name, "-", c.created), k, length)
	if own := c.own[k]; len(own) > 0 && c.random.IntN(4) == 0 {
		device := oneOf(c.random, slices.Sorted(maps.Keys(own)))
		pod.Spec.Containers[0] = lab.Container("main", "", lab.Requests{own[device]: 1})
		c.w.recording(k, device, length)(&pod.Spec)
	}
	if c.random.IntN(5) == 0 {
		pod.Spec.RestartPolicy = corev1.RestartPolicyAlways
	}
	return pod
}

// drain stops the churn while it looks for leaked slots.
func (c *churn) drain() error {
	c.busy.Lock()
	defer c.busy.Unlock()
	c.created++
	return c.w.fill(fmt.Sprint("fill", c.created, "-"), leakedAfter)
}
