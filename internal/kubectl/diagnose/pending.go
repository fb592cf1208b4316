package diagnose

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"

	"github.com/petiole/petiole/internal/base/text"
	"github.com/petiole/petiole/internal/discovery/details"
	"github.com/petiole/petiole/pkg/api"
)

const reasonWrongNode = "WrongNode"

var digestSuffix = regexp.MustCompile(`-([0-9a-f]{6,})$`)

// schedulerMessage leaves out what the scheduler adds about preemption and claims.
func schedulerMessage(pod *corev1.Pod) string {
	found := find(pod.Status.Conditions, func(c *corev1.PodCondition) bool {
		return c.Type == corev1.PodScheduled && c.Status == corev1.ConditionFalse
	})
	if found == nil {
		return ""
	}
	message, _, _ := strings.Cut(found.Message, " preemption:")
	message, _, _ = strings.Cut(message, " no new claims")
	return strings.TrimRight(message, ".,")
}

func (c *Cluster) unscheduled(pod *corev1.Pod, wants []request) Diagnosis {
	if gates := pod.Spec.SchedulingGates; len(gates) > 0 {
		return verdict(Pending, "NotScheduledYet", "The scheduling gate %s holds the pod back.", gates[0].Name).
			then("See why the program that set the gate has not removed it.")
	}
	said := schedulerMessage(pod)
	var unsure *Diagnosis
	for _, want := range wants {
		switch unmet := c.unmet(pod, want); {
		case unmet.State == OK:
		case unmet.State != Unknown:
			return unmet
		case strings.Contains(said, want.resource) || want.claim != nil && said != "":
			unsure = &unmet
		}
	}
	if d := c.apart(pod, wants); d.State != OK {
		return d
	}
	switch {
	case unsure != nil:
		unsure.Message += " The scheduler says: " + said + "."
		return *unsure
	case said == "":
		return verdict(Pending, "NotScheduledYet", "The scheduler has not looked at the pod yet.").
			then("Wait; if that lasts, check that scheduler %s runs.", pod.Spec.SchedulerName)
	}
	d := verdict(Pending, "Unschedulable", "The scheduler says: %s.", said)
	var free []Device
	for _, want := range wants {
		selects := want.selects()
		free = append(free, c.devicesWhere(func(d *Device) bool {
			return d.Health == Healthy && len(d.Holders) < d.Capacity && servesAny(d, []request{want}) && selects(d)
		})...)
	}
	if len(free) == 0 {
		return d.then("No device of Petiole's is the cause: change what the scheduler names.")
	}
	var nodes []string
	for _, device := range free {
		nodes = append(nodes, device.Nodes...)
	}
	d.Message = "A slot is free on " + Some(nodes) + ", but the pod does not fit there. " + d.Message
	d = d.then("Compare the pod's tolerations, affinity and other requests with kubectl describe node %s. "+
		"A slot that has just come free takes a few seconds.", nodes[0])
	if len(pod.Spec.ResourceClaims) > 0 {
		d.Next += " Its requests must get different slots and meet their claims' constraints, which this command does not check."
	}
	return d
}

// offerOf returns the Configuration that has a resource, as its pooled one or as a device's own.
func (c *Cluster) offerOf(resource string) *api.Configuration {
	digest := digestSuffix.FindStringSubmatch(resource)
	return cmp.Or(
		find(c.Configurations, func(config *api.Configuration) bool { return config.Status.ResourceName == resource }),
		find(c.Configurations, func(config *api.Configuration) bool { return resourceOf(config) == resource }),
		find(c.Configurations, func(config *api.Configuration) bool {
			return digest != nil && api.DeviceResource(resourceOf(config), digest[1]) == resource
		}))
}

