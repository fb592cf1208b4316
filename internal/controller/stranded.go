package controller

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/petiole/petiole/internal/controller/broker"
	"github.com/petiole/petiole/internal/controller/pass"
	"github.com/petiole/petiole/internal/controller/view"
	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/kube"
)

// restartGrace is how long a container that a restart would fix may keep running, in case it exits by itself.
const restartGrace = 10 * time.Second

// evictor evicts the pods of one Configuration that hold a device which they can no longer reach.
type evictor struct {
	podAPI   kube.Resource[corev1.Pod]
	nodes    *liveness
	clock    *view.Clock
	writer   *pass.Writer
	stranded pass.Notes[holderKey, stranding]
}

type holderKey struct {
	instance, node, id, pod string
	exposed                 bool
}

// stranding is what is known of one stranded holder. It is forgotten when the holder goes, or its device is back.
// Its times are readings of the view's clock.
type stranding struct {
	noticed, handled bool
	since            time.Duration
	// containers are the IDs of those that ran with the device when the pod was last read.
	containers  string
	readAgainAt time.Duration
	keptRunning bool
}

func (e *evictor) run(ctx context.Context, spec api.StrandedPods, devices []*api.Instance) {
	defer e.stranded.Prune(nil)
	if !spec.KeepExposed {
		e.evictExposed(ctx, devices)
	}
	if !spec.Evict {
		return
	}
	nodeBySerial := map[string]string{}
	for _, device := range devices {
		if nodes := e.nodes.SeenBy(device); len(nodes) > 0 && device.Status.Identity.Serial != "" {
			nodeBySerial[device.Status.Identity.Serial] = nodes[0]
		}
	}
	for _, device := range devices {
		for _, holder := range device.Status.Holders {
			away := device.Status.Presence == api.Absent || !slices.Contains(device.Spec.Nodes, holder.Node)
			if holder.Replug.Exposed && !spec.KeepExposed {
				continue
			}
			// What a node that is not ready last said may no longer be true.
			if n := e.nodes.Named(holder.Node); holder.Pod == "" || !away && !holder.Outdated || n == nil || !n.Ready {
				continue
			}
			note := e.stranded.Of(holderKey{instance: device.Name, node: holder.Node, id: holder.ID, pod: holder.Pod})
			if !note.noticed {
				note.noticed, note.since = true, e.clock.Now()
			}
			if holder.CDI && holder.Outdated && !note.handled && !e.keptRunning(ctx, holder, note) {
				continue
			}
			cause := e.whyStranded(device, holder, nodeBySerial, spec.AbsentGrace(), note.since)
			if cause != "" && !note.handled {
				e.writer.CleanUp(pass.EvictPod.On(holder.Pod), func() error { return e.evict(ctx, holder, cause, note) })
			}
		}
	}
}

// evictExposed ends the pods that can open another's device through a stale number. Only a node that is ready knows that.
func (e *evictor) evictExposed(ctx context.Context, devices []*api.Instance) {
	for _, device := range devices {
		for _, holder := range device.Status.Holders {
			if n := e.nodes.Named(holder.Node); holder.Pod == "" || !holder.Replug.Exposed || n == nil || !n.Ready {
				continue
			}
			note := e.stranded.Of(holderKey{instance: device.Name, node: holder.Node, id: holder.ID, pod: holder.Pod, exposed: true})
			cause := "it can still open a device number that was " + device.Name + "'s, and now belongs to another device"
			if !note.handled {
				e.writer.CleanUp(pass.EvictPod.On(holder.Pod), func() error { return e.evict(ctx, holder, cause, note) })
			}
		}
	}
}

// keptRunning reports whether the same containers have run for restartGrace. With CDI only those are stranded,
// since a container's next start gets the device as it is then.
func (e *evictor) keptRunning(ctx context.Context, holder api.Holder, note *stranding) bool {
	if !note.keptRunning && e.clock.Now() >= note.readAgainAt {
		e.writer.CleanUp(pass.ReadPod.On(holder.Pod), func() error {
			pod, err := e.podAPI.Get(ctx, podKeyOf(holder))
			if err != nil {
				return err
			}
			running, stillNeeds := containersWith(pod, holder)
			note.keptRunning, note.handled = running != "" && running == note.containers, !stillNeeds
			note.containers, note.readAgainAt = running, e.clock.Now()+restartGrace
			return nil
		})
	}
	if !note.keptRunning {
		e.writer.Revisit(note.readAgainAt - e.clock.Now())
	}
	return note.keptRunning
}

