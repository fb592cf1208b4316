// Package crashloop says when a container counts as crashing, so that the controller and the plugin agree.
package crashloop

import (
	"cmp"
	"time"

	corev1 "k8s.io/api/core/v1"
)

// SteadyFor is how long a restarted container must run to count as over its crashes.
const SteadyFor = 10 * time.Second

// Exit returns the exit that still counts against a container, or nil. A clean one counts only in a loop.
func Exit(status *corev1.ContainerStatus, now time.Time) *corev1.ContainerStateTerminated {
	waiting, running := status.State.Waiting, status.State.Running
	exit := cmp.Or(status.State.Terminated, status.LastTerminationState.Terminated)
	switch {
	case exit == nil || exit.ExitCode == 0 && (waiting == nil || waiting.Reason != "CrashLoopBackOff"):
		return nil
	case running != nil && now.Sub(running.StartedAt.Time) >= SteadyFor:
		return nil
	}
	return exit
}
