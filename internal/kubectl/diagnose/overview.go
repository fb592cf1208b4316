package diagnose

import (
	"slices"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/petiole/petiole/internal/base/set"
	"github.com/petiole/petiole/pkg/api"
)

// Overview is what is wrong in a namespace. Its JSON form is a public promise.
type Overview struct {
	Namespace string `json:"namespace"`
	// Configurations and Workloads count what was looked at. A pod without a known owner is a workload.
	Configurations int         `json:"configurations"`
	Workloads      int         `json:"workloads"`
	Problems       []Diagnosis `json:"problems"`
	Unread         []string    `json:"unread,omitempty"`
}

func (o *Overview) add(d Diagnosis) {
	if d.State != OK {
		d.Unread = nil
		o.Problems = append(o.Problems, d)
	}
}

// Overview diagnoses a namespace's Configurations, and then its workloads that ask for a device.
func (c *Cluster) Overview(namespace string) Overview {
	o := Overview{Namespace: namespace, Problems: []Diagnosis{}, Unread: c.Unread()}
	for i := range c.Configurations {
		if key := c.Configurations[i].Key(); key.Namespace == namespace {
			o.Configurations++
			o.add(c.WithLosses(c.Configuration(key, 1)))
		}
	}
	var covered set.Of[revision]
	workload := func(kind string, object metav1.Object, template *corev1.PodTemplateSpec, idle bool, diagnose func() Diagnosis) {
		pod := &corev1.Pod{ObjectMeta: template.ObjectMeta, Spec: template.Spec}
		pod.Namespace = namespace
		if object.GetNamespace() != namespace || !c.asksForDevice(pod) {
			return // Its pods are looked at one by one, since a webhook may give them a device.
		}
		covered.Add(revision{kind: kind, name: object.GetName()})
		if !idle && object.GetDeletionTimestamp() == nil && object.GetLabels()[BrokerLabel] == "" {
			o.Workloads++
			o.add(diagnose())
		}
	}
	isZero := func(count *int32) bool { return count != nil && *count == 0 }
	for i := range c.Deployments {
		d := &c.Deployments[i]
		workload("Deployment", d, &d.Spec.Template, isZero(d.Spec.Replicas), func() Diagnosis { return c.Deployment(d) })
	}
	for i := range c.StatefulSets {
		s := &c.StatefulSets[i]
		workload("StatefulSet", s, &s.Spec.Template, isZero(s.Spec.Replicas), func() Diagnosis { return c.StatefulSet(s) })
	}
	for i := range c.DaemonSets {
		s := &c.DaemonSets[i]
		workload("DaemonSet", s, &s.Spec.Template, false, func() Diagnosis { return c.DaemonSet(s) })
	}
	for i := range c.Jobs {
		j := &c.Jobs[i]
		workload("Job", j, &j.Spec.Template, j.Spec.Suspend != nil && *j.Spec.Suspend || c.hasLaterRun(j), func() Diagnosis { return c.Job(j) })
	}
	for i := range c.Pods {
		pod := &c.Pods[i]
		kind, name := WorkloadOf(pod)
		// A broker's fault is its Configuration's.
		if pod.Namespace == namespace && pod.DeletionTimestamp == nil && pod.Labels[BrokerLabel] == "" &&
			!covered.Has(revision{kind: kind, name: name}) && c.asksForDevice(pod) {
			o.Workloads++
			o.add(c.Pod(pod))
		}
	}
	if !c.hasIn(Configurations, namespace) || !c.hasIn(Pods, namespace) {
		o.add(c.about("Namespace", api.Key{Name: namespace}, verdict(Unknown, "NotReadable", "Not all of its Configurations and pods can be read.").
			then("Ask an administrator to run this command.")))
	}
	return o
}

// hasLaterRun is true for a CronJob's Job that is only kept as history.
func (c *Cluster) hasLaterRun(job *batchv1.Job) bool {
	owner := metav1.GetControllerOfNoCopy(job)
	return owner != nil && owner.Kind == "CronJob" && job.Status.Active == 0 && find(c.Jobs, func(other *batchv1.Job) bool {
		its := metav1.GetControllerOfNoCopy(other)
		return its != nil && its.UID == owner.UID && other.CreationTimestamp.After(job.CreationTimestamp.Time)
	}) != nil
}

// asksForDevice is false for a pod that has only requests which another plugin or driver is known to serve.
func (c *Cluster) asksForDevice(pod *corev1.Pod) bool {
	return slices.ContainsFunc(append(requests(pod), c.claimRequests(pod)...), func(want request) bool {
		if name, named := want.className(); named {
			class := c.class(name)
			return class == nil || c.ownerOfClass(name) != nil || slices.ContainsFunc(expressionsOf(class.Spec.Selectors), mentionsDriver)
		}
		return c.offerOf(want.resource) != nil || api.InDomains(want.resource, nil) || c.unoffered(want.resource).State == Failed
	})
}
