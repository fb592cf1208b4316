package broker

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	scheduling "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"

	"github.com/petiole/petiole/internal/base/text"
	"github.com/petiole/petiole/internal/controller/pass"
	"github.com/petiole/petiole/pkg/api"
)

func (b *blueprint) wantedPods(device *api.Instance) int {
	switch {
	case b.pod == nil:
		return 0
	case !device.Spec.Shared:
		return min(1, device.Spec.Capacity)
	}
	return min(device.Spec.Capacity, cmp.Or(b.broker.MaxPerDevice, device.Spec.Capacity))
}

// runPods gives a device the right number of broker pods, on the right nodes. It reports whether it is to have any.
func (r *Runner) runPods(ctx context.Context, device *api.Instance, pods []*corev1.Pod) bool {
	nodes, want := r.nodes.SeenBy(device), r.blueprint.wantedPods(device)
	if len(nodes) == 0 {
		want = 0
	}
	kept, vacant, stopping := r.removeSurplusPods(ctx, pods, nodes, want)
	if want == 0 {
		return false
	}
	version, startingBefore := r.blueprint.version(device), r.progress.starting
	canMove := sync.OnceValue(func() bool { return slices.ContainsFunc(vacant, func(name string) bool { return r.fits(name) }) })
	for _, pod := range kept {
		r.supervise(ctx, device, version, pod, canMove)
	}
	if len(kept) == 0 {
		r.progress.starting++
	}
	if present := len(kept) + stopping; present < want {
		r.addPods(ctx, device, vacant, present, want)
	}
	if r.progress.starting > startingBefore {
		r.showLastFailure(device, version.Hash)
	}
	return true
}

// removeSurplusPods keeps up to want pods, one on each of the nodes, and deletes the others. vacant are the nodes
// without a kept pod, and stopping counts the deleted pods that still have the device.
func (r *Runner) removeSurplusPods(ctx context.Context, pods []*corev1.Pod, nodes []string, want int,
) (kept []*corev1.Pod, vacant []string, stopping int) {
	byLabel := map[string]string{}
	for _, name := range nodes {
		byLabel[api.ShortName(name)] = name
	}
	slices.SortStableFunc(pods, func(a, b *corev1.Pod) int { return cmp.Compare(deletionPriority(a), deletionPriority(b)) })
	for _, pod := range pods {
		if target := pod.Labels[targetNodeLabel]; byLabel[target] != "" && len(kept) < want {
			delete(byLabel, target)
			kept = append(kept, pod)
			continue
		}
		remove(ctx, r.progress, pass.DeletePod, r.podAPI, pod)
		if pod.Spec.NodeName != "" && !r.nodes.IsLost(pod.Spec.NodeName) {
			stopping++
		}
	}
	return kept, slices.Collect(maps.Values(byLabel)), stopping
}

func deletionPriority(pod *corev1.Pod) int {
	switch {
	case pod.DeletionTimestamp != nil:
		return 3
	case pod.Spec.NodeName == "":
		return 2
	case !isReady(pod):
		return 1
	}
	return 0
}

// addPods creates the missing pods on the best of the vacant nodes.
func (r *Runner) addPods(ctx context.Context, device *api.Instance, vacant []string, present, want int) {
	nodes := vacant
	if device.Spec.Shared {
		nodes = slices.DeleteFunc(slices.Clone(vacant), func(name string) bool { return !r.fits(name) })
		if len(nodes)+present == 0 {
			r.progress.fail(fault{reasonUnschedulable, fmt.Sprintf(
				"no node that sees %s is ready and fits the broker's selectors and tolerations; it is seen by %s",
				device.Name, text.Some(vacant))})
		}
		r.rank(device, nodes)
	}
	for _, name := range nodes[:min(len(nodes), want-present)] {
		pod, err := r.blueprint.newPod(device, name)
		if err != nil {
			r.progress.fail(fault{reasonSpecInvalid, err.Error()})
			return
		}
		r.load[api.ShortName(name)]++
		create(ctx, r.progress, pass.CreatePod.On(pod.Name), r.podAPI, pod)
	}
}

// rank sorts the best node for a broker first. One that was just given a pod stays first until
// the view shows that pod, so that no second is made elsewhere.
func (r *Runner) rank(device *api.Instance, nodes []string) {
	justGivenFirst := func(node string) int {
		if r.progress.writer.MaybeDone(pass.CreatePod.On(podName(device, node))) {
			return 0
		}
		return 1
	}
	slices.SortFunc(nodes, func(a, b string) int {
		return cmp.Or(cmp.Compare(justGivenFirst(a), justGivenFirst(b)),
			cmp.Compare(r.backoffs.Peek(podName(device, a)).count, r.backoffs.Peek(podName(device, b)).count),
			cmp.Compare(r.load[api.ShortName(a)], r.load[api.ShortName(b)]), cmp.Compare(a, b))
	})
}

func (r *Runner) fits(name string) bool {
	node := r.nodes.Named(name)
	if node == nil || !node.Ready {
		return false
	}
	affinity := nodeaffinity.GetRequiredNodeAffinity(&corev1.Pod{Spec: *r.blueprint.pod})
	selected, err := affinity.Match(&corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: node.Labels}})
	_, repelled := scheduling.FindMatchingUntoleratedTaint(logr.Discard(), node.Taints, r.blueprint.pod.Tolerations,
		func(taint *corev1.Taint) bool { return taint.Effect != corev1.TaintEffectPreferNoSchedule }, true)
	return (selected || err != nil) && !repelled // The API server explains a faulty selector better.
}
