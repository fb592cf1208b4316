package dra

import (
	"context"
	"log/slog"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/petiole/petiole/internal/base/work"
	"github.com/petiole/petiole/internal/contract/pool"
	"github.com/petiole/petiole/internal/testkit/apitest"
	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/kube"
)

var (
	podPatches = apitest.Match{Verb: "patch", Resource: apitest.Pods}
	podLists   = apitest.Match{Verb: "list", Resource: apitest.Pods}
)

// wakerRig runs a Waker on a simulated clock. Its Cache watches nothing until useDRA.
type wakerRig struct {
	*testing.T
	server   *apitest.Server
	waker    *Waker
	reported atomic.Bool
}

func simulateWaker(t *testing.T, test func(*wakerRig)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		r := &wakerRig{T: t, server: apitest.New(t, apitest.Options{InMemory: true})}
		client, err := kube.NewClient(r.server.Config(), slog.New(slog.DiscardHandler))
		if err != nil {
			t.Fatal(err)
		}
		defer client.Close()
		cache := NewCache(client)
		r.waker = NewWaker(cache, work.Options{
			OnPanic:   func(err error) { t.Error(err) },
			OnFailing: func(err error) { r.reported.CompareAndSwap(false, err != nil) },
		})
		var running sync.WaitGroup
		defer running.Wait()
		ctx, stop := context.WithCancel(t.Context())
		defer stop()
		running.Go(func() { r.waker.Run(ctx) })
		running.Go(func() { cache.Run(ctx, func() {}) })
		for _, watch := range cache.Watches(func(api.Key) {}, func() {}) {
			running.Go(func() { watch.Run(ctx, func() {}) })
		}
		test(r)
	})
}

func (r *wakerRig) useDRA() { r.waker.cache.need() }

func (r *wakerRig) pass(span time.Duration) {
	time.Sleep(span)
	synctest.Wait()
}

// schedule puts a pod on node a, with a device of the driver and no sandbox.
func (r *wakerRig) schedule(name, driver string) {
	meta := metav1.ObjectMeta{Namespace: "plant", Name: name}
	pod := apitest.Put(r.server, apitest.Pods, &corev1.Pod{ObjectMeta: meta, Spec: corev1.PodSpec{NodeName: "a"}})
	claim := &pool.ResourceClaim{ObjectMeta: meta}
	claim.Status.Allocation.Devices.Results = []pool.Result{{Driver: driver, Pool: "plant/cam", Slot: "1-0"}}
	claim.Status.ReservedFor = []pool.Consumer{{Name: name, UID: pod.UID}}
	apitest.Put(r.server, apitest.ResourceClaims, claim)
}

func (r *wakerRig) edit(name string, change func(*corev1.Pod)) {
	apitest.Edit(r.server, apitest.Pods, api.Key{Namespace: "plant", Name: name}, change)
}

func giveSandbox(pod *corev1.Pod) {
	pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodReadyToStartContainers, Status: corev1.ConditionTrue}}
}

func (r *wakerRig) expectAnnotated(want ...string) {
	r.Helper()
	var names []string
	for _, pod := range apitest.List[corev1.Pod](r.server, apitest.Pods) {
		if pod.Annotations[wakeAnnotation] != "" {
			names = append(names, pod.Name)
		}
	}
	if !slices.Equal(names, want) {
		r.Errorf("the annotated pods are %q, want %q", names, want)
	}
}

func (r *wakerRig) expectRequests(match apitest.Match, want int) {
	r.Helper()
	if got := r.server.Count(match); got != want {
		r.Errorf("there were %d requests to %s %s, want %d", got, match.Verb, match.Resource, want)
	}
}

func TestOnlyPodsThatWaitForTheDriverAreWoken(t *testing.T) {
	simulateWaker(t, func(r *wakerRig) {
		r.useDRA()
		for name, change := range map[string]func(*corev1.Pod){
			"waiting":     func(*corev1.Pod) {},
			"running":     giveSandbox,
			"elsewhere":   func(pod *corev1.Pod) { pod.Spec.NodeName = "b" },
			"terminating": func(pod *corev1.Pod) { pod.DeletionTimestamp = new(metav1.Now()) },
			"succeeded":   func(pod *corev1.Pod) { pod.Status.Phase = corev1.PodSucceeded },
			"failed":      func(pod *corev1.Pod) { pod.Status.Phase = corev1.PodFailed },
		} {
			r.schedule(name, api.Driver)
			r.edit(name, change)
		}
		r.schedule("gpu", "gpu.example.com")
		r.schedule("plain", api.Driver)
		r.server.Delete(apitest.ResourceClaims, api.Key{Namespace: "plant", Name: "plain"})

		r.waker.AgentStarted("a")
		r.pass(firstWake)
		r.expectAnnotated("waiting")
		r.edit("waiting", giveSandbox)
		r.pass(time.Hour)
		r.expectRequests(podPatches, 1)
		r.expectRequests(podLists, 2)
	})
}

func TestWakingCostsNothingWithoutDRA(t *testing.T) {
	simulateWaker(t, func(r *wakerRig) {
		r.waker.AgentStarted("a")
		r.pass(time.Hour)
		r.expectRequests(podLists, 0)
	})
}

func TestWakingWaitsForTheResourceClaims(t *testing.T) {
	simulateWaker(t, func(r *wakerRig) {
		r.schedule("waiting", api.Driver)
		r.waker.AgentStarted("a")
		r.pass(5 * time.Second)
		r.useDRA()
		r.pass(5 * time.Second)
		r.expectAnnotated("waiting")
	})
}

func TestWakingEndsWhateverTheAnswer(t *testing.T) {
	for _, code := range []int{http.StatusOK, http.StatusForbidden, http.StatusServiceUnavailable} {
		t.Run(http.StatusText(code), func(t *testing.T) {
			simulateWaker(t, func(r *wakerRig) {
				r.useDRA()
				r.schedule("stuck", api.Driver)
				r.schedule("other", api.Driver)
				if code != http.StatusOK {
					r.server.Fail(apitest.Match{Verb: "patch", Name: "stuck"}, code)
				}
				for starts := 1; starts <= 2; starts++ {
					r.waker.AgentStarted("a")
					r.pass(10 * time.Minute)
					r.expectRequests(apitest.Match{Verb: "patch", Name: "other"}, starts*wakeRounds)
				}
				if reported := r.reported.Load(); reported != (code != http.StatusOK) {
					r.Errorf("a failure was reported: %t", reported)
				}
			})
		})
	}
}

func TestAShortOutageLeavesRoundsForAfterIt(t *testing.T) {
	simulateWaker(t, func(r *wakerRig) {
		r.useDRA()
		r.schedule("waiting", api.Driver)
		undo := r.server.Fail(podLists, http.StatusServiceUnavailable)
		r.waker.AgentStarted("a")
		r.pass(5 * time.Second)
		undo()
		r.pass(5 * time.Second)
		r.expectAnnotated("waiting")
	})
}
