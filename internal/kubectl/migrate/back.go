package migrate

import (
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/petiole/petiole/pkg/api"
)

const (
	// grantedAnnotation marks a pod that must restart, which cannot be worked out once the AgentStatus is deleted.
	grantedAnnotation = api.Group + "/granted-by-petiole"
	// firstReportLag covers the grants that an agent makes before it has created its AgentStatus.
	firstReportLag = 5 * time.Second
)

// grantedPods are the node's pods that got a device since Petiole's agent first ran there.
func (c *cluster) grantedPods(node string, pooled map[string]bool) (pods []*pod) {
	ours := func(name string) bool {
		return api.InDomains(name, nil) || slices.ContainsFunc(c.configurations, func(config *configuration) bool {
			return config.spec.ResourceName != "" && strings.HasPrefix(name, config.spec.ResourceName)
		})
	}
	for _, p := range c.pods[node] {
		var requested []string
		for _, container := range slices.Concat(p.Spec.InitContainers, p.Spec.Containers) {
			requested = slices.AppendSeq(requested, maps.Keys(container.Resources.Limits))
		}
		report, started := c.reports[node], p.Status.StartTime
		since := report != nil && started != nil && started.After(report.CreationTimestamp.Add(-firstReportLag))
		if p.Annotations[grantedAnnotation] != "" || (since || pooled[keyOf(&p.ObjectMeta).String()]) && slices.ContainsFunc(requested, ours) {
			pods = append(pods, p)
		}
	}
	return pods
}

// pooledHolders have an ID of the pooled resource in a form that Akri never gives out.
func (c *cluster) pooledHolders() map[string]bool {
	pods := map[string]bool{}
	for _, device := range c.instances {
		for _, holder := range device.Status.Holders {
			if device.Spec.DeviceUsage[holder.Slot] != holder.Node && strings.HasPrefix(holder.ID, device.Meta.Name+"-") {
				pods[holder.Pod] = true
			}
		}
	}
	return pods
}

func (c *cluster) restarts() (keys []api.Key) {
	pooled := c.pooledHolders()
	for _, node := range c.nodeNames() {
		for _, p := range c.grantedPods(node, pooled) {
			keys = append(keys, keyOf(&p.ObjectMeta))
		}
	}
	slices.SortFunc(keys, api.Key.Compare)
	return keys
}

// changesForAkri hand to Akri what Petiole wrote for the nodes that it has left.
func (c *cluster) changesForAkri() (changes []*change) {
	var reports []*change
	pooled := c.pooledHolders()
	for _, node := range c.nodeNames() {
		if c.mayRunPetiole(node) {
			continue
		}
		for _, p := range c.grantedPods(node, pooled) {
			if p.Annotations[grantedAnnotation] == "" {
				mark := edit(podKind, &p.ObjectMeta)
				mark.describe("note that Petiole granted its device")
				mark.patch.Set("true", "metadata", "annotations", grantedAnnotation)
				mark.anyVersion = true
				changes = append(changes, mark)
			}
		}
		if report := c.reports[node]; report != nil {
			reports = append(reports, removal(agentStatusKind, &report.ObjectMeta, "Petiole's controller would take the node for its own"))
		}
	}
	for i := range c.instances {
		changes = append(changes, c.giveBack(&c.instances[i]))
	}
	changes = append(changes, reports...)
	if !c.runs(petioleController) && !c.anyNode(c.mayRunPetiole) {
		for _, config := range c.configurations {
			if len(config.Status) > len("{}") {
				change := edit(configurationKind, &config.Meta)
				change.describe("remove the status, which Akri's webhook would refuse")
				change.subresource = "status"
				change.patch.Set(nil, "status")
				changes = append(changes, change)
			}
		}
	}
	return effective(changes)
}

// giveBack hands an Instance's entries to Akri, for the nodes that Petiole has left.
func (c *cluster) giveBack(device *instance) *change {
	change := edit(instanceKind, &device.Meta)
	var leaving, staying []string
	for _, node := range device.members() {
		if device.adoptedBy(node) && c.mayRunPetiole(node) {
			staying = append(staying, node)
		} else if device.adoptedBy(node) {
			leaving = append(leaving, node)
		}
	}
	if len(leaving) == 0 || moveClaimToID(change, device, leaving) {
		return change
	}
	change.describe("hand the entries and claims of " + some(leaving) + " to Akri's field managers")
	for _, node := range leaving {
		change.patch.Set(nil, "metadata", "labels", api.SeenByLabel(node))
	}
	if len(staying) == 0 {
		change.patch.Set(nil, "metadata", "labels", api.IdentityLabel)
		change.patch.Set(nil, "status")
	} else {
		change.patch.Set(slices.DeleteFunc(slices.Clone(device.Status.Holders), func(h api.Holder) bool {
			return slices.Contains(leaving, h.Node)
		}), "status", "holders")
	}
	change.dropSlots(device, func(usage string) bool { return usage == "" })
	change.setManagers(c.akriManagers(device))
	return change
}

// moveClaimToID moves one claim to the slot that its device ID names. Petiole lets an ID take any
// slot. Akri ties each ID to the slot of its name, and would give a held ID away.
func moveClaimToID(change *change, device *instance, leaving []string) bool {
	usage, holders := device.Spec.DeviceUsage, slices.Clone(device.Status.Holders)
	for i, h := range holders {
		occupant := usage[h.ID]
		if !slices.Contains(leaving, h.Node) || usage[h.Slot] != h.Node || h.Slot == h.ID || occupant != "" && api.UsageNode(occupant) != h.Node {
			continue
		}
		change.describe("move the claim " + h.Slot + " to " + h.ID + ", which is the ID that its pod has")
		change.patch.Set(h.Node, "spec", "deviceUsage", h.ID)
		change.patch.Set(nil, "spec", "deviceUsage", h.Slot)
		if occupant != "" {
			change.patch.Set(occupant, "spec", "deviceUsage", h.Slot)
		}
		if at := slices.IndexFunc(holders, func(other api.Holder) bool { return other.Slot == h.ID }); at >= 0 {
			holders[at].Slot = h.Slot
		}
		holders[i].Slot = h.ID
		change.patch.Set(holders, "status", "holders")
		return true
	}
	return false
}

// checkHandlers names the handlers that Akri's agent will not hear from. They register again only
// when a stream closes, and Petiole's agent opens none to those that it has built in.
func (c *cluster) checkHandlers(found *findings) {
	for _, node := range c.nodeNames() {
		agent := c.podOn(node, akriAgent)
		if agent == nil || c.label(node) != Akri {
			continue
		}
		for _, p := range c.pods[node] {
			if p.Labels[partLabel] == "akri" && strings.HasSuffix(p.Labels[nameLabel], "-discovery") && p.CreationTimestamp.Before(&agent.CreationTimestamp) {
				found.add(Warning, podKind.of(&p.ObjectMeta), "is older than Akri's agent on %s, and may never register with it; delete the pod", node)
			}
		}
	}
}
