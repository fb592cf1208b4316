package broker

import (
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/petiole/petiole/internal/contract/crashloop"
	"github.com/petiole/petiole/internal/controller/view"
)

// schedulingGrace covers the moment in which a new device's resource is not on its Node yet.
const schedulingGrace = 3 * time.Second

// podState is how a broker's pod fares. Its fault is empty if it runs, or is still starting.
type podState struct {
	fault
	ready, ended bool
	// recheck is when the state will change by itself, if it will.
	recheck time.Duration
}

func isReady(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	})
}

func hasEnded(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodFailed || pod.Status.Phase == corev1.PodSucceeded
}

func diagnose(pod *corev1.Pod) podState {
	failure := func(reason, what string, details ...string) fault {
		return fault{reason, "pod " + pod.Name + " " + strings.TrimSuffix(what+": "+strings.Join(details, ": "), ": ")}
	}
	state := podState{ready: isReady(pod), ended: hasEnded(pod)}
	if pod.Status.Phase == corev1.PodFailed {
		state.fault = failure(reasonFailed, "failed")
		if pod.Status.Reason != "" {
			state.fault = failure(reasonFailed, "failed", pod.Status.Reason, pod.Status.Message)
			return state
		}
	}
	for _, condition := range pod.Status.Conditions {
		if condition.Type == corev1.PodScheduled && condition.Reason == corev1.PodReasonUnschedulable {
			state.recheck = schedulingGrace - time.Since(pod.CreationTimestamp.Time)
			if state.recheck <= 0 {
				state.fault = failure(reasonUnschedulable, "cannot be scheduled", condition.Message)
			}
			return state
		}
	}
	now := time.Now()
	for _, container := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		waiting, running := container.State.Waiting, container.State.Running
		exit := crashloop.Exit(&container, now)
		switch {
		case view.WaitsForImage(waiting):
			state.fault = failure(reasonImagePull, "cannot get the image "+container.Image, waiting.Message)
		case view.CannotStart(waiting):
			state.fault = failure(reasonFailed, "cannot start container "+container.Name, waiting.Message)
		case exit == nil:
			continue
		default:
			if running != nil {
				state.recheck = crashloop.SteadyFor - now.Sub(running.StartedAt.Time)
			}
			what := fmt.Sprintf("has container %s, which exited with code %d", container.Name, exit.ExitCode)
			state.fault = failure(reasonCrashing, what, exit.Reason)
		}
		break
	}
	return state
}
