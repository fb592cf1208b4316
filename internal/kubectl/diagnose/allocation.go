package diagnose

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"

	"github.com/petiole/petiole/internal/base/text"
	"github.com/petiole/petiole/internal/contract/pool"
	"github.com/petiole/petiole/internal/contract/tenancy"
	"github.com/petiole/petiole/internal/discovery/details"
	"github.com/petiole/petiole/internal/kubectl/selector"
	"github.com/petiole/petiole/pkg/api"
)

// className returns the DeviceClass that a request names, in a claim or as an implicit resource.
func (want request) className() (name string, named bool) {
	name, implicit := strings.CutPrefix(want.resource, resourcev1.ResourceDeviceClassPrefix)
	return name, implicit || want.claim != nil
}

func (c *Cluster) ownerOfClass(name string) *api.Configuration {
	return find(c.Configurations, func(config *api.Configuration) bool { return api.DeviceClassName(config.Key()) == name })
}

// draConfigurationOf returns the DRA Configuration that a request is for, or nil.
func (c *Cluster) draConfigurationOf(want request) *api.Configuration {
	config := c.offerOf(want.resource)
	if class, named := want.className(); named {
		config = c.ownerOfClass(class)
	}
	if config == nil || !config.Spec.UsesDRA() {
		return nil
	}
	return config
}

// unclaimable is unmet for a request in a pod's resourceClaims.
func (c *Cluster) unclaimable(pod *corev1.Pod, want request) Diagnosis {
	claim := want.claim
	if claim.problem != nil {
		return *claim.problem
	}
	if claim.object != nil && claim.object.Status.Allocation != nil {
		return c.unusable(pod, claim.object)
	}
	d := c.unallocatable(pod, want.resource, want.count, claim)
	if d.State == OK || len(claim.alternatives) == 0 {
		return d
	}
	for _, other := range claim.alternatives {
		if itsOwn := c.unclaimable(pod, other); itsOwn.State == OK || itsOwn.State == Unknown {
			return itsOwn
		}
	}
	d.Message += " Nor can any of the request's other alternatives be met."
	return d
}

// unusable is about a ResourceClaim that has its devices already.
func (c *Cluster) unusable(pod *corev1.Pod, claim *resourcev1.ResourceClaim) Diagnosis {
	other := find(claim.Status.ReservedFor, func(user *resourcev1.ResourceClaimConsumerReference) bool { return user.UID != pod.UID })
	for _, result := range resultsOf(claim) {
		if other != nil {
			return verdict(Pending, "ClaimInUse", "Pod %s has ResourceClaim %s, and a second pod would bypass the device's capacity.",
				other.Name, claim.Name).
				then("Wait until that pod has ended, or give each pod a claim of its own with resourceClaimTemplateName.")
		}
		if config := c.configuration(pool.Configuration(result.Pool)); config != nil && !allows(config, pod) {
			return notAllowed(config, pod)
		}
	}
	return Diagnosis{State: OK}
}

func allows(config *api.Configuration, pod *corev1.Pod) bool {
	return !tenancy.IsRestricted(config) || pod.Namespace == config.Namespace || slices.Contains(config.Spec.AllowedNamespaces, pod.Namespace)
}

func notAllowed(config *api.Configuration, pod *corev1.Pod) Diagnosis {
	return verdict(Failed, "NamespaceNotAllowed", "The pod asks for a device of Configuration %s, whose spec.allowedNamespaces does not list %s.",
		config.Key(), pod.Namespace).then("Run the pod in a namespace that is allowed, or add this one: %s.", edit(config))
}

