package diagnose

import (
	"cmp"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/petiole/petiole/internal/contract/pool"
	"github.com/petiole/petiole/pkg/api"
)

const reasonNotPublished = "NotPublished"

// UsesDRA reports whether a Configuration that could be read has spec.allocation: DRA.
func (c *Cluster) UsesDRA() bool {
	return slices.ContainsFunc(c.Configurations, func(config api.Configuration) bool { return config.Spec.UsesDRA() })
}

// matters is false for the lists of DRA where nothing uses it, so that its absence is no news.
func (c *Cluster) matters(source Source) bool {
	return !slices.Contains([]Source{DeviceClasses, ResourceSlices, ResourceClaims, ClaimTemplates}, source) || c.UsesDRA() ||
		slices.ContainsFunc(c.Pods, func(pod corev1.Pod) bool { return len(pod.Spec.ResourceClaims) > 0 })
}

func (c *Cluster) class(name string) *resourcev1.DeviceClass {
	return find(c.DeviceClasses, func(class *resourcev1.DeviceClass) bool { return class.Name == name })
}

func (c *Cluster) template(key api.Key) *resourcev1.ResourceClaimTemplate {
	return find(c.ClaimTemplates, func(template *resourcev1.ResourceClaimTemplate) bool { return keyOf(template) == key })
}

// ServesLimits reports whether a DRA Configuration serves pods that have its resource in their limits. Without
// the feature DRAExtendedResource the API server drops that name from the DeviceClass.
func (c *Cluster) ServesLimits(config *api.Configuration) (serves, known bool) {
	class := c.class(api.DeviceClassName(config.Key()))
	if class == nil || config.Status.ResourceName == "" {
		return false, false
	}
	return class.Spec.ExtendedResourceName != nil, true
}

// HowToClaim is what a pod's spec needs to get a device through a ResourceClaimTemplate.
func HowToClaim(template string) string {
	return fmt.Sprintf("resourceClaims: [{name: device, resourceClaimTemplateName: %s}] in the pod's spec, "+
		"and resources: {claims: [{name: device}]} in its container", template)
}

// howToAsk allows for the template being only in the Configuration's namespace.
func howToAsk(pod *corev1.Pod, config *api.Configuration) string {
	if pod.Namespace == config.Namespace {
		return "Write " + HowToClaim(config.Name) + "."
	}
	return fmt.Sprintf("Create a ResourceClaimTemplate with deviceClassName: %s in namespace %s, and name it in the pod's resourceClaims.",
		api.DeviceClassName(config.Key()), pod.Namespace)
}

// offeredAs completes "It offers its devices ...".
func (c *Cluster) offeredAs(config *api.Configuration) string {
	if !config.Spec.UsesDRA() {
		return "as " + resourceOf(config)
	}
	words := fmt.Sprintf("through ResourceClaimTemplate %s and DeviceClass %s", config.Name, api.DeviceClassName(config.Key()))
	if serves, _ := c.ServesLimits(config); serves {
		words += ", and as " + resourceOf(config)
	}
	return words
}

// publication is OK once the scheduler can give out want of a Configuration's devices, or all that have a slot to give.
func (c *Cluster) publication(config *api.Configuration, devices []Device, want int) Diagnosis {
	if !config.Spec.UsesDRA() {
		return Diagnosis{State: OK}
	}
	if found, problem := c.controllerCondition(config, api.ConditionPublished, "spec.allocation: DRA"); found == nil {
		return problem
	}
	if refusal := refusedToPublish(config); refusal.State != OK {
		return refusal
	}
	// A slot that a pod got before the switch to DRA is in no slice.
	expected := slices.DeleteFunc(slices.Clone(devices), func(d Device) bool {
		earlier := slices.DeleteFunc(slices.Clone(d.Holders), func(h Holder) bool { return h.ResourceClaim != "" })
		return d.Health != Healthy || len(earlier) >= d.Capacity
	})
	switch class, missing := api.DeviceClassName(config.Key()), c.unpublished(expected); {
	case current(config, api.ConditionPublished).Status != metav1.ConditionTrue:
		return notPublished("The controller is still writing its DeviceClass and ResourceClaimTemplate")
	case c.Has(DeviceClasses) && c.class(class) == nil:
		return notPublished("DeviceClass " + class + " does not exist yet")
	case c.hasIn(ClaimTemplates, config.Namespace) && c.template(config.Key()) == nil:
		return notPublished("ResourceClaimTemplate " + config.Name + " does not exist yet")
	case len(expected)-len(missing) < min(want, len(expected)):
		return inNoSlice(missing)
	}
	return Diagnosis{State: OK}
}

