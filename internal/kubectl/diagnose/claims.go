package diagnose

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"

	"github.com/petiole/petiole/internal/discovery/details"
	"github.com/petiole/petiole/pkg/api"
)

const reasonNoTemplate = "NoClaimTemplate"

// claimRequest is the rest of a request that a pod makes in its resourceClaims. That request's resource is a DeviceClass.
type claimRequest struct {
	// problem is set if the ResourceClaim or its template is not to be had.
	problem *Diagnosis
	// object is nil if it does not exist yet, or cannot be read.
	object      *resourcev1.ResourceClaim
	selectors   []string
	adminAccess bool
	// alternatives would do as well.
	alternatives []request
}

// claimRequests returns what a pod asks for in its resourceClaims.
func (c *Cluster) claimRequests(pod *corev1.Pod) (wants []request) {
	for _, entry := range pod.Spec.ResourceClaims {
		name := claimName(pod, entry)
		object := find(c.ResourceClaims, func(claim *resourcev1.ResourceClaim) bool {
			return claim.Namespace == pod.Namespace && claim.Name == name
		})
		switch {
		case object != nil:
			wants = append(wants, requestsIn(object.Spec, object)...)
		case entry.ResourceClaimTemplateName != nil:
			wants = append(wants, c.fromTemplate(pod, *entry.ResourceClaimTemplateName, name != "")...)
		default:
			wants = append(wants, unresolved("ResourceClaim "+name, c.noClaim(api.Key{Namespace: pod.Namespace, Name: name})))
		}
	}
	return wants
}

// claimName is empty until Kubernetes has made a ResourceClaim from the template.
func claimName(pod *corev1.Pod, entry corev1.PodResourceClaim) string {
	name := entry.ResourceClaimName
	if made := find(pod.Status.ResourceClaimStatuses, func(s *corev1.PodResourceClaimStatus) bool { return s.Name == entry.Name }); made != nil {
		name = made.ResourceClaimName
	}
	if name == nil {
		return ""
	}
	return *name
}

func unresolved(what string, problem Diagnosis) request {
	return request{resource: what, claim: &claimRequest{problem: &problem}}
}

func requestsIn(spec resourcev1.ResourceClaimSpec, object *resourcev1.ResourceClaim) (wants []request) {
	one := func(class string, count int64, selectors []resourcev1.DeviceSelector) request {
		// A request for all devices has no count, and needs at least one.
		return request{class, int(min(max(count, 1), 1<<30)), &claimRequest{object: object, selectors: expressionsOf(selectors)}}
	}
	for _, entry := range spec.Devices.Requests {
		var choices []request
		if exact := entry.Exactly; exact != nil {
			choices = append(choices, one(exact.DeviceClassName, exact.Count, exact.Selectors))
			choices[0].claim.adminAccess = exact.AdminAccess != nil && *exact.AdminAccess
		}
		for _, choice := range entry.FirstAvailable {
			choices = append(choices, one(choice.DeviceClassName, choice.Count, choice.Selectors))
		}
		if len(choices) > 0 {
			choices[0].claim.alternatives = choices[1:]
			wants = append(wants, choices[0])
		}
	}
	return wants
}

func expressionsOf(selectors []resourcev1.DeviceSelector) (expressions []string) {
	for _, selector := range selectors {
		if selector.CEL != nil {
			expressions = append(expressions, selector.CEL.Expression)
		}
	}
	return expressions
}

// fromTemplate is for a ResourceClaim that could not be read. With used, one was made, and no longer needs the template.
func (c *Cluster) fromTemplate(pod *corev1.Pod, name string, used bool) []request {
	key, what := api.Key{Namespace: pod.Namespace, Name: name}, "ResourceClaimTemplate "+name
	template, config := c.template(key), c.configuration(key)
	switch missing := !used && c.hasIn(ClaimTemplates, key.Namespace); {
	case template != nil:
		return requestsIn(template.Spec.Spec, nil)
	case missing:
		return []request{unresolved(what, c.noTemplate(pod, key))}
	case config != nil && config.Spec.UsesDRA(): // What the controller writes there is known.
		return []request{{api.DeviceClassName(key), 1, &claimRequest{}}}
	}
	return []request{unresolved(what, unreadable(what))}
}

func unreadable(what string) Diagnosis {
	return verdict(Unknown, "NotReadable", "The pod asks through %s, which cannot be read.", what).then("Ask an administrator to run this command.")
}

func (c *Cluster) noClaim(key api.Key) Diagnosis {
	if !c.hasIn(ResourceClaims, key.Namespace) {
		return unreadable("ResourceClaim " + key.Name)
	}
	d := verdict(Failed, "NoResourceClaim", "The pod names ResourceClaim %s, which namespace %s does not have.", key.Name, key.Namespace)
	if c.template(key) != nil {
		return d.then("That is a template's name: write resourceClaimTemplateName in place of resourceClaimName.")
	}
	return d.then("Create it, or name a ResourceClaimTemplate with resourceClaimTemplateName.")
}

