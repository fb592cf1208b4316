package broker

import (
	"cmp"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/petiole/petiole/internal/controller/view"
	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/kube"
)

// Cache is the controller's view of all brokers and their Services, grouped by Configuration.
type Cache struct {
	pods     *view.Store[corev1.Pod]
	jobs     *view.Store[batchv1.Job]
	services *view.Store[corev1.Service]
	// jobFailures say why a Job cannot create a pod. They are grouped by Job.
	jobFailures *view.Store[corev1.Event]
}

// NewCache returns an empty Cache.
func NewCache() *Cache {
	return &Cache{
		pods:        view.NewStore(func(pod *corev1.Pod) api.Key { return labelledGroup(pod) }),
		jobs:        view.NewStore(func(job *batchv1.Job) api.Key { return labelledGroup(job) }),
		services:    view.NewStore(serviceGroup),
		jobFailures: view.NewStore(involvedJob),
	}
}

// Watches returns the watches that fill c. They call changed with the group of each Configuration that needs a pass.
func (c *Cache) Watches(client *kube.Client, changed func(api.Key)) []view.Watch {
	events := kube.NewResource[corev1.Event](client, corev1.SchemeGroupVersion.WithResource("events"))
	failedCreate := kube.Selector{Fields: "reason=FailedCreate,involvedObject.kind=Job"}
	failures := view.NewWatch(events, failedCreate, c.jobFailures, view.Untrimmed, func(before, after *corev1.Event) {
		if job := c.jobs.Get(involvedJob(cmp.Or(after, before))); job != nil {
			changed(labelledGroup(job))
		}
	})
	failures.Optional = "events" // They only explain why a Job has no pods.
	ours := kube.Selector{Labels: controllerLabel + "=" + api.Group}
	return []view.Watch{
		view.NewWatch(view.Pods(client), kube.Selector{Labels: configurationLabel}, c.pods, trimPod, c.pods.NotifyGroups(changed)),
		view.NewWatch(jobAPI(client), ours, c.jobs, trimJob, c.jobs.NotifyGroups(changed)),
		view.NewWatch(serviceAPI(client), ours, c.services, view.Untrimmed, c.services.NotifyGroups(changed)),
		failures,
	}
}

// Placement is a Configuration and a node, as a broker's labels name them.
type Placement struct{ Configuration, Node string }

// CountPods counts the broker pods that have not ended.
func (c *Cache) CountPods() map[Placement]int {
	counts := map[Placement]int{}
	for _, pod := range c.pods.All() {
		if Owns(pod) && !hasEnded(pod) {
			counts[Placement{pod.Labels[configurationLabel], pod.Labels[targetNodeLabel]}]++
		}
	}
	return counts
}

func jobAPI(client *kube.Client) kube.Resource[batchv1.Job] {
	return kube.NewResource[batchv1.Job](client, batchv1.SchemeGroupVersion.WithResource("jobs"))
}

func serviceAPI(client *kube.Client) kube.Resource[corev1.Service] {
	return kube.NewResource[corev1.Service](client, corev1.SchemeGroupVersion.WithResource("services"))
}

func labelledGroup(object metav1.Object) api.Key {
	return api.Key{Namespace: object.GetNamespace(), Name: object.GetLabels()[configurationLabel]}
}

// serviceGroup reads an annotation for a device's Service, which has no label that names its Configuration.
func serviceGroup(service *corev1.Service) api.Key {
	if _, perDevice := service.Labels[instanceLabel]; perDevice {
		return api.Key{Namespace: service.Namespace, Name: service.Annotations[configurationLabel]}
	}
	return labelledGroup(service)
}

func involvedJob(event *corev1.Event) api.Key {
	return api.Key{Namespace: event.InvolvedObject.Namespace, Name: event.InvolvedObject.Name}
}

func trimPod(item kube.Item[corev1.Pod]) *corev1.Pod {
	if pod := item.Object; pod != nil {
		return &corev1.Pod{ObjectMeta: pod.ObjectMeta, Spec: corev1.PodSpec{NodeName: pod.Spec.NodeName}, Status: pod.Status}
	}
	return nil
}

func trimJob(item kube.Item[batchv1.Job]) *batchv1.Job {
	if job := item.Object; job != nil {
		spec := batchv1.JobSpec{TTLSecondsAfterFinished: job.Spec.TTLSecondsAfterFinished}
		return &batchv1.Job{ObjectMeta: job.ObjectMeta, Spec: spec, Status: job.Status}
	}
	return nil
}
