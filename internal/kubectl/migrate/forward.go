package migrate

import (
	"cmp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/petiole/petiole/pkg/api"
)

// preparations make Akri safe to leave. The webhook comes first, since it stands in the way of the rest.
func (c *cluster) preparations() (changes []*change) {
	for _, webhook := range c.webhooks {
		changes = append(changes, removal(webhookKind, &webhook.Meta, "it would refuse Petiole's Configurations"))
	}
	for _, config := range c.configurations {
		if c.owns(config) && config.Meta.Annotations[keepAnnotation] != "keep" {
			changes = append(changes, mark(configurationKind, &config.Meta, "annotations", keepAnnotation, "keep",
				"have Helm keep it when an upgrade drops it from Akri's release"))
		}
	}
	if !c.obeysLabel(akriAgent, Petiole) {
		changes = append(changes, obeyLabel(c.workloads[akriAgent]))
	}
	return changes
}

// obeyLabel keeps Akri's agent off the nodes that are labelled away from it. It must not restart the
// others, since a restarting agent of Akri's can delete live Instances and their brokers.
func obeyLabel(agents *workload) *change {
	affinity := cmp.Or(agents.Spec.Template.Spec.Affinity, &corev1.Affinity{}).NodeAffinity
	required := cmp.Or(cmp.Or(affinity, &corev1.NodeAffinity{}).RequiredDuringSchedulingIgnoredDuringExecution, &corev1.NodeSelector{}).DeepCopy()
	if len(required.NodeSelectorTerms) == 0 {
		required.NodeSelectorTerms = make([]corev1.NodeSelectorTerm, 1)
	}
	for i := range required.NodeSelectorTerms {
		term := &required.NodeSelectorTerms[i]
		term.MatchExpressions = append(term.MatchExpressions, corev1.NodeSelectorRequirement{
			Key: AgentLabel, Operator: corev1.NodeSelectorOpNotIn, Values: []string{string(None), string(Petiole)},
		})
	}
	c := edit(daemonSetKind, &agents.ObjectMeta)
	c.describe("have it obey the node label " + AgentLabel + ", and restart no pod (updateStrategy OnDelete)")
	c.patch.Set("OnDelete", "spec", "updateStrategy", "type")
	c.patch.Set(nil, "spec", "updateStrategy", "rollingUpdate")
	c.patch.Set(required, "spec", "template", "spec", "affinity", "nodeAffinity", "requiredDuringSchedulingIgnoredDuringExecution")
	return c
}

// adoptions remove what Akri left for nodes that it will not come back to. Claims on a device that
// Petiole finds are left to its agent, which can ask the kubelet who holds them.
func (c *cluster) adoptions(found *findings) (changes []*change) {
	for _, config := range c.configurations {
		if config.Meta.DeletionTimestamp == nil { // Removing a finalizer would finish the deletion.
			change := edit(configurationKind, &config.Meta)
			c.dropFinalizers(change)
			changes = append(changes, change)
		}
	}
	settled, akriRemains := c.settledScans(), c.anyNode(c.mayRunAkri)
	for _, device := range c.instances {
		if device.Meta.DeletionTimestamp == nil {
			changes = append(changes, c.adopt(device, c.staleNodes(device, settled, found), akriRemains))
		}
	}
	return effective(changes)
}

func (c *cluster) dropFinalizers(change *change) {
	var dropped []string
	kept := []string{}
	for _, name := range change.meta.Finalizers {
		akris := slices.ContainsFunc(change.meta.ManagedFields, func(entry metav1.ManagedFieldsEntry) bool { return entry.Manager == name+"-fin" })
		if akris && !strings.Contains(name, "/") && c.leftAkri(name) {
			dropped = append(dropped, name)
		} else {
			kept = append(kept, name)
		}
	}
	if len(dropped) > 0 {
		change.describe("remove Akri's finalizer of " + some(dropped))
		change.patch.Set(kept, "metadata", "finalizers")
	}
}

type scan struct {
	node  string
	owner api.Key
}

