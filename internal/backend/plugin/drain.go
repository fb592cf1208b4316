package plugin

import (
	"context"
	"slices"
	"time"

	"github.com/petiole/petiole/internal/backend"
	"github.com/petiole/petiole/internal/base/async"
	"github.com/petiole/petiole/pkg/kube"
)

const (
	// schedulerLag is how long after a change of the counts the scheduler may still bind a pod by the old ones.
	// On a busy API server it takes longer, so lagCalls times as long as that change took is added.
	schedulerLag, lagCalls = 300 * time.Millisecond, 4
	// drainLimit is well within the pod's grace period.
	drainLimit = 4 * time.Second
	drainPoll  = 50 * time.Millisecond
)

// Serve serves until ctx ends. The kubelet rejects for good each pod that comes while no agent
// serves, so first the scheduler is told, and the pods that are on their way are admitted.
func (s *server) Serve(ctx context.Context) error {
	if s.counts == nil {
		return s.plugins.Run(ctx)
	}
	serving, stop := context.WithCancel(context.WithoutCancel(ctx))
	defer stop()
	withdrawn := make(chan bool, 1)
	cancelDrain := context.AfterFunc(ctx, func() {
		defer stop()
		withdrawn <- s.drain(serving)
	})
	err := s.plugins.Run(serving)
	// The kubelet may have put the counts back meanwhile. From now on it agrees.
	if !cancelDrain() && <-withdrawn {
		s.counts.withdraw(context.WithoutCancel(ctx))
	}
	return err
}

// drain reports whether the counts were withdrawn.
func (s *server) drain(ctx context.Context) bool {
	began := time.Now()
	if !s.counts.withdraw(ctx) {
		return false
	}
	lag := schedulerLag + lagCalls*time.Since(began)
	ctx, cancel := context.WithTimeout(ctx, drainLimit)
	defer cancel()
	for wait := lag; async.Sleep(ctx, wait, nil); wait = drainPoll {
		if !anyArriving(s.holders.pods, s.counts.offers) {
			break
		}
	}
	return true
}

func anyArriving(pods *backend.Pods, offered func(resource string) bool) bool {
	for _, pod := range pods.Snapshot() {
		if isArriving(pod, offered) {
			return true
		}
	}
	return false
}

func awaitsAdmission(pod *kube.Pod) bool { return pod.Status.StartTime == "" && !pod.Finished() }

// isArriving reports whether a pod that wants an offered resource is still to be admitted.
func isArriving(pod *kube.Pod, offered func(resource string) bool) bool {
	if !awaitsAdmission(pod) {
		return false
	}
	for _, container := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
		for resource := range container.Resources.Limits {
			if offered(resource) {
				return true
			}
		}
	}
	return false
}