// unmet says why no node can give a pod a resource. It is OK if one can, or if the resource is not Petiole's.
func (c *Cluster) unmet(pod *corev1.Pod, want request) Diagnosis {
	config := c.offerOf(want.resource)
	var d Diagnosis
	switch _, namesClass := want.className(); {
	case want.claim != nil:
		return c.unclaimable(pod, want)
	case namesClass || config != nil && config.Spec.UsesDRA():
		d = c.throughLimits(pod, want)
	case config == nil:
		d = c.unoffered(want.resource)
	default:
		d = c.shortage(pod, want, config)
	}
	local := find(c.Configurations, func(own *api.Configuration) bool {
		return own.Namespace == pod.Namespace && api.PooledResource(own.Name) == want.resource && resourceOf(own) != want.resource
	})
	if d.State != OK && local != nil {
		return verdict(Failed, "WrongResource", "The pod asks for %s, but Configuration %s offers its devices as %s.",
			want.resource, local.Key(), resourceOf(local)).
			then("Write %s in the pod's resources.limits.", resourceOf(local))
	}
	return d
}

func (c *Cluster) unoffered(resource string) Diagnosis {
	ours := api.InDomains(resource, nil)
	if find(c.Nodes, func(node *corev1.Node) bool {
		amount, listed := node.Status.Capacity[corev1.ResourceName(resource)]
		return listed && (!ours || !amount.IsZero())
	}) != nil && (!ours || !c.Has(Configurations)) {
		return Diagnosis{State: OK}
	}
	nearest := c.nearestResource(resource)
	switch complete := c.Has(Configurations); {
	case nearest != "" && complete:
		return verdict(Failed, "MisspeltResource", "The pod asks for %s, which nothing offers. Did you mean %s?", resource, nearest).
			then("Write %s in the pod's resources.limits.", nearest)
	case nearest != "":
		return verdict(Unknown, "MisspeltResource",
			"The pod asks for %s, which no Configuration that you may read offers. Did you mean %s?", resource, nearest).
			then("Write %s in the pod's resources.limits, unless another namespace offers the first.", nearest)
	case !complete:
		return verdict(Unknown, "NotReadable", "The pod asks for %s, which no Configuration that you may read offers.", resource).
			then("Check the spelling, or ask an administrator to run this command.")
	case !ours && c.Has(Nodes):
		return verdict(Failed, "UnknownResource", "The pod asks for %s, which no node has and no Configuration offers.", resource).
			then("If another device plugin is to offer it, see why that does not. Otherwise create a Configuration with that spec.resourceName.")
	case ours:
		return verdict(Failed, "UnknownResource", "The pod asks for %s, which no Configuration offers.", resource).
			then("Create a Configuration for it, or ask for a resource that kubectl get akric -A shows.")
	}
	return Diagnosis{State: OK}
}

// nearestResource compares the names after the slash, since a shared domain makes any two look alike.
func (c *Cluster) nearestResource(resource string) string {
	domain, name, _ := strings.Cut(resource, "/")
	byName := map[string]string{}
	for i := range c.Configurations {
		offered := resourceOf(&c.Configurations[i])
		if itsDomain, itsName, _ := strings.Cut(offered, "/"); byName[itsName] == "" || itsDomain == domain {
			byName[itsName] = offered
		}
	}
	return byName[details.Nearest(name, slices.Sorted(maps.Keys(byName)))]
}

// mayUse reports whether a pod's own choice of nodes allows one.
func (c *Cluster) mayUse(pod *corev1.Pod, name string) bool {
	if pod.Spec.NodeName != "" {
		return name == pod.Spec.NodeName
	}
	node := c.node(name)
	if node == nil {
		return true
	}
	fits, err := nodeaffinity.GetRequiredNodeAffinity(pod).Match(node)
	return fits || err != nil
}

// supply is what one node can give of a resource.
type supply struct{ slots, free int }

func (c *Cluster) shortage(pod *corev1.Pod, want request, config *api.Configuration) Diagnosis {
	if !c.hasIn(Instances, config.Namespace) {
		return verdict(Unknown, "NotReadable", "The devices of Configuration %s cannot be read.", config.Key()).
			then("Ask an administrator to run this command.")
	}
	if own := config.Spec.PerDeviceResources; own != nil && !*own && want.resource != resourceOf(config) {
		return verdict(Failed, "WrongResource",
			"The pod asks for one device, %s, but Configuration %s has perDeviceResources: false.", want.resource, config.Key()).
			then("Write %s in the pod's resources.limits, or remove that field: %s.", resourceOf(config), edit(config))
	}
	all := c.devicesOf(config)
	present := slices.DeleteFunc(slices.Clone(all), func(d Device) bool { return d.Health == Away || !slices.Contains(d.Resources, want.resource) })
	if len(present) == 0 {
		return c.noDevice(want, config, all)
	}
	return c.shortageAmong(pod, want, config, present)
}

