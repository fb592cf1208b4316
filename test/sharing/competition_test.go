//go:build e2e

package sharing

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/petiole/petiole/internal/base/async"
	"github.com/petiole/petiole/internal/testkit/kubelettest"
	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/test/lab"
)

const (
	rivals, devices, capacity = 5, 6, 2
	rivalLabel                = "lab.local/rival"
)

// step is a grant (+1), noted after it was answered, or a release (-1), noted before it began.
// So the holders that a history shows were all holding at once.
type step struct {
	device, node string
	change       int
}

type history struct {
	mu               sync.Mutex
	steps            []step
	grants, refusals int
}

func (h *history) note(s step) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.steps = append(h.steps, s)
	h.grants += max(0, s.change)
}

func (h *history) counts() (grants, refusals int) {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.grants, h.refusals
}

// replay returns the most holders that any device had, and how often a device went to a node
// other than the last one's.
func (h *history) replay() (peak, moves int) {
	holders, last := map[string]int{}, map[string]string{}
	for _, s := range h.steps {
		holders[s.device] += s.change
		peak = max(peak, holders[s.device])
		if s.change > 0 && last[s.device] != s.node {
			last[s.device] = s.node
			moves++
		}
	}
	return peak, moves
}

// rival is a real agent on a host of its own, with a stand-in kubelet that admits pods at a rate
// that no real one reaches.
type rival struct {
	s       *lab.Scenario
	node    string
	kubelet *kubelettest.Kubelet
	history *history
}

func TestCompetingAgentsNeverExceedCapacityOrLeakASlot(t *testing.T) {
	s := cluster.Serial(t)
	claims := max(150, lab.Rounds(2000))
	names := make([]string, devices)
	for i := range names {
		names[i] = fmt.Sprint("camera", i)
	}
	s.Configure(s.Namespace, capacity, lab.Echo(names...), func(spec *api.ConfigurationSpec) {
		spec.NodeSelector = map[string]string{rivalLabel: s.Namespace}
	})
	pooled, agent, past := "akri.sh/"+s.Namespace, s.Build("cmd/agent"), &history{}
	var field []*rival
	for i := range rivals {
		field = append(field, newRival(t, s, i, agent, past))
	}
	waitAllFree(s, field, pooled)

	// The time limit only bounds a run that has gone wrong.
	ctx, stop := context.WithTimeout(t.Context(), 12*time.Minute)
	defer stop()
	var running sync.WaitGroup
	for i, r := range field {
		running.Go(func() { r.churn(ctx, rand.New(rand.NewPCG(1, uint64(i)))) })
	}
	kills, cuts := 0, 0
	random := rand.New(rand.NewPCG(2, 2))
	for grants := 0; ctx.Err() == nil && (grants < claims || cuts == 0); grants, _ = past.counts() {
		async.Sleep(ctx, 2*time.Second, nil)
		victim, outage := field[random.IntN(rivals)].node, time.Duration(random.IntN(5000))*time.Millisecond
		fault, fix := []string{"kill", victim, "agent"}, []string{"start", victim, "agent"}
		if kills > cuts {
			fault, fix = []string{"cut", victim}, []string{"heal", victim}
			cuts++
		} else {
			kills++
		}
		s.Run(fault...)
		async.Sleep(ctx, outage, nil)
		s.Run(fix...)
	}
	stop()
	running.Wait()

	grants, refusals := past.counts()
	peak, moves := past.replay()
	t.Logf("%d claims and releases, %d of them on another node than the last; %d refusals, %d kills, %d cuts; at most %d holders of %d",
		grants, moves, refusals, kills, cuts, peak, capacity)
	if peak != capacity || grants < claims || moves < claims/10 {
		t.Errorf("want %d claims, a tenth of them moves, and devices that were full but never more", claims)
	}
	waitAllFree(s, field, pooled)
}