func refusedToPublish(config *api.Configuration) Diagnosis {
	switch found := current(config, api.ConditionPublished); {
	case found == nil || found.Status != metav1.ConditionFalse:
		return Diagnosis{State: OK}
	case found.Reason == string(api.ReasonDRAUnavailable):
		return fault(config, api.ReasonDRAUnavailable, "by the controller: "+found.Message)
	default:
		return verdict(Failed, reasonNotPublished, "The controller cannot publish it: %s.", found.Message).
			then("Remove that cause, such as another ResourceClaimTemplate of its name; the controller tries again by itself.").transient()
	}
}

func notPublished(what string) Diagnosis {
	return verdict(Pending, reasonNotPublished, "%s.", what).then("Wait a moment; if that lasts, run kubectl petiole doctor.")
}

func inNoSlice(devices []Device) Diagnosis {
	return notPublished("No ResourceSlice offers " + namesOf(devices) + " yet")
}

// unpublished returns the devices that are known to be in no slice that the scheduler uses.
func (c *Cluster) unpublished(devices []Device) []Device {
	if !c.Has(ResourceSlices) {
		return nil
	}
	newest, counts := map[string]int64{}, map[pool.Membership]int{}
	for i := range c.ResourceSlices {
		of := c.ResourceSlices[i].Spec.Pool
		newest[of.Name] = max(newest[of.Name], of.Generation)
		counts[of]++
	}
	offered := map[poolDevice]bool{}
	for i := range c.ResourceSlices {
		spec := &c.ResourceSlices[i].Spec
		if spec.Pool.Generation != newest[spec.Pool.Name] || counts[spec.Pool] != spec.Pool.Slices {
			continue
		}
		for _, slot := range spec.Devices {
			offered[poolDeviceOf(spec.Pool.Name, slot.Name)] = true
		}
	}
	return slices.DeleteFunc(slices.Clone(devices), func(d Device) bool { return offered[d.inPool] })
}

// poolDevice is how slices and allocations name a device.
type poolDevice struct{ pool, digest string }

func poolDeviceOf(poolName, slot string) poolDevice {
	digest, _, _ := pool.ParseSlot(slot)
	return poolDevice{poolName, digest}
}

// withAllocations adds the slots that the scheduler has given out, and that no agent has been asked to prepare yet.
func (c *Cluster) withAllocations(devices []Device) []Device {
	allocated := map[poolDevice][]Holder{}
	for i := range c.ResourceClaims {
		claim := &c.ResourceClaims[i]
		holder := Holder{ResourceClaim: keyOf(claim).String()}
		if users := claim.Status.ReservedFor; len(users) > 0 {
			holder.Pod = claim.Namespace + "/" + users[0].Name
		}
		for _, result := range resultsOf(claim) {
			at := poolDeviceOf(result.Pool, result.Device)
			allocated[at] = append(allocated[at], holder)
		}
	}
	devices = slices.Clone(devices)
	for i, d := range devices {
		unprepared := slices.DeleteFunc(allocated[d.inPool], func(given Holder) bool {
			return slices.ContainsFunc(d.Holders, func(h Holder) bool { return h.ResourceClaim == given.ResourceClaim })
		})
		devices[i].Holders = slices.Concat(d.Holders, unprepared)
	}
	return devices
}

// resultsOf leaves out other drivers' devices. claim may be nil.
func resultsOf(claim *resourcev1.ResourceClaim) []resourcev1.DeviceRequestAllocationResult {
	if claim == nil {
		return nil
	}
	results := cmp.Or(claim.Status.Allocation, &resourcev1.AllocationResult{}).Devices.Results
	return slices.DeleteFunc(slices.Clone(results), func(r resourcev1.DeviceRequestAllocationResult) bool { return r.Driver != api.Driver })
}
