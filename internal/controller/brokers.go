package controller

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
	"k8s.io/apimachinery/pkg/types"
	scheduling "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"

	"github.com/petiole/petiole/internal/base/text"
	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/kube"
)

// runBrokers changes nothing while the spec is faulty and no earlier one is known.
func (p *pass) runBrokers(ctx context.Context) {
	if p.memory.valid == nil {
		return
	}
	if b, err := newBlueprint(p.memory.valid); err != nil {
		p.brokerFaults = append(p.brokerFaults, fault{"BrokerSpecInvalid", err.Error()})
	} else {
		p.memory.blueprint = b
	}
	b := p.memory.blueprint
	if b == nil {
		return
	}
	pods, jobs := byOwner(p.pods.group(p.key)), byOwner(p.jobs.group(p.key))
	load := map[string]int{}
	for _, pod := range p.pods.group(p.key) {
		load[pod.Labels[targetNodeLabel]]++
	}
	var served []*api.Instance
	for _, device := range p.devices {
		if device.DeletionTimestamp != nil {
			continue
		}
		hasPods := p.runPods(ctx, b, device, pods[device.UID], load)
		if hasJob := p.runJob(ctx, b, device, jobs[device.UID], pods); hasPods || hasJob {
			served = append(served, device)
		}
	}
	p.runServices(ctx, b, served)
}

// byOwner leaves what has lost its owner to the garbage collector.
func byOwner[T metav1.Object](objects []T) map[types.UID][]T {
	owned := map[types.UID][]T{}
	for _, object := range objects {
		if owner := metav1.GetControllerOfNoCopy(object); owner != nil {
			owned[owner.UID] = append(owned[owner.UID], object)
		}
	}
	return owned
}

// seenBy returns the nodes that see a device and count as alive.
func (p *pass) seenBy(device *api.Instance) []string {
	if device.Status.Presence == api.Absent && !seenByAkri(device) { // Akri leaves the status as it finds it.
		return nil
	}
	return slices.DeleteFunc(slices.Clone(device.Spec.Nodes), func(name string) bool {
		return p.node(name) == nil || device.Spec.Shared && p.isLost(name)
	})
}

func (b *blueprint) wantedPods(device *api.Instance) int {
	switch {
	case b.pod == nil:
		return 0
	case !device.Spec.Shared:
		return min(1, device.Spec.Capacity)
	}
	return min(device.Spec.Capacity, cmp.Or(b.broker.MaxPerDevice, device.Spec.Capacity))
}

// runPods reports whether the device has broker pods, or is to have some.
func (p *pass) runPods(ctx context.Context, b *blueprint, device *api.Instance, pods []*corev1.Pod, load map[string]int) bool {
	nodes, want := p.seenBy(device), b.wantedPods(device)
	if len(nodes) == 0 {
		want = 0
	}
	starting := p.starting
	defer func() {
		if p.starting > starting {
			p.showSetback(device, b.brokerHash(device))
		}
	}()
	vacant := map[string]string{}
	for _, name := range nodes {
		vacant[api.ShortName(name)] = name
	}
	slices.SortStableFunc(pods, func(a, b *corev1.Pod) int { return cmp.Compare(dispensability(a), dispensability(b)) })
	var kept []*corev1.Pod
	counted := 0
	for _, pod := range pods {
		if target := pod.Labels[targetNodeLabel]; vacant[target] != "" && len(kept) < want {
			delete(vacant, target)
			kept = append(kept, pod)
			counted++
			continue
		}
		p.deletePod(ctx, pod)
		// Until it has stopped it still has the device, unless its node is lost.
		if pod.Spec.NodeName != "" && !p.isLost(pod.Spec.NodeName) {
			counted++
		}
	}
	nodes = slices.Collect(maps.Values(vacant))
	canMove := sync.OnceValue(func() bool { return slices.ContainsFunc(nodes, func(name string) bool { return p.fits(b, name) }) })
	for _, pod := range kept {
		p.tendPod(ctx, b, device, p.restamped(ctx, b, device, pod), canMove)
	}
	if len(kept) == 0 && want > 0 {
		p.starting++
	}
	if counted >= want {
		return want > 0
	}

	if device.Spec.Shared {
		others := nodes
		nodes = slices.DeleteFunc(slices.Clone(others), func(name string) bool { return !p.fits(b, name) })
		if len(nodes)+counted == 0 {
			p.brokerFaults = append(p.brokerFaults, fault{"BrokerUnschedulable", fmt.Sprintf(
				"no node that sees %s is ready and fits the broker's selectors and tolerations; it is seen by %s", device.Name, text.Some(others))})
		}
		p.rank(device, nodes, load)
	}
	for _, name := range nodes[:min(len(nodes), want-counted)] {
		pod := b.newPod(device, name)
		load[api.ShortName(name)]++
		p.createBroker("pod "+pod.Name, func() error { _, err := p.podAPI.Create(ctx, pod); return err })
	}
	return true
}