// throughLimits is unmet for a DRA Configuration's resource, or a DeviceClass's implicit one, in a pod's limits.
func (c *Cluster) throughLimits(pod *corev1.Pod, want request) Diagnosis {
	class, implicit := want.className()
	config := c.draConfigurationOf(want)
	if config == nil {
		return c.unallocatable(pod, class, want.count, &claimRequest{})
	}
	class = api.DeviceClassName(config.Key())
	if !implicit && want.resource != resourceOf(config) {
		return verdict(Failed, "WrongResource", "The pod asks for one device, %s, but with spec.allocation: DRA a device has no resource of its own.",
			want.resource).then("Ask for DeviceClass %s in a ResourceClaimTemplate, and select the device by an attribute such as instance.", class)
	}
	const needs = "The pod has %s in its limits, but Configuration %s uses DRA, and serves that only with the feature DRAExtendedResource, "
	serves, known := c.ServesLimits(config)
	if known && !serves {
		return verdict(Failed, "NoExtendedResources", needs+"which this cluster lacks.", want.resource, config.Key()).
			then("%s Or turn that feature gate on, as it is from Kubernetes 1.36.", howToAsk(pod, config))
	}
	d := c.unallocatable(pod, class, want.count, &claimRequest{})
	if d.State == OK && !known {
		return verdict(Unknown, "NoExtendedResources", needs+"which is off by default before Kubernetes 1.36.", want.resource, config.Key()).
			then("%s", howToAsk(pod, config))
	}
	return d
}

// unallocatable says why the scheduler finds no slots in a DeviceClass. It is OK if it should, or if the class is another driver's.
func (c *Cluster) unallocatable(pod *corev1.Pod, className string, count int, claim *claimRequest) Diagnosis {
	class, config, what := c.class(className), c.ownerOfClass(className), "DeviceClass "+className
	ours, missing := config != nil && config.Spec.UsesDRA(), class == nil && c.Has(DeviceClasses)
	var devices []Device
	selectors := claim.selectors
	switch {
	case ours && missing:
		return waitsFor(what, config, c.whyMissing(config))
	case ours && !allows(config, pod):
		return notAllowed(config, pod)
	case ours && c.hasIn(Instances, config.Namespace):
		devices = c.devicesOf(config)
	case missing:
		return c.noClass(className, config)
	case class != nil && !slices.ContainsFunc(expressionsOf(class.Spec.Selectors), mentionsDriver):
		return Diagnosis{State: OK}
	case class == nil || !c.Has(Configurations) || !c.Has(Instances):
		return verdict(Unknown, "NotReadable", "The pod asks for %s, whose devices cannot be read.", what).
			then("Ask an administrator to run this command.")
	default: // Somebody's own class, over the devices of any Configuration.
		devices = c.devicesWhere(func(d *Device) bool { return d.DeviceClass != "" })
		selectors = slices.Concat(expressionsOf(class.Spec.Selectors), selectors)
	}
	if claim.adminAccess {
		return verdict(Failed, "AdminAccess", "The pod asks for %s with adminAccess, which would bypass the devices' capacity.", what).
			then("Remove adminAccess from the request, and replace the pod.")
	}
	present := slices.DeleteFunc(slices.Clone(devices), func(d Device) bool { return d.Health == Away })
	switch {
	case len(present) == 0 && ours:
		return waitsFor(what, config, c.discovery(config, devices, 1))
	case len(present) == 0:
		return verdict(Pending, string(api.ReasonNothingMatched), "The pod waits for %s, and no DRA Configuration has a device.", what).
			then("Run kubectl petiole why on the Configuration that is to offer it.")
	}
	chosen, d := choose(what, selectors, present)
	if d.State != OK {
		return unlessAway(d, selectors, devices)
	}
	if len(selectors) > 0 {
		what += " with the pod's selectors"
	}
	return c.amongChosen(pod, request{resource: what, count: count}, chosen)
}

func mentionsDriver(expression string) bool { return strings.Contains(expression, api.Driver) }

func (c *Cluster) noClass(name string, owner *api.Configuration) Diagnosis {
	d := verdict(Failed, "NoDeviceClass", "The pod asks for DeviceClass %s, which does not exist.", name)
	if owner != nil {
		return d.then("Give Configuration %s spec.allocation: DRA: %s.", owner.Key(), edit(owner))
	}
	var names []string
	for i := range c.DeviceClasses {
		class := c.DeviceClasses[i].Name
		if strings.HasPrefix(class, name+".") {
			return d.then("Did you mean %s?", class)
		}
		names = append(names, class)
	}
	if nearest := details.Nearest(name, names); nearest != "" {
		return d.then("Did you mean %s?", nearest)
	}
	return d.then("Use the status.deviceClassName of a Configuration with spec.allocation: DRA; kubectl get deviceclasses lists all.")
}

