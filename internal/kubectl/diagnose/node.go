package diagnose

import (
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/petiole/petiole/internal/base/text"
	"github.com/petiole/petiole/internal/discovery/details"
	"github.com/petiole/petiole/pkg/api"
)

// Node diagnoses a node's agent, and the devices that it has or had.
func (c *Cluster) Node(name string) Diagnosis {
	devices := c.devicesWhere(func(d *Device) bool {
		return slices.Contains(d.Nodes, name) || slices.ContainsFunc(d.Holders, func(h Holder) bool { return h.Node == name })
	})
	lost := slices.DeleteFunc(c.LostDevices(), func(l LostDevice) bool { return !slices.Contains(l.Nodes, name) })
	d := c.diagnoseNode(name, devices, lost)
	d.Devices = AndLost(devices, lost)
	return c.about("Node", api.Key{Name: name}, d)
}

func (c *Cluster) diagnoseNode(name string, devices []Device, lost []LostDevice) Diagnosis {
	node, agent := c.node(name), find(c.Agents(), func(a *Agent) bool { return a.Name == name })
	switch {
	case node == nil && c.Has(Nodes):
		return c.noSuchNode(name)
	case agent != nil && agent.Trouble != "":
		return absentAgents([]string{name}, agent.Trouble)
	case agent == nil && node != nil && (c.AgentsArePods() || c.Has(AgentStatuses)):
		return verdict(Failed, "AgentAbsent", "It has no agent, so no device is found there.").
			then("If that is not meant, widen the DaemonSet's nodeSelector, affinity or tolerations; kubectl petiole doctor checks it.")
	case agent == nil || agent.Status == nil:
		return verdict(Unknown, "NotReadable", "Its agent's report cannot be read.").then("Ask an administrator to run this command.")
	}
	report := &agent.Status.Status
	if failing := find(report.Configurations, func(r *api.ConfigurationReport) bool { return r.Reason.Failed() }); failing != nil {
		config := &api.Configuration{ObjectMeta: metav1.ObjectMeta{Namespace: failing.Namespace, Name: failing.Name}}
		d := fault(config, failing.Reason, "on "+name+": "+failing.Message)
		d.Message = "Configuration " + config.Key().String() + ": " + d.Message
		return d
	}
	if failing := find(report.Conditions, func(c *metav1.Condition) bool { return c.Status == metav1.ConditionFalse }); failing != nil {
		return verdict(Failed, "AgentFault", "Its agent's condition %s is False (%s): %s.", failing.Type, failing.Reason, failing.Message).then(runDoctor)
	}
	if len(lost) > 0 {
		return c.losses(lost)
	}
	if away := find(devices, func(d *Device) bool { return d.Health == Away || !slices.Contains(d.Nodes, name) }); away != nil {
		return verdict(Pending, "DeviceAway", "Its device %s is away, and a pod still holds it.", away.Name).
			then("Plug it in again, or check its power and cable.")
	}
	if node != nil && node.Spec.Unschedulable {
		return verdict(Pending, "Unschedulable", "It is cordoned, so no new pod gets its devices.").then("When it is ready for pods: kubectl uncordon %s.", name)
	}
	return workingNode(report, devices)
}

func (c *Cluster) noSuchNode(name string) Diagnosis {
	d := verdict(Failed, "NotFound", "There is no node %s.", name)
	var names []string
	for i := range c.Nodes {
		names = append(names, c.Nodes[i].Name)
	}
	if nearest := details.Nearest(name, names); nearest != "" {
		return d.then("Did you mean node/%s?", nearest)
	}
	return d.then("List them with kubectl get nodes.")
}

// workingNode counts by the agent's report, which covers the namespaces that the user may not read.
func workingNode(report *api.AgentReport, devices []Device) Diagnosis {
	count := 0
	var empty []string
	for _, r := range report.Configurations {
		count += r.Devices
		if r.Devices == 0 {
			empty = append(empty, r.Namespace+"/"+r.Name)
		}
	}
	d := verdict(OK, "Ready", nothingWrong+"Its agent works, and offers %s.", text.Count(count, "device"))
	if len(devices) > 0 {
		d.Message = strings.TrimSuffix(d.Message, ".") + ": " + namesOf(devices) + "."
	}
	if empty != nil {
		d.Message += " Nothing there matches " + Some(empty) + "."
	}
	return d
}
