package controller

import (
	"context"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/petiole/petiole/internal/base/work"
	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/kube"
)

const (
	rejectedReason = "UnexpectedAdmissionError"
	// outOfReason is followed by the resource's name.
	outOfReason = "OutOf"
)

// rejection is a pod that the kubelet turned down over an extended resource.
type rejection struct {
	key     api.Key
	uid     types.UID
	node    string
	message string
	// resources are those that the kubelet names, or else all that the pod has. Our own refusals name none.
	resources []string
	// replaced is set if an owner makes another pod, and would keep this one for ever.
	replaced bool
	// exhausted is set if the kubelet has just said that it has no healthy device of those resources.
	exhausted bool
}

func (t *term) trimRejection(item kube.Item[corev1.Pod]) *rejection {
	pod := item.Object
	if pod == nil || pod.Status.Reason != rejectedReason && !strings.HasPrefix(pod.Status.Reason, outOfReason) {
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
	words := strings.FieldsFunc(pod.Status.Message, func(r rune) bool { return r == ' ' || r == ',' })
	words = append(words, strings.TrimPrefix(pod.Status.Reason, outOfReason))
	named := slices.DeleteFunc(slices.Clone(extended), func(name string) bool { return !slices.Contains(words, name) })
	if len(named) > 0 || pod.Status.Reason != rejectedReason {
		extended = named
	}
	owner := metav1.GetControllerOfNoCopy(pod)
	return &rejection{
		key: keyOf(pod), uid: pod.UID, node: pod.Spec.NodeName, message: pod.Status.Message, resources: extended,
		// A broker is replaced with backoff, and a Job counts its failed pods.
		replaced: owner != nil && !ownedByUs(pod) && owner.Kind != "Job" && pod.DeletionTimestamp == nil,
		// Those in the first list may be days old.
		exhausted: t.rejections.synced() && len(named) > 0 && strings.Contains(pod.Status.Message, "no healthy devices"),
	}
}

func (t *term) rejectionChanged(before, after *rejection) {
	if after == nil {
		return
	}
	if before == nil && after.exhausted {
		for _, resource := range after.resources {
			t.exhausted.Add(nodeResource{after.node, resource})
		}
	}
	t.rejected.Add(after.key)
}

// removeRejected deletes a pod that was rejected over one of our resources. Left in place, it also
// keeps its Deployment's next Recreate rollout from starting a pod.
func (t *term) removeRejected(ctx context.Context, key api.Key) (wrote bool, err error) {
	if parked(t, t.rejected, key) {
		return false, nil
	}
	pod := t.rejections.get(key)
	if pod == nil || !pod.replaced || !slices.ContainsFunc(pod.resources, t.isOurs) {
		return false, nil
	}
	err = t.podAPI.Delete(ctx, key, metav1.Preconditions{UID: &pod.uid})
	if apierrors.IsNotFound(err) || apierrors.IsConflict(err) {
		return false, nil
	}
	if err != nil {
		return false, err
	}
	t.log.Info("removed a pod that the kubelet rejected", "pod", key.String(), "cause", pod.message)
	return true, nil
}

func (t *term) isOurs(resource string) bool {
	return api.InDomains(resource, nil) ||
		slices.ContainsFunc(t.configurations.all(), func(c *api.Configuration) bool { return c.Spec.ResourceName == resource }) ||
		slices.ContainsFunc(t.instances.all(), func(i *api.Instance) bool { return i.Status.ResourceName == resource })
}

type nodeResource struct{ node, resource string }

// lowerCount tells the scheduler what the kubelet would within ten seconds, when an agent has died and
// could not. Until then each rejected pod's replacement would be sent there too. It is a hint, so it is not retried.
func (t *term) lowerCount(ctx context.Context, key nodeResource) (wrote bool, err error) {
	if !t.clock.running() || !t.isOurs(key.resource) {
		return false, nil
	}
	patch := kube.Object{"status": kube.Object{"allocatable": kube.Object{key.resource: "0"}}}.JSON()
	if err := t.nodeAPI.MergePatch(ctx, api.Key{Name: key.node}, patch, "status"); err != nil && !work.IsOutage(err) && ctx.Err() == nil {
		t.log.Warn("cannot keep further pods from a node that rejects them", "node", key.node, "resource", key.resource, "error", err)
	}
	return true, nil
}
