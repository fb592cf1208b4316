package controller

import (
	"context"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/petiole/petiole/internal/base/work"
	"github.com/petiole/petiole/internal/controller/broker"
	"github.com/petiole/petiole/internal/controller/view"
	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/kube"
)

// rejections deals with pods that the kubelet has rejected over one of our resources.
type rejections struct {
	podAPI         kube.Resource[corev1.Pod]
	nodeAPI        kube.Resource[kube.Node]
	clock          *view.Clock
	configurations *view.Store[api.Configuration]
	instances      *view.Store[api.Instance]
	pods           *view.Store[rejectedPod]
	removals       *work.Queue[api.Key]
	exhausted      *work.Queue[nodeResource]
	log            *slog.Logger
	// lowered has the counts that were lately set to 0, and when. Only lowerCount uses it.
	lowered map[nodeResource]time.Time
}

// rejectedPod is a pod that the kubelet has rejected over some extended resources.
type rejectedPod struct {
	key       api.Key
	uid       types.UID
	node      string
	message   string
	resources []string
	// removable is set if its owner makes another pod, and would keep this one for ever.
	removable bool
	// exhausted is set if the kubelet has just said that it has no healthy device of those resources.
	exhausted bool
}

func (r *rejections) watch() view.Watch {
	return view.NewWatch(r.podAPI, kube.Selector{Fields: "status.phase=Failed"}, r.pods, r.trim, r.changed)
}

func (r *rejections) trim(item kube.Item[corev1.Pod]) *rejectedPod {
	pod := item.Object
	if pod == nil {
		return nil
	}
	var extended []string
	for _, container := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
		for _, name := range slices.Sorted(maps.Keys(container.Resources.Limits)) {
			if strings.Contains(string(name), "/") {
				extended = append(extended, string(name))
			}
		}
	}
	resources, noneHealthy := view.RejectedOver(&pod.Status, extended)
	if len(resources) == 0 {
		return nil
	}
	owner := metav1.GetControllerOfNoCopy(pod)
	return &rejectedPod{
		key: view.KeyOf(pod), uid: pod.UID, node: pod.Spec.NodeName, message: pod.Status.Message, resources: resources,
		// A broker is replaced with backoff, and a Job counts its failed pods.
		removable: owner != nil && !broker.Owns(pod) && owner.Kind != "Job" && pod.DeletionTimestamp == nil,
		// Those in the first list may be days old.
		exhausted: noneHealthy && r.pods.Synced(),
	}
}

func (r *rejections) changed(before, after *rejectedPod) {
	if after == nil {
		return
	}
	if before == nil && after.exhausted {
		for _, resource := range after.resources {
			r.exhausted.Add(nodeResource{after.node, resource})
		}
	}
	r.removals.Add(after.key)
}

// remove deletes a pod that was rejected over one of our resources. Left in place, it also
// keeps its Deployment's next Recreate rollout from starting a pod.
func (r *rejections) remove(ctx context.Context, key api.Key) (wrote bool, err error) {
	if view.ParkIfStopped(r.clock, r.removals, key) {
		return false, nil
	}
	pod := r.pods.Get(key)
	if pod == nil || !pod.removable || !slices.ContainsFunc(pod.resources, r.isOurs) {
		return false, nil
	}
	err = r.podAPI.Delete(ctx, key, metav1.Preconditions{UID: &pod.uid})
	if apierrors.IsNotFound(err) || apierrors.IsConflict(err) {
		return false, nil
	}
	if err != nil {
		return false, err
	}
	r.log.Info("removed a pod that the kubelet rejected", "pod", key.String(), "cause", pod.message)
	return true, nil
}

func (r *rejections) isOurs(resource string) bool {
	return api.InDomains(resource, nil) ||
		slices.ContainsFunc(r.configurations.All(), func(c *api.Configuration) bool { return c.Spec.ResourceName == resource }) ||
		slices.ContainsFunc(r.instances.All(), func(i *api.Instance) bool { return i.Status.ResourceName == resource })
}

type nodeResource struct{ node, resource string }

// stragglers is how long pods that were scheduled by the old count go on being rejected. A patch for those
// would change nothing, or undo that of an agent that is back.
const stragglers = 500 * time.Millisecond

// lowerCount sets a Node's allocatable count to 0 after its agent has died. The kubelet needs up to ten seconds for that,
// in which the scheduler would send each rejected pod's replacement there too. It only saves time, so it is not retried.
func (r *rejections) lowerCount(ctx context.Context, key nodeResource) (wrote bool, err error) {
	maps.DeleteFunc(r.lowered, func(_ nodeResource, at time.Time) bool { return time.Since(at) > stragglers })
	if _, lately := r.lowered[key]; lately || !r.clock.Running() || !r.isOurs(key.resource) {
		return false, nil
	}
	patch := kube.Object{"status": kube.Object{"allocatable": kube.Object{key.resource: "0"}}}.JSON()
	switch err := r.nodeAPI.MergePatch(ctx, api.Key{Name: key.node}, patch, "status"); {
	case err == nil:
		r.lowered[key] = time.Now()
	case !work.IsOutage(err) && ctx.Err() == nil:
		r.log.Warn("cannot keep further pods from a node that rejects them", "node", key.node, "resource", key.resource, "error", err)
	}
	return true, nil
}
