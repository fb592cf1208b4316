package diagnose

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	resourcehelper "k8s.io/component-helpers/resource"

	"github.com/petiole/petiole/internal/backend/cdi"
	"github.com/petiole/petiole/internal/contract/crashloop"
	"github.com/petiole/petiole/pkg/api"
)

const (
	reasonCrashing     = "ContainerCrashing"
	reasonMissingGroup = "MissingGroup"
	reasonRootOnly     = "RootOnlyDevice"
	reasonSlotsTaken   = "SlotsTaken"
)

// Pod diagnoses a pod.
func (c *Cluster) Pod(pod *corev1.Pod) Diagnosis {
	return c.about("Pod", keyOf(pod), c.diagnosePod(pod))
}

func (c *Cluster) diagnosePod(pod *corev1.Pod) Diagnosis {
	wants := append(requests(pod), c.claimRequests(pod)...)
	var d Diagnosis
	switch {
	case pod.Status.Phase == corev1.PodSucceeded:
		d = verdict(OK, "Completed", "Nothing is wrong. The pod has run to its end, and holds no device.")
	case pod.Status.Phase == corev1.PodFailed && pod.Status.Reason != "":
		d = c.rejected(pod, wants)
	case pod.Spec.NodeName == "":
		d = c.unscheduled(pod, wants)
	default:
		d = c.placed(pod, wants)
	}
	d.Devices = c.devicesWhere(func(d *Device) bool { return servesAny(d, wants) })
	return d
}

// request is a pod's need of one extended resource, or one request of its resourceClaims.
type request struct {
	resource string
	count    int
	claim    *claimRequest
}

func requests(pod *corev1.Pod) (wants []request) {
	amounts := resourcehelper.PodLimits(pod, resourcehelper.PodResourcesOptions{})
	for _, name := range slices.Sorted(maps.Keys(amounts)) {
		extended := api.ValidateResourceName(string(name)) == nil || strings.HasPrefix(string(name), resourcev1.ResourceDeviceClassPrefix)
		if amount := amounts[name]; extended && amount.Value() > 0 {
			wants = append(wants, request{resource: string(name), count: int(min(amount.Value(), 1<<30))})
		}
	}
	return wants
}

func servesAny(d *Device, wants []request) bool {
	return slices.ContainsFunc(wants, func(want request) bool {
		return slices.Contains(d.Resources, want.resource) || slices.Contains(d.aliases, want.resource)
	})
}

func replace(pod *corev1.Pod) string {
	command := fmt.Sprintf("kubectl delete pod %s -n %s", pod.Name, pod.Namespace)
	if metav1.GetControllerOf(pod) != nil {
		return command + ", and its owner makes another"
	}
	return command + ", and create it again"
}

func (c *Cluster) rejected(pod *corev1.Pod, wants []request) Diagnosis {
	status := pod.Status
	said := strings.TrimSuffix(strings.TrimPrefix(status.Message, "Pod was rejected: "), ".")
	if status.Reason != "UnexpectedAdmissionError" && !strings.HasPrefix(status.Reason, "OutOf") && !strings.HasPrefix(status.Message, "Pod was rejected") {
		return verdict(Failed, "PodFailed", "The pod has ended (%s): %s.", status.Reason, said).then("Replace it: %s.", replace(pod))
	}
	d := verdict(Failed, "RejectedByKubelet", "The kubelet on %s rejected the pod for good (%s): %s.", pod.Spec.NodeName, status.Reason, said)
	for _, want := range wants {
		if unmet := c.unmet(pod, want); unmet.State != OK && unmet.State != Unknown {
			d.Message += " " + unmet.Message
			return d.then("%s Then replace the pod: %s.", unmet.Next, replace(pod))
		}
	}
	if status.Reason == "UnexpectedAdmissionError" {
		return d.then("Replace it: %s. If the node had just booted, the early unit (docs/outages.md) prevents this.", replace(pod))
	}
	return d.then("Remove that cause, and replace the pod: %s.", replace(pod))
}