// restamped carries a current broker across the passing of its device between Akri and Petiole.
func (p *pass) restamped(ctx context.Context, b *blueprint, device *api.Instance, pod *corev1.Pod) *corev1.Pod {
	made, hash := pod.Annotations[hashAnnotation], b.brokerHash(device)
	if made == hash || !b.isCurrent(made, device) {
		return pod
	}
	adopt(ctx, p, p.podAPI, pod, hash)
	pod = pod.DeepCopy()
	pod.Annotations[hashAnnotation] = hash
	return pod
}

func dispensability(pod *corev1.Pod) int {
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

// rank sorts the best node for a broker first. One that was just given a pod stays first until
// the view shows it, so that no second is made elsewhere.
func (p *pass) rank(device *api.Instance, nodes []string, load map[string]int) {
	awaited := func(name string) int {
		if p.memory.attempts.peek("create pod " + podName(device, name)).possible {
			return 0
		}
		return 1
	}
	slices.SortFunc(nodes, func(a, b string) int {
		return cmp.Or(cmp.Compare(awaited(a), awaited(b)),
			cmp.Compare(p.memory.endings.peek(podName(device, a)).count, p.memory.endings.peek(podName(device, b)).count),
			cmp.Compare(load[api.ShortName(a)], load[api.ShortName(b)]), cmp.Compare(a, b))
	})
}

func (p *pass) fits(b *blueprint, name string) bool {
	n := p.node(name)
	if n == nil || !n.ready {
		return false
	}
	selected, err := nodeaffinity.GetRequiredNodeAffinity(&corev1.Pod{Spec: *b.pod}).Match(&corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: n.labels}})
	_, repelled := scheduling.FindMatchingUntoleratedTaint(logr.Discard(), n.taints, b.pod.Tolerations,
		func(taint *corev1.Taint) bool { return taint.Effect != corev1.TaintEffectPreferNoSchedule }, true)
	return (selected || err != nil) && !repelled // The API server explains a faulty selector better.
}

func (p *pass) createBroker(what string, create func() error) {
	p.starting++
	p.changeBroker("create "+what, create)
}

func (p *pass) changeBroker(what string, change func() error) {
	if refusal := p.write(what, change); refusal != "" {
		p.brokerFaults = append(p.brokerFaults, fault{"BrokerRefused", refusal})
	}
}

func (p *pass) deletePod(ctx context.Context, pod *corev1.Pod) {
	if pod.DeletionTimestamp == nil {
		p.changeBroker("delete pod "+pod.Name, func() error { return p.podAPI.Delete(ctx, keyOf(pod), exactly(pod)) })
	}
}

// adopt marks one of Akri's brokers as current, so that it runs on until the spec changes.
func adopt[T any](ctx context.Context, p *pass, resource kube.Resource[T], object metav1.Object, hash string) {
	p.changeBroker("adopt "+object.GetName(), func() error { return annotate(ctx, resource, object, hashAnnotation, hash) })
}

func annotate[T any](ctx context.Context, resource kube.Resource[T], object metav1.Object, name, value string) error {
	patch := kube.Object{"metadata": kube.Object{"uid": object.GetUID(), "annotations": kube.Object{name: value}}}.JSON()
	return resource.MergePatch(ctx, keyOf(object), patch, "")
}