func newRival(t *testing.T, s *lab.Scenario, i int, agent string, past *history) *rival {
	t.Helper()
	r := &rival{s: s, node: fmt.Sprint("rival", i), history: past}
	var err error
	r.kubelet, err = kubelettest.Start(kubelettest.Options{})
	s.Must(err)
	s.Cleanup(r.kubelet.Close)
	nodes := s.Kube.CoreV1().Nodes()
	_, err = nodes.Create(s.Context(), &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: r.node, Labels: map[string]string{rivalLabel: s.Namespace}},
	}, metav1.CreateOptions{})
	s.Must(err)
	s.Cleanup(func() error { return nodes.Delete(s.Context(), r.node, metav1.DeleteOptions{}) })
	s.StartOn(r.node, 110+i, "agent", fmt.Sprintf("env DEBUG_ECHO_INSTANCES_SHARED=true %s --node-name %s --kubeconfig %s/admin.conf "+
		"--plugin-dir %s --pod-resources-dir %s --state-dir %s --link-dir %s --handlers-dir %s --host-root %s --cdi-dir= --no-node-patch",
		agent, r.node, s.Dir, r.kubelet.PluginDir(), r.kubelet.PodResourcesDir(), t.TempDir(), t.TempDir(), t.TempDir(), t.TempDir()))
	return r
}

func waitAllFree(s *lab.Scenario, field []*rival, pooled string) {
	s.Eventually("every slot to be free on every node", func() error {
		for _, instance := range s.Instances().WaitCount(devices) {
			if len(instance.Spec.DeviceUsage)+len(instance.Status.Holders) > 0 || len(instance.Spec.Nodes) != rivals {
				return fmt.Errorf("%s has the nodes %v and the slots %v", instance.Name, instance.Spec.Nodes, instance.Spec.DeviceUsage)
			}
		}
		for _, r := range field {
			if free := r.kubelet.Available(pooled); len(free) != devices*capacity {
				return fmt.Errorf("%s offers %v", r.node, free)
			}
		}
		return nil
	})
}

// churn admits pods one at a time, through both kinds of resource, and lets each live for a moment.
func (r *rival) churn(ctx context.Context, random *rand.Rand) {
	var pods sync.WaitGroup
	defer pods.Wait()
	for n := 0; async.Sleep(ctx, time.Duration(random.IntN(200))*time.Millisecond, nil); n++ {
		if random.IntN(15) == 0 { // Long enough for its slots to be freed for the others.
			async.Sleep(ctx, 2*time.Second, nil)
		}
		offered := slices.DeleteFunc(r.kubelet.Resources(), func(name string) bool {
			return !strings.Contains(name, r.s.Namespace) || len(r.kubelet.Available(name)) == 0
		})
		if len(offered) == 0 {
			continue
		}
		life := time.Duration(random.IntN(800)) * time.Millisecond
		if end := r.admit(fmt.Sprint(r.node, "-", n), offered[random.IntN(len(offered))]); end != nil {
			pods.Go(func() { async.Sleep(ctx, life, nil); end() })
		}
	}
}

func (r *rival) admit(name, resource string) (end func()) {
	s, key := r.s, api.Key{Namespace: r.s.Namespace, Name: name}
	pods := s.Kube.CoreV1().Pods(s.Namespace)
	remove := func() { _ = pods.Delete(s.Context(), name, *metav1.NewDeleteOptions(0)) } // One that stays shows as a leak.
	pod, err := pods.Create(s.Context(), &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec: corev1.PodSpec{
			NodeName: r.node, AutomountServiceAccountToken: new(false),
			Containers: []corev1.Container{lab.Container("main", "true", lab.Requests{resource: 1})},
		},
	}, metav1.CreateOptions{})
	if err != nil {
		return nil
	}
	r.kubelet.SetUID(key, string(pod.UID))
	admission, err := r.kubelet.Admit(key, resource, 1)
	if err != nil {
		if !errors.Is(err, kubelettest.ErrTooFew) {
			r.history.mu.Lock()
			r.history.refusals++
			r.history.mu.Unlock()
		}
		remove()
		return nil
	}
	device := admission.Env["DEBUG_ECHO_DESCRIPTION"]
	r.history.note(step{device, r.node, +1})
	return func() {
		r.history.note(step{device, r.node, -1})
		r.kubelet.Release(key)
		remove()
	}
}