// shortageAmong counts the slots of the devices that fit a request.
func (c *Cluster) shortageAmong(pod *corev1.Pod, want request, config *api.Configuration, present []Device) Diagnosis {
	var elsewhere []string
	var unwatched group
	var holders []Holder
	supplies, troubles := map[string]supply{}, c.troubles()
	for _, d := range present {
		usable := false
		for _, node := range d.Nodes {
			switch {
			case !c.mayUse(pod, node):
				elsewhere = append(elsewhere, node)
			case troubles[node] != "":
				unwatched.add(node, "", troubles[node])
			default:
				supplies[node], usable = supply{supplies[node].slots + d.Capacity, supplies[node].free + max(0, d.Capacity-len(d.Holders))}, true
			}
		}
		if usable {
			holders = append(holders, d.Holders...)
		}
	}
	var best supply
	for _, s := range supplies {
		best = supply{max(best.slots, s.slots), max(best.free, s.free)}
	}
	switch {
	case best.free >= want.count:
		if found := current(config, api.ConditionDiscovered); !c.Has(AgentStatuses) && found != nil &&
			found.Reason == "AgentsAbsent" && strings.Contains(schedulerMessage(pod), want.resource) {
			return c.fromStatus(config, present)
		}
		return Diagnosis{State: OK}
	case best.slots >= want.count:
		return c.taken(pod, want, config, holders, best.free)
	case unwatched.nodes != nil:
		d := absentAgents(unwatched.nodes, unwatched.message)
		d.Message = "The pod waits for " + want.resource + ". " + d.Message
		return d
	case len(supplies) == 0:
		return verdict(Failed, reasonWrongNode, "%s is only on %s, which the pod's nodeName, nodeSelector or affinity rules out.", want.resource, Some(elsewhere)).
			then("Let the pod run there, or move the device.")
	case best.slots == 0:
		return verdict(Failed, "TooFewSlots", "The pod waits for %s, whose devices have a capacity of 0.", want.resource).
			then("Raise spec.capacity: %s.", edit(config))
	}
	return verdict(Failed, "TooFewSlots", "The pod asks for %d of %s, and no node has more than %s.",
		want.count, want.resource, text.Count(best.slots, "slot")).
		then("Ask for fewer, or raise spec.capacity: %s.", edit(config))
}

func (c *Cluster) noDevice(want request, config *api.Configuration, all []Device) Diagnosis {
	d := c.discovery(config, all, 1)
	if pooled := resourceOf(config); want.resource != pooled && (d.State == OK || d.Reason == "TooFewDevices" || d.Reason == reasonLost) {
		digest := digestSuffix.FindString(want.resource)
		if lost := find(c.lostOf(config), func(l *LostDevice) bool { return strings.HasSuffix(l.Name, digest) }); lost != nil {
			return waitsFor(want.resource, config, c.losses([]LostDevice{*lost}))
		}
		return verdict(Pending, "DeviceAway", "The pod asks for one device, %s, which is away or has another name. Configuration %s has %s.",
			want.resource, config.Key(), cmp.Or(namesOf(all), "none")).
			then("Plug it in, or ask for any of them with %s.", pooled)
	}
	return waitsFor(want.resource, config, d)
}

func (c *Cluster) taken(pod *corev1.Pod, want request, config *api.Configuration, holders []Holder, free int) Diagnosis {
	var names []string
	for _, holder := range holders {
		names = append(names, holder.String())
	}
	if d := c.deadlock(pod, want, names); d.State != OK {
		return d
	}
	d := verdict(Pending, reasonSlotsTaken, "All slots of %s are taken, by %s.", want.resource, Some(names))
	if free > 0 {
		d.Message = fmt.Sprintf("The pod asks for %d of %s, and no node has more than %d free. The rest are taken by %s.",
			want.count, want.resource, free, Some(names))
	}
	return d.then("End a holder or, if the device can serve more at once, raise spec.capacity: %s.", edit(config))
}