// settledScans are the pairs of node and Configuration where Petiole's agent has written an Instance for each device that it found.
func (c *cluster) settledScans() map[scan]bool {
	written, settled := map[scan]int{}, map[scan]bool{}
	for _, device := range c.instances {
		for _, node := range device.Spec.Nodes {
			if device.adoptedBy(node) && device.Status.Presence != api.Absent {
				written[scan{node, device.owner()}]++
			}
		}
	}
	current := map[api.Key]*metav1.ObjectMeta{}
	for _, config := range c.configurations {
		current[keyOf(&config.Meta)] = &config.Meta
	}
	for node, status := range c.reports {
		for _, report := range status.Status.Configurations {
			at := scan{node, api.Key{Namespace: report.Namespace, Name: report.Name}}
			meta, agent := current[at.owner], c.podOn(node, petioleAgent)
			settled[at] = meta != nil && meta.UID == report.UID && meta.Generation == report.ObservedGeneration && agent != nil && ready(agent) &&
				(report.Reason == api.ReasonDevicesFound || report.Reason == api.ReasonNothingMatched) && report.Devices == written[at]
		}
	}
	return settled
}

// staleNodes are the nodes whose entries no agent will ever look after, and no pod depends on.
func (c *cluster) staleNodes(device *instance, settled map[scan]bool, found *findings) (nodes []string) {
	about := instanceKind.of(&device.Meta)
	for _, node := range device.members() {
		users := c.possibleUsers(device, node)
		switch {
		case device.adoptedBy(node): // Petiole's controller looks after its lost nodes.
			if device.Status.Presence == api.Absent && len(users) > 0 {
				found.add(Warning, about,
					"is not found by Petiole on %s, which keeps its slots for %s; plug it in, or fix the Configuration", node, some(users))
			}
		case c.nodes[node] == nil:
			nodes = append(nodes, node)
		case !c.leftAkri(node) || !settled[scan{node, device.owner()}]:
			if len(users) == 0 && len(device.slotsOf(node)) > 0 {
				found.add(Note, about, "has a claim of %s that no pod there needs; Petiole's agent will free it", node)
			}
		case len(users) == 0:
			nodes = append(nodes, node)
		default:
			found.add(Warning, about,
				"is not found by Petiole on %s, where it may be in use by %s; fix the Configuration, or end those pods and delete the Instance", node, some(users))
		}
	}
	return nodes
}

func (c *cluster) adopt(device *instance, staleNodes []string, akriRemains bool) *change {
	change, members := edit(instanceKind, &device.Meta), device.members()
	c.dropFinalizers(change)
	inUse := func(node string) bool { return len(c.possibleUsers(device, node)) > 0 }
	if len(staleNodes) == len(members) && device.Status.Identity == (api.Identity{}) && (len(members) > 0 || !akriRemains) && !c.anyNode(inUse) {
		if len(change.actions) > 0 { // The finalizers go first, or the Instance would stay. The next round deletes it.
			return change
		}
		return removal(instanceKind, &device.Meta, "no agent finds its device, and no pod uses it")
	}
	if len(staleNodes) > 0 {
		isStale := func(node string) bool { return slices.Contains(staleNodes, node) }
		change.describe("remove the entries and claims of " + some(staleNodes))
		change.patch.Set(slices.DeleteFunc(append([]string{}, device.Spec.Nodes...), isStale), "spec", "nodes")
		change.dropSlots(device, func(usage string) bool { return isStale(api.UsageNode(usage)) })
	}
	// While Akri can write the Instance, only the field managers keep it from taking a slot that is held.
	guarded := device.Spec.Shared && akriRemains ||
		slices.ContainsFunc(members, func(node string) bool { return !device.adoptedBy(node) || c.mayRunAkri(node) })
	if len(change.actions) == 0 && len(members) > 0 && !guarded {
		if kept := slices.DeleteFunc(slices.Clone(device.Meta.ManagedFields), appliesSpec); len(kept) < len(device.Meta.ManagedFields) {
			change.describe("remove Akri's field managers")
			change.setManagers(kept)
		}
	}
	return change
}
