package diagnose

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// reach is where one of a pod's requests can be met.
type reach struct {
	what string
	// nodes have enough slots, and free those that have enough free ones.
	nodes, free []string
	holders     map[string][]Holder
}

// apart explains a pod whose requests can each be met, but not on the same node.
func (c *Cluster) apart(pod *corev1.Pod, wants []request) Diagnosis {
	var reaches []reach
	for _, want := range wants {
		if r := c.reachOf(pod, want); len(r.free) > 0 {
			reaches = append(reaches, r)
		}
	}
	if len(reaches) < 2 {
		return Diagnosis{State: OK}
	}
	common, commonFree := slices.Clone(reaches[0].nodes), slices.Clone(reaches[0].free)
	var where, whereFree []string
	for _, r := range reaches {
		common = slices.DeleteFunc(common, func(node string) bool { return !slices.Contains(r.nodes, node) })
		commonFree = slices.DeleteFunc(commonFree, func(node string) bool { return !slices.Contains(r.free, node) })
		where = append(where, fmt.Sprintf("%s is on %s", r.what, Some(r.nodes)))
		whereFree = append(whereFree, fmt.Sprintf("%s is free on %s", r.what, Some(r.free)))
	}
	all := "all"
	if len(reaches) == 2 {
		all = "both"
	}
	switch {
	case len(commonFree) > 0:
		return Diagnosis{State: OK}
	case len(common) == 0:
		return verdict(Failed, "NoCommonNode", "No node has %s of the pod's devices: %s.", all, strings.Join(where, "; ")).
			then("Plug them into one node, or split the pod into one for each device.")
	}
	var holders []string
	for _, r := range reaches {
		for _, node := range common {
			for _, holder := range r.holders[node] {
				holders = append(holders, holder.String())
			}
		}
	}
	return verdict(Pending, reasonSlotsTaken, "No node has %s of the pod's devices free: %s. On %s, where they are together, slots are taken by %s.",
		all, strings.Join(whereFree, "; "), Some(common), Some(holders)).
		then("End a holder or, if its device can serve more at once, raise spec.capacity.")
}

// reachOf has no nodes for a request that cannot be judged.
func (c *Cluster) reachOf(pod *corev1.Pod, want request) reach {
	r := reach{what: want.resource, holders: map[string][]Holder{}}
	if claim := want.claim; claim != nil && (len(claim.alternatives) > 0 || claim.object != nil && claim.object.Status.Allocation != nil) {
		return r
	}
	selects, supplies := want.selects(), map[string]supply{}
	devices := c.withAllocations(c.devicesWhere(func(d *Device) bool { return d.Health != Away && servesAny(d, []request{want}) && selects(d) }))
	for _, d := range devices {
		for _, node := range d.Nodes {
			supplies[node] = supply{supplies[node].slots + d.Capacity, supplies[node].free + max(0, d.Capacity-len(d.Holders))}
			r.holders[node] = append(r.holders[node], d.Holders...)
		}
	}
	if want.claim != nil && len(want.claim.selectors) > 0 {
		r.what = namesOf(devices)
	}
	// Another plugin's, such as a GPU. Who holds those is not known.
	if want.claim == nil && c.offerOf(want.resource) == nil {
		for i := range c.Nodes {
			amount := c.Nodes[i].Status.Allocatable[corev1.ResourceName(want.resource)]
			if slots := int(min(amount.Value(), 1<<30)); slots > 0 {
				supplies[c.Nodes[i].Name] = supply{slots, slots}
			}
		}
	}
	for _, node := range slices.Sorted(maps.Keys(supplies)) {
		if supplies[node].slots < want.count || !c.mayUse(pod, node) {
			continue
		}
		r.nodes = append(r.nodes, node)
		if supplies[node].free >= want.count {
			r.free = append(r.free, node)
			delete(r.holders, node) // They are not in the way.
		}
	}
	return r
}
