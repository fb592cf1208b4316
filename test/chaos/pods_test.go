//go:build e2e

package chaos

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/petiole/petiole/test/lab"
)

const (
	// holdersDir has a FIFO for each container that was given a device. The container keeps it open, so
	// the kernel knows who holds what, whatever the agent, the kubelet and the API server believe.
	holdersDir = lab.FixtureRoot + "/holders"
	// podsPerNode is more than the slots, so that some pod always wants one that is taken.
	podsPerNode = 5
	// A pod that is older than this is deleted, whether it holds a device or still waits.
	podLifetime = 12 * time.Second
)

// holdFor makes a pod hold the device that it is given, or else the one that it pretends to have.
func holdFor(length time.Duration, pretended string) func(*corev1.PodSpec) {
	return func(spec *corev1.PodSpec) {
		container := &spec.Containers[0]
		container.Command = []string{"sh", "-ec", fmt.Sprintf(`trap 'exit 0' TERM; cd /holders; mkfifo .$POD; exec 3<>.$POD
			mv .$POD ${DEBUG_ECHO_DESCRIPTION:-%s}.$POD; sleep %d & wait`, pretended, int(length.Seconds()))}
		container.Env = []corev1.EnvVar{{Name: "POD", ValueFrom: &corev1.EnvVarSource{FieldRef: &corev1.ObjectFieldSelector{FieldPath: "metadata.name"}}}}
		container.VolumeMounts = []corev1.VolumeMount{{Name: "holders", MountPath: "/holders"}}
		spec.Volumes = []corev1.Volume{{Name: "holders", VolumeSource: corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: holdersDir}}}}
		// A network of its own would only cost time.
		spec.RestartPolicy, spec.HostNetwork = corev1.RestartPolicyNever, true
	}
}

// repeat calls step until the test ends.
func repeat(s *lab.Scenario, pause time.Duration, step func(context.Context)) {
	ctx, stop := context.WithCancel(s.Context())
	var running sync.WaitGroup
	running.Go(func() {
		for ; ctx.Err() == nil; time.Sleep(pause) {
			step(ctx)
		}
	})
	s.Cleanup(func() error { stop(); running.Wait(); return nil })
}

// holderWatch looks for devices with more live holders than slots.
type holderWatch struct {
	mu      sync.Mutex
	seen    map[string]bool
	doubles map[string]bool
}

func watchHolders(s *lab.Scenario, capacities map[string]int) *holderWatch {
	h := &holderWatch{seen: map[string]bool{}, doubles: map[string]bool{}}
	for _, node := range nodes() {
		dir := s.Path(node, holdersDir)
		s.Must(errors.Join(os.RemoveAll(dir), os.MkdirAll(dir, 0o755)))
		s.Cleanup(func() error { return os.RemoveAll(dir) })
		repeat(s, 50*time.Millisecond, func(context.Context) { h.look(node, dir, capacities) })
	}
	return h
}

// look lists before it tries each FIFO, so all that are still open were open at the same moment.
func (h *holderWatch) look(node, dir string, capacities map[string]int) {
	entries, _ := os.ReadDir(dir) // If this fails no holder is seen, which fails the run.
	h.mu.Lock()
	defer h.mu.Unlock()
	live := map[string][]string{}
	for _, entry := range entries {
		device, pod, _ := strings.Cut(entry.Name(), ".")
		if device == "" {
			continue
		}
		h.seen[pod] = true
		path := filepath.Join(dir, entry.Name())
		if fifo, err := os.OpenFile(path, os.O_WRONLY|syscall.O_NONBLOCK, 0); err == nil {
			live[device] = append(live[device], pod)
			_ = fifo.Close()
		} else if errors.Is(err, syscall.ENXIO) {
			_ = os.Remove(path)
		}
	}
	for device, pods := range live {
		if len(pods) > capacities[device] {
			h.doubles[fmt.Sprintf("%s on %s has %d slots, and the holders %v", device, node, capacities[device], pods)] = true
		}
	}
}

func (h *holderWatch) findings() (granted int, doubles []string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	return len(h.seen), slices.Sorted(maps.Keys(h.doubles))
}

// churn keeps short-lived pods competing for the slots, through both of a device's resources.
type churn struct {
	w       *world
	random  *rand.Rand
	refused atomic.Int64
	// busy is held during a step, and during a drain.
	busy    sync.Mutex
	created int
}

func startChurn(w *world, random *rand.Rand) *churn {
	c := &churn{w: w, random: random}
	repeat(w.s, time.Second, c.step)
	return c
}

// step ignores errors, since the API server is often away.
func (c *churn) step(ctx context.Context) {
	c.busy.Lock()
	defer c.busy.Unlock()
	client := c.w.s.Kube.CoreV1().Pods(c.w.s.Namespace)
	pods, err := client.List(ctx, metav1.ListOptions{})
	if err != nil {
		return
	}
	counts := map[string]int{}
	for _, pod := range pods.Items {
		counts[pod.Spec.NodeSelector[corev1.LabelHostname]]++
		ended := pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
		if pod.DeletionTimestamp != nil || !ended && time.Since(pod.CreationTimestamp.Time) < podLifetime {
			continue
		}
		if client.Delete(ctx, pod.Name, metav1.DeleteOptions{}) == nil && pod.Status.Phase == corev1.PodFailed && pod.Status.Reason != "" {
			c.refused.Add(1)
		}
	}
	for _, node := range nodes() {
		if counts[node] >= podsPerNode {
			continue
		}
		c.created++
		resource := c.w.resources([]string{single, double}[c.random.IntN(2)], node)[c.random.IntN(2)]
		pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("churn-", c.created)}, Spec: corev1.PodSpec{
			Containers:                   []corev1.Container{lab.Container("main", "", lab.Requests{resource: 1})},
			NodeSelector:                 map[string]string{corev1.LabelHostname: node},
			AutomountServiceAccountToken: new(false), TerminationGracePeriodSeconds: new(int64(2)),
		}}
		holdFor(time.Duration(2+c.random.IntN(8))*time.Second, "nothing")(&pod.Spec)
		_, _ = client.Create(ctx, pod, metav1.CreateOptions{})
	}
}

// drain ends all pods, and returns an error unless every slot then comes free.
func (c *churn) drain() error {
	c.busy.Lock()
	defer c.busy.Unlock()
	s := c.w.s
	s.Must(s.Kube.CoreV1().Pods(s.Namespace).DeleteCollection(s.Context(), metav1.DeleteOptions{}, metav1.ListOptions{}))
	return within(lab.Patience, c.w.unclaimed)
}
