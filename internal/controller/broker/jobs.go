package broker

import (
	"context"
	"slices"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/petiole/petiole/internal/controller/pass"
	"github.com/petiole/petiole/internal/controller/view"
	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/kube"
)

// jobRunner gives a device one Job for each version of the spec and of its own properties.
type jobRunner struct {
	api       kube.Resource[batchv1.Job]
	instances kube.Resource[api.Instance]
	failures  *view.Store[jobFailure]
	nodes     Nodes
	progress  *Progress
}

// run reports whether the device's Job is yet to finish.
func (r *jobRunner) run(ctx context.Context, b *blueprint, device *api.Instance, jobs []*batchv1.Job, pods map[types.UID][]*corev1.Pod) bool {
	if b.job == nil {
		r.removeAll(ctx, jobs)
		return false
	}
	version := b.version(device)
	wanted := len(r.nodes.SeenBy(device)) > 0 && device.Spec.Capacity > 0
	// If several could be kept, the newest is.
	slices.SortStableFunc(jobs, func(a, b *batchv1.Job) int { return b.CreationTimestamp.Compare(a.CreationTimestamp.Time) })
	at := slices.IndexFunc(jobs, func(job *batchv1.Job) bool {
		return job.DeletionTimestamp == nil && version.Keeps(job.Annotations[hashAnnotation]) && (wanted || outcome(job) != nil)
	})
	if at < 0 {
		return r.replace(ctx, b, device, jobs, wanted)
	}
	job := jobs[at]
	r.removeAll(ctx, slices.Delete(jobs, at, at+1))
	annotate(ctx, r.progress, pass.AdoptBroker, r.api, job, hashAnnotation, version.Hash)
	end := outcome(job)
	// A Job with a time to live may finish and vanish unseen, so it counts as run from its start.
	if end != nil || job.Spec.TTLSecondsAfterFinished != nil {
		annotate(ctx, r.progress, pass.NoteJob, r.instances, device, ranAnnotation, version.Hash)
	}
	if end == nil {
		r.diagnose(job, pods[job.UID])
	} else if end.Type == batchv1.JobFailed {
		r.progress.fail(fault{reasonFailed, "Job " + job.Name + " failed: " + end.Message})
	}
	return end == nil
}

// replace deletes Jobs of which none can be kept, and reports whether a new one is to run.
func (r *jobRunner) replace(ctx context.Context, b *blueprint, device *api.Instance, jobs []*batchv1.Job, wanted bool) bool {
	version := b.version(device)
	ran := version.Matches(device.Annotations[ranAnnotation])
	cutShort := func(job *batchv1.Job) bool {
		return version.Matches(job.Annotations[hashAnnotation]) && job.DeletionTimestamp == nil && job.Spec.TTLSecondsAfterFinished != nil
	}
	if ran && slices.ContainsFunc(jobs, cutShort) {
		// It counts as run but has not finished. Undo that before deleting it, or a crash in between would lose the run.
		annotate(ctx, r.progress, pass.ForgetJob, r.instances, device, ranAnnotation, "")
		return false
	}
	r.removeAll(ctx, jobs)
	switch {
	case ran:
		annotate(ctx, r.progress, pass.NoteJob, r.instances, device, ranAnnotation, version.Hash)
	case wanted && len(jobs) > 0: // The new one may have the same name, so it waits until these are gone.
		r.progress.starting++
	case wanted:
		job := b.newJob(device)
		create(ctx, r.progress, pass.CreateJob.On(job.Name), r.api, job)
	}
	return wanted && !ran
}

func (r *jobRunner) removeAll(ctx context.Context, jobs []*batchv1.Job) {
	for _, job := range jobs {
		remove(ctx, r.progress, pass.DeleteJob, r.api, job)
	}
}

// outcome returns the condition that ended a Job, or nil.
func outcome(job *batchv1.Job) *batchv1.JobCondition {
	for i, condition := range job.Status.Conditions {
		if (condition.Type == batchv1.JobComplete || condition.Type == batchv1.JobFailed) && condition.Status == corev1.ConditionTrue {
			return &job.Status.Conditions[i]
		}
	}
	return nil
}

// diagnose finds what delays a Job. That its pod was refused shows only in an Event.
func (r *jobRunner) diagnose(job *batchv1.Job, pods []*corev1.Pod) {
	var refusal *jobFailure
	for _, event := range r.failures.Group(view.KeyOf(job)) {
		createdSince := func(pod *corev1.Pod) bool { return !pod.CreationTimestamp.Time.Before(event.at) }
		if event.uid == job.UID && !slices.ContainsFunc(pods, createdSince) && (refusal == nil || event.at.After(refusal.at)) {
			refusal = event
		}
	}
	if refusal != nil {
		r.progress.fail(fault{reasonRefused, "Job " + job.Name + ": " + refusal.message})
	}
	var states []podState
	for _, pod := range pods {
		states = append(states, diagnose(pod))
	}
	working := slices.ContainsFunc(states, func(s podState) bool { return s.reason == "" && (s.ready || s.ended) })
	for _, state := range states {
		if state.recheck > 0 {
			r.progress.writer.Revisit(state.recheck)
		}
		if state.reason != "" && (!state.ended || !working) {
			r.progress.fail(state.fault)
		}
	}
	if !working {
		r.progress.starting++
	}
}