func (c *Cluster) placed(pod *corev1.Pod, wants []request) Diagnosis {
	node, key := pod.Spec.NodeName, keyOf(pod).String()
	mine := func(h Holder) bool { return h.Pod == key }
	held := c.devicesWhere(func(d *Device) bool { return slices.ContainsFunc(d.Holders, mine) })
	if exposed := find(held, func(d *Device) bool {
		return slices.ContainsFunc(d.Holders, func(h Holder) bool { return mine(h) && h.Replug.Exposed })
	}); exposed != nil {
		return verdict(Failed, "DeviceExposed", "The pod can still open a device number that was %s's, and now belongs to another device.", exposed.Name).
			then("Replace it: %s. kubectl petiole doctor says whether petiole-replug runs, which prevents this.", replace(pod))
	}
	if away := find(held, func(d *Device) bool { return d.Health == Away || !slices.Contains(d.Nodes, node) }); away != nil {
		return verdict(Pending, "DeviceAway", "The pod holds %s, which is away from %s.", away.Name, node).
			then("Plug it in again, or check its power and cable; the program must then open it again. To use another device: %s.", replace(pod))
	}
	if d := c.unprepared(pod, wants); d.State != OK {
		return d
	}
	broken := c.brokenContainer(pod)
	if broken != nil && !broken.exited {
		return c.notStarted(pod, broken)
	}
	// A pod that has ended holds nothing.
	given := held
	if len(given) == 0 {
		given = c.devicesWhere(func(d *Device) bool { return slices.Contains(d.Nodes, node) && servesAny(d, wants) })
	}
	hostOwned := c.withHostOwners(pod, given)
	if d := c.cannotOpen(pod, hostOwned, broken); d.State != OK {
		return d
	}
	if moved := find(held, func(d *Device) bool {
		return slices.ContainsFunc(d.Holders, func(h Holder) bool { return mine(h) && h.outdated })
	}); moved != nil {
		d := verdict(Unknown, "DeviceChanged",
			"The device file or address of %s has changed since the container got it, so it may still use the old one.", moved.Name)
		holder := find(moved.Holders, func(h *Holder) bool { return mine(*h) })
		if holder.Replug.Result == api.ReplugFailed {
			d = verdict(Failed, "DeviceChanged", "%s was plugged in again, and the running container has not got it back: %s.", moved.Name, holder.Replug.Message)
		}
		if holder.cdi {
			return d.then("Its next restart gets the new one, so let the program exit when it loses the device. With spec.strandedPods.evict, the controller replaces a pod that does not.")
		}
		return d.then("If it has lost the device, replace it: %s. With spec.strandedPods.evict, the controller does that.", replace(pod))
	}
	for _, want := range wants {
		// A kubelet drops a resource that it does not know from a pod that bypassed the scheduler.
		if want.claim == nil && c.offerOf(want.resource) == nil && api.InDomains(want.resource, nil) && c.Has(Configurations) {
			return c.unoffered(want.resource)
		}
		if c.wasDropped(pod, want) {
			return notAllocated(pod)
		}
	}
	if broken != nil {
		return crashing(pod, hostOwned, broken)
	}
	if trouble := c.troubles()[node]; trouble != "" && len(given) > 0 {
		d := absentAgents([]string{node}, trouble)
		d.Message += " The pod keeps what it was given, but would not get a re-plugged device."
		return d
	}
	switch {
	case pod.Status.Phase != corev1.PodRunning:
		return verdict(Pending, "Starting", "The pod is starting on %s: %s.", node, strings.TrimSuffix(cmp.Or(c.Warning(pod), "no fault is known"), ".")).
			then("Wait; kubectl describe pod %s -n %s has its Events.", pod.Name, pod.Namespace)
	case len(held) > 0:
		return verdict(OK, "Running", "Nothing is wrong. The pod runs on %s, and holds %s.", node, namesOf(held))
	case len(wants) == 0:
		return verdict(OK, "NoDeviceRequested", "The pod runs on %s, and asks for no device.", node).
			then("To give it one, put a resource that kubectl get akric -A shows in a container's resources.limits.")
	}
	return verdict(OK, "Running",
		"No fault is known. The pod runs on %s with %s; no Instance that could be read names it as a holder.", node, wants[0].resource)
}

// broken is a container that cannot start, or keeps exiting.
type broken struct {
	name, what string
	// exited is false if it never got to run.
	exited, again bool
}

func (c *Cluster) brokenContainer(pod *corev1.Pod) *broken {
	for _, status := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		waiting, exit := status.State.Waiting, crashloop.Exit(&status, c.Now)
		switch {
		case waiting != nil && (strings.Contains(waiting.Reason, "Image") || strings.HasSuffix(waiting.Reason, "Error")):
			return &broken{name: status.Name, what: fmt.Sprintf("container %s cannot start (%s): %s", status.Name, waiting.Reason, waiting.Message)}
		case exit != nil:
			lines := strings.Split(strings.TrimSpace(exit.Message), "\n")
			what := fmt.Sprintf("container %s exited with code %d: %s", status.Name, exit.ExitCode, cmp.Or(lines[len(lines)-1], exit.Reason))
			return &broken{name: status.Name, what: strings.TrimSuffix(what, ": "), exited: true, again: status.State.Terminated == nil}
		}
	}
	return nil
}

func (c *Cluster) notStarted(pod *corev1.Pod, b *broken) Diagnosis {
	d := verdict(Failed, "ContainerNotStarted", "The %s.", b.what)
	if strings.Contains(b.what, cdi.Kind+"=") {
		return d.then("The runtime does not find the device's CDI spec. Check that the agent on %s runs, and that the runtime reads the "+
			"directory of the agent's volume cdi, by default /var/run/cdi.", pod.Spec.NodeName)
	}
	return d.then("Remove that cause; kubectl describe pod %s -n %s has more.", pod.Name, pod.Namespace)
}

func logs(pod *corev1.Pod, b *broken) string {
	command := fmt.Sprintf("kubectl logs %s -n %s -c %s", pod.Name, pod.Namespace, b.name)
	if b.again {
		command += " --previous"
	}
	return command
}

func crashing(pod *corev1.Pod, hostOwned []Device, b *broken) Diagnosis {
	d := verdict(Failed, reasonCrashing, "The %s.", b.what).then("Read its log: %s.", logs(pod, b))
	user := userOf(pod, b.name)
	if locked := find(hostOwned, func(d *Device) bool { return !user.known && !user.mayOpen(d) }); locked != nil {
		advice := accessOf(locked).Advice(strconv.FormatInt(groupOf(locked), 10))
		d.Next += fmt.Sprintf(" If the image's user is not root, it cannot open %s: %s.", locked.Name, advice)
	}
	return d
}
