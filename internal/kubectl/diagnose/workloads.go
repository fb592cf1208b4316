package diagnose

import (
	"fmt"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const reasonNoPods = "NoPods"

// WorkloadOf returns the kind and name of the Deployment, StatefulSet, DaemonSet or Job that made a pod, if any.
func WorkloadOf(pod *corev1.Pod) (kind, name string) {
	of := revisionOf(pod)
	return of.kind, of.name
}

// worstPod diagnoses the worst of a workload's pods. If it has none, pod is nil, and the next step starts with check.
func (c *Cluster) worstPod(kind string, workload metav1.Object, check string) (worst Diagnosis, pod *corev1.Pod) {
	describe := fmt.Sprintf("kubectl describe %s %s -n %s has its Events.", strings.ToLower(kind), workload.GetName(), workload.GetNamespace())
	if !c.hasIn(Pods, workload.GetNamespace()) && len(c.Pods) == 0 {
		return verdict(Unknown, "NotReadable", "Its pods cannot be read.").then("Ask for the right to list pods; %s", describe), nil
	}
	worst = verdict(Pending, reasonNoPods, "It has no pod.").then("%s; %s", check, describe)
	rank, worstRank := map[State]int{OK: 1, Unknown: 2, Pending: 3, Failed: 4}, -1
	for i := range c.Pods {
		other := &c.Pods[i]
		if of := revisionOf(other); other.Namespace != workload.GetNamespace() ||
			of.kind != kind || of.name != workload.GetName() || other.DeletionTimestamp != nil {
			continue
		}
		d := c.diagnosePod(other)
		itsRank := rank[d.State] + 1
		if Finished(other) { // It counts only if there is no other pod, and a failed one first.
			itsRank = map[corev1.PodPhase]int{corev1.PodFailed: 1}[other.Status.Phase]
		}
		if itsRank > worstRank {
			worst, worstRank, pod = d, itsRank, other
			worst.Message = "Pod " + other.Name + ": " + d.Message
		}
	}
	return worst, pod
}

func refused(message string) Diagnosis {
	return verdict(Failed, "RefusedByAPIServer", "The API server refuses its pods: %s.", strings.TrimSuffix(message, ".")).
		then("Make the pod fit that policy or quota. A Configuration's spec.allowedNamespaces says which namespaces may use its devices.")
}

// unlessRefused is for the kinds that have only an Event for that. An Event stays after its cause has gone,
// so it counts only while pods are missing, and none has been made since.
func (c *Cluster) unlessRefused(d Diagnosis, workload metav1.Object, lacksPods bool) Diagnosis {
	last := c.lastEvent(workload, func(e *corev1.Event) bool { return e.Reason == "FailedCreate" || e.Reason == "SuccessfulCreate" })
	if lacksPods && last != nil && last.Reason == "FailedCreate" {
		return refused(last.Message)
	}
	return d
}

// Deployment diagnoses the worst of a Deployment's pods, or says why the API server takes none.
func (c *Cluster) Deployment(deployment *appsv1.Deployment) Diagnosis {
	d, _ := c.worstPod("Deployment", deployment, "Check spec.replicas")
	if refusal := find(deployment.Status.Conditions, func(c *appsv1.DeploymentCondition) bool {
		return c.Type == appsv1.DeploymentReplicaFailure && c.Status == corev1.ConditionTrue
	}); refusal != nil {
		d = refused(refusal.Message)
	}
	return c.about("Deployment", keyOf(deployment), d)
}

// StatefulSet is like Deployment.
func (c *Cluster) StatefulSet(set *appsv1.StatefulSet) Diagnosis {
	d, pod := c.worstPod("StatefulSet", set, "Check spec.replicas")
	if latest := set.Status.UpdateRevision; d.State != OK && pod != nil && latest != "" && pod.Labels[appsv1.StatefulSetRevisionLabel] != latest {
		d.Message += " The pod is from an earlier template, and a StatefulSet does not update a pod that is not ready."
		d = d.then("If the present template mends that: %s. Otherwise: %s", replace(pod), d.Next)
	}
	lacksPods := set.Spec.Replicas == nil && set.Status.Replicas == 0 || set.Spec.Replicas != nil && set.Status.Replicas < *set.Spec.Replicas
	return c.about("StatefulSet", keyOf(set), c.unlessRefused(d, set, lacksPods))
}

// DaemonSet is like Deployment.
func (c *Cluster) DaemonSet(set *appsv1.DaemonSet) Diagnosis {
	d, _ := c.worstPod("DaemonSet", set, "Check its nodeSelector, affinity and tolerations")
	if d.Reason == reasonWrongNode {
		d = d.then("A DaemonSet has a pod for each node, with or without the device. Give it a nodeSelector for the nodes that have one, " +
			"or use the Configuration's spec.brokerSpec, which runs a pod for each device.")
	}
	return c.about("DaemonSet", keyOf(set), c.unlessRefused(d, set, set.Status.CurrentNumberScheduled < set.Status.DesiredNumberScheduled))
}

// Job is like Deployment, for a Job that has not ended.
func (c *Cluster) Job(job *batchv1.Job) Diagnosis {
	condition := func(kind batchv1.JobConditionType) *batchv1.JobCondition {
		return find(job.Status.Conditions, func(c *batchv1.JobCondition) bool { return c.Type == kind && c.Status == corev1.ConditionTrue })
	}
	d, pod := c.worstPod("Job", job, "Check spec.parallelism")
	switch failure := condition(batchv1.JobFailed); {
	case condition(batchv1.JobComplete) != nil:
		d = verdict(OK, "Completed", nothingWrong+"The Job has run to its end, and holds no device.")
	case failure != nil:
		ended := verdict(Failed, "JobFailed", "The Job has failed (%s): %s.", failure.Reason, strings.TrimSuffix(failure.Message, ".")).
			then("Delete the Job, and create it again.")
		if pod != nil && d.State != OK {
			ended.Message, ended.Devices = ended.Message+" "+d.Message, d.Devices
			ended = ended.then("%s A failed Job makes no more pods: delete it, and create it again.", d.Next)
		}
		d = ended
	case job.Spec.Suspend != nil && *job.Spec.Suspend:
		d = verdict(Pending, reasonNoPods, "It is suspended, and so has no pod.").then("Set spec.suspend to false.")
	default:
		d = c.unlessRefused(d, job, job.Status.Active == 0)
	}
	return c.about("Job", keyOf(job), d)
}