func (c *Cluster) noTemplate(pod *corev1.Pod, key api.Key) Diagnosis {
	d := verdict(Failed, reasonNoTemplate, "The pod names ResourceClaimTemplate %s, which namespace %s does not have.", key.Name, key.Namespace)
	own := c.configuration(key)
	other := find(c.Configurations, func(config *api.Configuration) bool { return config.Name == key.Name && config.Spec.UsesDRA() })
	switch {
	case own != nil && own.Spec.UsesDRA():
		return waitsFor("ResourceClaimTemplate "+key.Name, own, c.whyMissing(own))
	case own != nil:
		return d.then("Give Configuration %s spec.allocation: DRA, or write %s in the pod's resources.limits.", key, resourceOf(own))
	case other != nil:
		return d.then("Configuration %s has its template only in its own namespace. %s", other.Key(), howToAsk(pod, other))
	}
	var names []string
	for i := range c.ClaimTemplates {
		if template := &c.ClaimTemplates[i]; template.Namespace == key.Namespace {
			names = append(names, template.Name)
		}
	}
	if nearest := details.Nearest(key.Name, names); nearest != "" {
		return d.then("Did you mean %s?", nearest)
	}
	return d.then("Create it, or a Configuration of that name with spec.allocation: DRA.")
}

// whyMissing explains why a DRA Configuration lacks its DeviceClass or its template.
func (c *Cluster) whyMissing(config *api.Configuration) Diagnosis {
	if d := c.discovery(config, c.devicesOf(config), 0); d.State == Failed {
		return d
	}
	return c.publication(config, nil, 0)
}

func waitsFor(what string, config *api.Configuration, d Diagnosis) Diagnosis {
	if d.State != OK {
		d.Message = "The pod waits for " + what + ", of Configuration " + config.Key().String() + ". " + d.Message
	}
	return d
}

func notAllocated(pod *corev1.Pod) Diagnosis {
	return verdict(Failed, "NotAllocated", "The pod has no device: with DRA only the scheduler gives one out, and spec.nodeName bypasses it.").
		then("Choose the node with a nodeSelector on kubernetes.io/hostname, and replace the pod: %s.", replace(pod))
}

// wasDropped reports whether a pod has a DRA Configuration's resource in its limits, and got a node without a claim for it.
func (c *Cluster) wasDropped(pod *corev1.Pod, want request) bool {
	config := c.draConfigurationOf(want)
	if config == nil || want.claim != nil || pod.Status.ExtendedResourceClaimStatus != nil || !c.hasIn(Instances, config.Namespace) {
		return false
	}
	// It may have got its slot before the switch to DRA.
	mayBeIt := func(h Holder) bool { return h.Pod == "" || h.Pod == keyOf(pod).String() }
	return Runs(pod) && !slices.ContainsFunc(c.devicesOf(config), func(d Device) bool { return slices.ContainsFunc(d.Holders, mayBeIt) })
}

// unprepared explains a pod that has a node, and whose devices the kubelet could not get from the driver.
func (c *Cluster) unprepared(pod *corev1.Pod, wants []request) Diagnosis {
	const retry = "The kubelet tries again every 60 to 90 s."
	sandbox := find(pod.Status.Conditions, func(c *corev1.PodCondition) bool { return c.Type == corev1.PodReadyToStartContainers })
	if sandbox == nil && pod.Status.Phase != corev1.PodPending || sandbox != nil && sandbox.Status == corev1.ConditionTrue || Finished(pod) {
		return Diagnosis{State: OK}
	}
	node := pod.Spec.NodeName
	failure := c.lastEvent(pod, func(e *corev1.Event) bool { return e.Reason == "FailedPrepareDynamicResources" })
	ours := slices.ContainsFunc(wants, func(want request) bool { return c.draConfigurationOf(want) != nil })
	unallocated := slices.ContainsFunc(wants, func(want request) bool {
		return want.claim != nil && want.claim.object != nil && want.claim.object.Status.Allocation == nil
	})
	switch trouble := c.troubles()[node]; {
	case failure != nil && unallocated:
		return notAllocated(pod)
	case ours && trouble != "":
		d := absentAgents([]string{node}, trouble)
		d.Message += " The pod cannot start until the agent has prepared its device. " + retry
		return d
	case failure != nil:
		return verdict(Pending, "PrepareFailed", "The kubelet on %s could not have the pod's devices prepared: %s.", node, failure.Message).
			then("Remove that cause, if it is still there. %s", retry)
	}
	return Diagnosis{State: OK}
}
