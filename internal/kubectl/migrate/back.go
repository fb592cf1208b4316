package migrate

import (
	"encoding/json"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/kube"
)

const (
	// grantedAnnotation marks a pod that must restart, which cannot be worked out once the AgentStatus is deleted.
	grantedAnnotation = api.Group + "/granted-by-petiole"
	// firstReportLag covers the grants that an agent makes before it has created its AgentStatus.
	firstReportLag = 5 * time.Second
)

// grantedPods are the node's pods that got a device since Petiole's agent first ran there.
func (c *cluster) grantedPods(node string, pooled map[string]bool) (pods []*corev1.Pod) {
	ours := func(name corev1.ResourceName) bool {
		return api.InDomains(string(name), nil) || slices.ContainsFunc(c.configurations, func(config *configuration) bool {
			return config.spec.ResourceName != "" && strings.HasPrefix(string(name), config.spec.ResourceName)
		})
	}
	for _, p := range c.pods[node] {
		requested := slices.Collect(maps.Keys(limitsOf(p)))
		report, started := c.reports[node], p.Status.StartTime
		since := report != nil && started != nil && started.After(report.CreationTimestamp.Add(-firstReportLag))
		if p.Annotations[grantedAnnotation] != "" || (since || pooled[keyOf(&p.ObjectMeta).String()]) && slices.ContainsFunc(requested, ours) {
			pods = append(pods, p)
		}
	}
	return pods
}

// pooledHolders are the pods that hold an ID of the pooled resource in a form that Akri never gives out.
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

// restarts names the grantedPods of these nodes, in order.
func (c *cluster) restarts(nodes []string, pooled map[string]bool) (keys []api.Key) {
	for _, node := range nodes {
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
				changes = append(changes, mark(podKind, &p.ObjectMeta, "annotations", grantedAnnotation, "true",
					"note that Petiole granted its device"))
			}
		}
		if report := c.reports[node]; report != nil {
			reports = append(reports, removal(agentStatusKind, &report.ObjectMeta, "Petiole's controller would take the node for its own"))
		}
	}
	for _, device := range c.instances {
		changes = append(changes, c.giveBack(device))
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

// akriManagers returns field managers by which each node owns its entry and its claims, as under Akri. An agent of
// Akri's applies without force, so it can then release its own claims by leaving them out, and take no other node's.
func (c *cluster) akriManagers(device *instance) []metav1.ManagedFieldsEntry {
	members := device.members()
	entries := slices.DeleteFunc(slices.Clone(device.Meta.ManagedFields), func(entry metav1.ManagedFieldsEntry) bool {
		inUse := appliesSpec(entry) && c.mayRunAkri(entry.Manager)
		return ownsSpec(entry) && !inUse
	})
	for _, node := range members {
		entry, claims := kube.Object{"f:configurationName": kube.Object{}}, kube.Object{}
		if slices.Contains(device.Spec.Nodes, node) {
			entry.Set(kube.Object{}, "f:nodes", "v:"+strconv.Quote(node))
		}
		if len(members) == 1 { // Its next apply then removes the properties that Akri does not know.
			for name := range device.Spec.BrokerProperties {
				entry.Set(kube.Object{}, "f:brokerProperties", "f:"+name)
			}
		}
		if !slices.ContainsFunc(entries, func(entry metav1.ManagedFieldsEntry) bool { return entry.Manager == node }) {
			entries = append(entries, applier(node, entry))
		}
		for _, slot := range device.slotsOf(node) {
			claims.Set(kube.Object{}, "f:deviceUsage", "f:"+slot)
		}
		if len(claims) > 0 {
			entries = append(entries, applier("dp-"+node, claims))
		}
	}
	return entries
}

// applier is a field manager that owns these fields of the spec.
func applier(manager string, spec kube.Object) metav1.ManagedFieldsEntry {
	return metav1.ManagedFieldsEntry{
		Manager: manager, Operation: metav1.ManagedFieldsOperationApply, APIVersion: api.APIVersion,
		FieldsType: "FieldsV1", FieldsV1: metav1.NewFieldsV1(string(kube.Object{"f:spec": spec}.JSON())),
	}
}

func ownsSpec(entry metav1.ManagedFieldsEntry) bool {
	var owned map[string]json.RawMessage
	return entry.FieldsV1 != nil && json.Unmarshal(entry.FieldsV1.GetRawBytes(), &owned) == nil && owned["f:spec"] != nil
}

// appliesSpec recognises Akri's field managers: nothing else writes an Instance by server-side apply.
func appliesSpec(entry metav1.ManagedFieldsEntry) bool {
	return entry.Operation == metav1.ManagedFieldsOperationApply && ownsSpec(entry)
}
