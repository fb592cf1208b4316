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
)

// runJob gives a device one Job for each version of the spec and of its own properties. It reports whether
// that Job is yet to finish.
func (r *Runner) runJob(ctx context.Context, device *api.Instance, jobs []*batchv1.Job, pods map[types.UID][]*corev1.Pod) bool {
	if r.blueprint.job == nil {
		r.removeJobs(ctx, jobs)
		return false
	}
	version := r.blueprint.version(device)
	wanted := len(r.nodes.SeenBy(device)) > 0 && device.Spec.Capacity > 0
	// If several could be kept, the newest is.
	slices.SortStableFunc(jobs, func(a, b *batchv1.Job) int { return b.CreationTimestamp.Compare(a.CreationTimestamp.Time) })
	at := slices.IndexFunc(jobs, func(job *batchv1.Job) bool {
		return job.DeletionTimestamp == nil && version.Keeps(job.Annotations[hashAnnotation]) && (wanted || outcome(job) != nil)
	})
	if at < 0 {
		return r.replaceJobs(ctx, device, jobs, wanted)
	}
	job := jobs[at]
	r.removeJobs(ctx, slices.Delete(jobs, at, at+1))
	annotate(ctx, r.progress, pass.AdoptBroker, r.jobAPI, job, hashAnnotation, version.Hash)
	end := outcome(job)
	// A Job with a time to live may finish and vanish unseen, so it counts as run from its start.
	if end != nil || job.Spec.TTLSecondsAfterFinished != nil {
		annotate(ctx, r.progress, pass.NoteJob, r.instanceAPI, device, ranAnnotation, version.Hash)
	}
	if end == nil {
		r.diagnoseJob(job, pods[job.UID])
	} else if end.Type == batchv1.JobFailed {
		r.progress.fail(fault{reasonFailed, "Job " + job.Name + " failed: " + end.Message})
	}
	return end == nil
}

// replaceJobs deletes Jobs of which none can be kept, and reports whether a new one is to run.
func (r *Runner) replaceJobs(ctx context.Context, device *api.Instance, jobs []*batchv1.Job, wanted bool) bool {
	version := r.blueprint.version(device)
	ran := version.Matches(device.Annotations[ranAnnotation])
	cutShort := func(job *batchv1.Job) bool {
		return version.Matches(job.Annotations[hashAnnotation]) && job.DeletionTimestamp == nil && job.Spec.TTLSecondsAfterFinished != nil
	}
	if ran && slices.ContainsFunc(jobs, cutShort) {
		// It counts as run but has not finished. Undo that before deleting it, or a crash in between would lose the run.
		annotate(ctx, r.progress, pass.ForgetJob, r.instanceAPI, device, ranAnnotation, "")
		return false
	}
	r.removeJobs(ctx, jobs)
	switch {
	case ran:
		annotate(ctx, r.progress, pass.NoteJob, r.instanceAPI, device, ranAnnotation, version.Hash)
	case wanted && len(jobs) > 0: // The new one may have the same name, so it waits until these are gone.
		r.progress.starting++
	case wanted:
		job, err := r.blueprint.newJob(device)
		if err != nil {
			r.progress.fail(fault{reasonSpecInvalid, err.Error()})
			break
		}
		create(ctx, r.progress, pass.CreateJob.On(job.Name), r.jobAPI, job)
	}
	return wanted && !ran
}

func (r *Runner) removeJobs(ctx context.Context, jobs []*batchv1.Job) {
	for _, job := range jobs {
		remove(ctx, r.progress, pass.DeleteJob, r.jobAPI, job)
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

// diagnoseJob finds what delays a Job. That its pod was refused shows only in an Event.
func (r *Runner) diagnoseJob(job *batchv1.Job, pods []*corev1.Pod) {
	var refusal *corev1.Event
	for _, event := range r.cache.jobFailures.Group(view.KeyOf(job)) {
		at := event.LastTimestamp.Time
		createdSince := slices.ContainsFunc(pods, func(pod *corev1.Pod) bool { return !pod.CreationTimestamp.Time.Before(at) })
		if event.InvolvedObject.UID == job.UID && !createdSince && (refusal == nil || at.After(refusal.LastTimestamp.Time)) {
			refusal = event
		}
	}
	if refusal != nil {
		r.progress.fail(fault{reasonRefused, "Job " + job.Name + ": " + refusal.Message})
	}
	var states []podState
	for _, pod := range pods {
		states = append(states, diagnose(pod))
	}
	working := slices.ContainsFunc(states, func(s podState) bool { return s.reason == "" && (s.ready || s.ended) })
	for _, state := range states {
		r.progress.writer.Revisit(state.recheck)
		if state.reason != "" && (!state.ended || !working) {
			r.progress.fail(state.fault)
		}
	}
	if !working {
		r.progress.starting++
	}
}
