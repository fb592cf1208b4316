package view

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// The kubelet and the scheduler state some facts only in the text of a pod's status, with no field or
// exported constant for them. All reading of that text is in this file. If their wording changes, a fault
// is named less exactly or cleared later.

// WaitsForImage recognises ErrImagePull, ImagePullBackOff, InvalidImageName and their like.
func WaitsForImage(waiting *corev1.ContainerStateWaiting) bool {
	return waiting != nil && strings.Contains(waiting.Reason, "Image")
}

// CannotStart recognises CreateContainerConfigError, RunContainerError and their like.
func CannotStart(waiting *corev1.ContainerStateWaiting) bool {
	return waiting != nil && strings.HasSuffix(waiting.Reason, "Error")
}

// SchedulerLacks reports whether the scheduler names the resource as a cause for leaving a pod pending.
func SchedulerLacks(pod *corev1.Pod, resource string) bool {
	return slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodScheduled && c.Reason == corev1.PodReasonUnschedulable && strings.Contains(c.Message, resource)
	})
}

// RejectedOver returns those of a pod's extended resources over which the kubelet may have rejected it.
// noneHealthy is set if the kubelet says that it has no healthy device of them.
func RejectedOver(status *corev1.PodStatus, extended []string) (resources []string, noneHealthy bool) {
	outOf, isOutOf := strings.CutPrefix(status.Reason, "OutOf")
	if !isOutOf && status.Reason != "UnexpectedAdmissionError" {
		return nil, false
	}
	words := append(strings.FieldsFunc(status.Message, func(r rune) bool { return r == ' ' || r == ',' }), outOf)
	named := slices.DeleteFunc(slices.Clone(extended), func(name string) bool { return !slices.Contains(words, name) })
	if len(named) == 0 && !isOutOf { // A refusal by our agent names no resource.
		return extended, false
	}
	return named, strings.Contains(status.Message, "no healthy devices")
}