// choose returns the devices that selectors match, or says why there is none.
func choose(what string, selectors []string, devices []Device) (chosen []Device, d Diagnosis) {
	const fix = "fix the selector, and replace the pod; kubectl petiole devices -A -o wide shows the attributes"
	list, err := selector.Compile(selectors)
	if err != nil {
		return nil, verdict(Unknown, "SelectorNotJudged", "The pod asks for %s with a selector that this plugin cannot evaluate: %v.", what, err).
			then("Compare it with the attributes that kubectl petiole devices -A -o wide shows.")
	}
	var attributes []selector.Attributes
	for _, device := range devices {
		selected, err := list.Selects(device.attributes)
		if err != nil {
			return nil, verdict(Failed, "SelectorFails", "A selector cannot be evaluated for %s, which makes the scheduler give up: %v.",
				device.Name, err).
				then("Test with has() for an attribute that not every device has, or else %s.", fix)
		}
		if selected {
			chosen = append(chosen, device)
		}
		attributes = append(attributes, device.attributes)
	}
	if len(chosen) > 0 {
		return chosen, Diagnosis{State: OK}
	}
	nearest, how := list.NearestMiss(attributes)
	return nil, verdict(Pending, "NothingSelected", "The selectors match nothing among %s of %s. The nearest, %s on %s, fails %s.",
		text.Count(len(devices), "device"), what, devices[nearest].Name, Some(devices[nearest].Nodes), how).then("Plug the device in, or %s.", fix)
}

// unlessAway keeps a right selector from being blamed.
func unlessAway(d Diagnosis, selectors []string, devices []Device) Diagnosis {
	away, _ := choose("", selectors, devices)
	if d.State != Pending || len(away) == 0 {
		return d
	}
	return verdict(Pending, "DeviceAway", "The pod's selectors match only %s, which is away.", namesOf(away)).
		then("Plug it in again, or check its power and cable.")
}

// amongChosen says why none of the devices that fit a request goes to the pod.
func (c *Cluster) amongChosen(pod *corev1.Pod, want request, chosen []Device) Diagnosis {
	first := c.configuration(chosen[0].owner())
	chosen = slices.DeleteFunc(c.withAllocations(chosen), func(d Device) bool { return !allows(c.configuration(d.owner()), pod) })
	if len(chosen) == 0 {
		return notAllowed(first, pod)
	}
	config := c.configuration(chosen[0].owner())
	if d := c.shortageAmong(pod, want, config, chosen); d.State != OK {
		return d
	}
	free := slices.DeleteFunc(chosen, func(d Device) bool {
		return len(d.Holders) >= d.Capacity || !slices.ContainsFunc(d.Nodes, func(node string) bool { return c.mayUse(pod, node) })
	})
	missing := c.unpublished(free)
	if c.Has(ResourceSlices) && len(missing) < len(free) {
		return Diagnosis{State: OK}
	}
	for _, d := range []Diagnosis{c.discovery(config, c.devicesOf(config), 0), refusedToPublish(config)} {
		// Where the slices cannot be read, a fault of another kind need not be why the pod waits.
		aboutDRA := slices.Contains([]api.Reason{api.ReasonDRAUnavailable, api.ReasonSliceNotWritten, reasonNotPublished}, api.Reason(d.Reason))
		if d.State == Failed && (aboutDRA || len(missing) > 0) {
			return waitsFor(want.resource, config, d)
		}
	}
	if len(missing) == 0 {
		return Diagnosis{State: OK}
	}
	if d := c.restriction(config); d.State != OK {
		return waitsFor(want.resource, config, d)
	}
	if missing[0].Shared { // The controller publishes those.
		return waitsFor(want.resource, config, c.publication(config, missing, 1))
	}
	return waitsFor(want.resource, config, inNoSlice(missing))
}

// selects is false for a device that a request's selectors are known to rule out.
func (want request) selects() func(*Device) bool {
	var list selector.List
	if want.claim != nil {
		list, _ = selector.Compile(want.claim.selectors) // One that cannot be judged rules out nothing.
	}
	return func(d *Device) bool {
		selected, _ := list.Selects(d.attributes)
		return selected
	}
}
