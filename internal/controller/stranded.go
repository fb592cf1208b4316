package controller

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/kube"
)

// restartGrace is how long a container that a restart would mend may run on, to exit by itself.
const restartGrace = 10 * time.Second

// stranding is one holder's trouble. It is forgotten when the holder goes, or its device is back.
type stranding struct {
	noticed bool
	// since is on the term's clock.
	since   time.Duration
	handled bool
	// containers are the IDs of those that ran with the device when the pod was last read, and spareUntil is when to read it again.
	containers string
	spareUntil time.Duration
	runsOn     bool
}

func (p *pass) evictStranded(ctx context.Context) {
	if !p.spec().StrandedPods.Evict {
		return
	}
	presentAt := map[string]string{}
	for _, device := range p.devices {
		if nodes := p.seenBy(device); len(nodes) > 0 && device.Status.Identity.Serial != "" {
			presentAt[device.Status.Identity.Serial] = nodes[0]
		}
	}
	for _, device := range p.devices {
		for _, holder := range device.Status.Holders {
			away := device.Status.Presence == api.Absent || !slices.Contains(device.Spec.Nodes, holder.Node)
			// What a node that is not ready last said may no longer be true.
			if n := p.node(holder.Node); holder.Pod == "" || !away && !holder.Outdated || n == nil || !n.ready {
				continue
			}
			note := p.memory.strandings.of(strings.Join([]string{device.Name, holder.Node, holder.ID, holder.Pod}, " "))
			if !note.noticed {
				note.noticed, note.since = true, p.clock.now()
			}
			if holder.CDI && holder.Outdated && !note.handled && !p.runsOn(ctx, holder, note) {
				continue
			}
			if cause := p.whyStranded(device, holder, presentAt, note.since); cause != "" && !note.handled {
				p.tidy("evict pod "+holder.Pod, func() error { return p.evict(ctx, holder, cause, note) })
			}
		}
	}
}

// runsOn reports whether the same containers have run for restartGrace. With CDI only those are stranded,
// since a container's next start gets the device as it is then.
func (p *pass) runsOn(ctx context.Context, holder api.Holder, note *stranding) bool {
	if !note.runsOn && p.clock.now() >= note.spareUntil {
		p.tidy("read pod "+holder.Pod, func() error {
			pod, err := p.podAPI.Get(ctx, podKeyOf(holder))
			if err != nil {
				return err
			}
			running, stillNeeds := containersWith(pod, corev1.ResourceName(holder.Resource))
			note.runsOn, note.handled = running != "" && running == note.containers, !stillNeeds
			note.containers, note.spareUntil = running, p.clock.now()+restartGrace
			return nil
		})
	}
	if wait := note.spareUntil - p.clock.now(); !note.runsOn && wait > 0 {
		p.revisit(wait)
	}
	return note.runsOn
}

func podKeyOf(holder api.Holder) (key api.Key) {
	key.Namespace, key.Name, _ = strings.Cut(holder.Pod, "/")
	return key
}

func (p *pass) whyStranded(device *api.Instance, holder api.Holder, presentAt map[string]string, since time.Duration) string {
	elsewhere := presentAt[device.Status.Identity.Serial]
	if others := p.seenBy(device); device.Spec.Shared && len(others) > 0 {
		elsewhere = others[0]
	}
	grace := p.spec().StrandedPods.AbsentGrace()
	switch wait := grace - (p.clock.now() - since); {
	case holder.Outdated:
		return device.Name + " was renumbered, or changed its address"
	case elsewhere != "" && elsewhere != holder.Node:
		return device.Name + " is now on node " + elsewhere
	case wait > 0:
		p.revisit(wait)
		return ""
	}
	return fmt.Sprintf("%s has been away for %s", device.Name, grace)
}

func (p *pass) evict(ctx context.Context, holder api.Holder, cause string, note *stranding) error {
	key := podKeyOf(holder)
	pod, err := p.podAPI.Get(ctx, key)
	note.handled = apierrors.IsNotFound(err)
	if err != nil {
		return err
	}
	tell := func(reason, message string) {
		note.handled = true
		p.notify(true, reason, "pod "+holder.Pod+" "+message)
		p.recorder.Record(kube.Notice{Warning: true, Reason: reason, Message: "this pod " + message, About: podReference(pod)})
	}
	_, stillNeeds := containersWith(pod, corev1.ResourceName(holder.Resource))
	switch owner := metav1.GetControllerOfNoCopy(pod); {
	// Brokers follow their device by themselves.
	case pod.Spec.NodeName != holder.Node || pod.DeletionTimestamp != nil || ownedByUs(pod) || !stillNeeds:
		note.handled = true
	case owner == nil || owner.Kind == "Node": // A static pod would not notice.
		tell("PodStranded", "has no owner to start it again, so it is left as it is: "+cause)
	default:
		err = p.podAPI.Post(ctx, key, "eviction", kube.Object{
			"apiVersion":    "policy/v1",
			"kind":          "Eviction",
			"metadata":      kube.Object{"name": key.Name, "namespace": key.Namespace},
			"deleteOptions": kube.Object{"preconditions": kube.Object{"uid": pod.UID}},
		}.JSON())
		if apierrors.HasStatusCause(err, "DisruptionBudget") {
			return errors.New(err.Error()) // Its status code would pass for an outage.
		}
		if err == nil {
			tell("PodEvicted", "is evicted: "+cause)
		}
	}
	return err
}

// containersWith returns the IDs of the running containers that have a resource. stillNeeds is false
// if only init containers have it, and they have finished.
func containersWith(pod *corev1.Pod, resource corev1.ResourceName) (running string, stillNeeds bool) {
	statuses := slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses)
	for i, container := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
		if _, has := container.Resources.Limits[resource]; !has {
			continue
		}
		runsOnce := i < len(pod.Spec.InitContainers) && container.RestartPolicy == nil
		stillNeeds = stillNeeds || !runsOnce || pod.Status.Phase == corev1.PodPending
		for _, status := range statuses {
			if status.Name == container.Name && status.State.Running != nil {
				running += status.ContainerID + " "
			}
		}
	}
	return running, stillNeeds
}

func podReference(pod *corev1.Pod) kube.Reference {
	return kube.Reference{APIVersion: "v1", Kind: "Pod", Namespace: pod.Namespace, Name: pod.Name, UID: pod.UID}
}