func podKeyOf(holder api.Holder) (key api.Key) {
	key.Namespace, key.Name, _ = strings.Cut(holder.Pod, "/")
	return key
}

// whyStranded is empty while the grace time for an absent device lasts.
func (e *evictor) whyStranded(device *api.Instance, holder api.Holder, nodeBySerial map[string]string, grace, since time.Duration) string {
	elsewhere := nodeBySerial[device.Status.Identity.Serial]
	if others := e.nodes.SeenBy(device); device.Spec.Shared && len(others) > 0 {
		elsewhere = others[0]
	}
	switch wait := grace - (e.clock.Now() - since); {
	case holder.Outdated:
		return device.Name + " was renumbered, or changed its address"
	case elsewhere != "" && elsewhere != holder.Node:
		return device.Name + " is now on node " + elsewhere
	case wait > 0:
		e.writer.Revisit(wait)
		return ""
	}
	return fmt.Sprintf("%s has been away for %s", device.Name, grace)
}

func (e *evictor) evict(ctx context.Context, holder api.Holder, cause string, note *stranding) error {
	key := podKeyOf(holder)
	pod, err := e.podAPI.Get(ctx, key)
	note.handled = apierrors.IsNotFound(err)
	if err != nil {
		return err
	}
	warn := func(reason, message string) {
		note.handled = true
		e.writer.Events.Warn(reason, "pod "+holder.Pod+" "+message)
		about := kube.Reference{APIVersion: "v1", Kind: "Pod", Namespace: pod.Namespace, Name: pod.Name, UID: pod.UID}
		e.writer.Events.Recorder.Record(kube.Notice{Warning: true, Reason: reason, Message: "this pod " + message, About: about})
	}
	_, stillNeeds := containersWith(pod, holder)
	switch owner := metav1.GetControllerOfNoCopy(pod); {
	// Brokers follow their device by themselves, but not at once.
	case pod.Spec.NodeName != holder.Node || pod.DeletionTimestamp != nil || broker.Owns(pod) && !holder.Replug.Exposed || !stillNeeds:
		note.handled = true
	case owner == nil || owner.Kind == "Node": // Evicting a static pod does not restart it.
		warn("PodStranded", "has no owner to start it again, so it is left as it is: "+cause)
	default:
		err = e.podAPI.Post(ctx, key, "eviction", kube.Object{
			"apiVersion":    "policy/v1",
			"kind":          "Eviction",
			"metadata":      kube.Object{"name": key.Name, "namespace": key.Namespace},
			"deleteOptions": kube.Object{"preconditions": kube.Object{"uid": pod.UID}},
		}.JSON())
		if apierrors.HasStatusCause(err, "DisruptionBudget") {
			return errors.New(err.Error()) // Not wrapped, since its status code of 429 would pass for an outage.
		}
		if err == nil {
			warn("PodEvicted", "is evicted: "+cause)
		}
	}
	return err
}

// containersWith returns the IDs of the running containers that have a slot. stillNeeds is false
// if only init containers have it, and they have finished.
func containersWith(pod *corev1.Pod, holder api.Holder) (running string, stillNeeds bool) {
	statuses := slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses)
	for i, container := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
		if !hasSlot(pod, container, holder) {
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

func hasSlot(pod *corev1.Pod, container corev1.Container, holder api.Holder) bool {
	if holder.ResourceClaim.UID == "" {
		_, has := container.Resources.Limits[corev1.ResourceName(holder.Resource)]
		return has
	}
	var trimmed kube.Pod
	whole, _ := json.Marshal(pod) // It was decoded from JSON, and kube.Pod has the same fields.
	return json.Unmarshal(whole, &trimmed) == nil && slices.Contains(trimmed.ContainersWith(holder.ResourceClaim.Name, ""), container.Name)
}
