package diagnose

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/petiole/petiole/internal/base/text"
	"github.com/petiole/petiole/internal/discovery/details"
	"github.com/petiole/petiole/pkg/api"
)

// NotReported is the reason of a Configuration that no agent has taken up, as is each at first.
const NotReported = "NotReported"

const (
	reasonNotServed = "NamespaceNotServed"
	nothingWrong    = "Nothing is wrong. "
)

// Configuration diagnoses a Configuration's present generation. It is OK with at least want devices,
// or spec.minDevices if that is more.
func (c *Cluster) Configuration(key api.Key, want int) Diagnosis {
	config := c.configuration(key)
	if config == nil {
		return c.about(api.KindConfiguration, key, c.noConfiguration(key))
	}
	devices := c.devicesOf(config)
	want = max(want, config.Spec.MinDevices)
	d := c.discovery(config, devices, want)
	parts := []Diagnosis{c.brokers(config, devices), c.restriction(config)}
	if config.Spec.UsesDRA() { // There each part waits for the one before it.
		parts = []Diagnosis{parts[1], c.publication(config, devices, want), parts[0]}
	}
	// A broker may fail on one node while another node is late.
	for _, part := range parts {
		if d.State == OK && part.State != OK || d.State != Failed && part.State == Failed && len(devices) > 0 {
			d = part
		}
	}
	if config.DeletionTimestamp != nil {
		d = verdict(Failed, "Deleted", "It is being deleted, and waits for the finalizers %s.", Some(config.Finalizers)).then(runDoctor)
	}
	d.Devices = devices
	return c.about(api.KindConfiguration, key, d)
}

func (c *Cluster) noConfiguration(key api.Key) Diagnosis {
	if !c.hasIn(Configurations, key.Namespace) {
		return verdict(Unknown, "NotReadable", "It is not among the Configurations that could be read.").
			then("Look at it with kubectl get akric %s -n %s -o yaml.", key.Name, key.Namespace).transient()
	}
	d := verdict(Failed, "NotFound", "Namespace %s has no Configuration %s.", key.Namespace, key.Name)
	var names []string
	for i := range c.Configurations {
		switch other := c.Configurations[i].Key(); {
		case other.Name == key.Name:
			return d.then("Namespace %s has one: add -n %[1]s.", other.Namespace)
		case other.Namespace == key.Namespace:
			names = append(names, other.Name)
		}
	}
	if nearest := details.Nearest(key.Name, names); nearest != "" {
		return d.then("Did you mean configuration/%s?", nearest)
	}
	return d.then("List them with kubectl get akric -A.")
}

// devicesOf leaves out what a deleted Configuration of the same name has left behind.
func (c *Cluster) devicesOf(config *api.Configuration) []Device {
	return c.devicesFrom(func(instance *api.Instance) bool {
		if instance.Namespace != config.Namespace || instance.Spec.ConfigurationName != config.Name {
			return false
		}
		owner := metav1.GetControllerOfNoCopy(instance)
		return owner == nil || owner.UID == config.UID
	})
}

// current returns a condition only if it is about the present spec.
func current(config *api.Configuration, kind string) *metav1.Condition {
	if found := meta.FindStatusCondition(config.Status.Conditions, kind); found != nil && found.ObservedGeneration == config.Generation {
		return found
	}
	return nil
}

// discovery asks the agents' own reports first, since those need no controller.
func (c *Cluster) discovery(config *api.Configuration, devices []Device, want int) Diagnosis {
	if agents := c.Workload(AgentName); allIgnore(agents, config.Namespace) {
		return verdict(Failed, reasonNotServed, "No agent reports it: they run with --namespaces=%s, and ignore namespace %s.",
			strings.Join(Namespaces(&agents[0].Spec), ","), config.Namespace).
			then("Create it in one of those namespaces, or add this one to --namespaces of the agent and the controller.")
	}
	var reported Diagnosis
	if c.Has(AgentStatuses) {
		reported = c.fromAgents(config, devices)
	} else {
		reported = c.fromStatus(config, devices)
	}
	if reported.State != OK {
		return reported
	}
	present := slices.DeleteFunc(slices.Clone(devices), func(d Device) bool { return d.Health != Healthy })
	switch {
	case len(present) >= want:
		return c.withWarning(config, c.working(config, present))
	case len(present) > 0:
		return c.orLosses(config, verdict(Pending, "TooFewDevices", "It has %s (%s), and needs %d.", text.Count(len(present), "device"), namesOf(present), want).
			then("Plug in the others, or ask for fewer."))
	case !c.hasIn(Instances, config.Namespace):
		return verdict(Unknown, "NotReadable", "Discovery works, but its devices cannot be read.").then("Ask for the right to list Instances.").transient()
	case reported.Reason == "NoNodeSelected":
		reported.State = Failed
		return reported
	case len(devices) > 0 && reported.Reason == string(api.ReasonNothingMatched):
		return verdict(Pending, "DeviceAway", "Its device %s is away, and a pod still holds it.", namesOf(devices)).
			then("Plug it in again, or check its power and cable.")
	case reported.Reason == string(api.ReasonNothingMatched):
		reported.State = Pending
		return c.withWarning(config, c.orLosses(config, reported))
	}
	return verdict(Pending, string(api.ReasonDiscovering), "The devices that were found have no Instances yet.").then("Wait a moment.")
}

func (c *Cluster) working(config *api.Configuration, present []Device) Diagnosis {
	if len(present) == 0 {
		return verdict(OK, "Ready", "Discovery works, and finds no device.")
	}
	var nodes []string
	slots, used := 0, 0
	for _, d := range present {
		nodes, slots, used = append(nodes, d.Nodes...), slots+d.Capacity, used+len(d.Holders)
	}
	return verdict(OK, "Ready", nothingWrong+"It offers %s on %s %s, with %d of %s taken.",
		text.Count(len(present), "device"), Some(nodes), c.offeredAs(config), used, text.Count(slots, "slot"))
}

func unreported(config *api.Configuration) Diagnosis {
	return verdict(Pending, NotReported,
		"No agent reports it. If that lasts, the agents' --namespaces leaves out %s, or no agent runs on the nodes that it selects.", config.Namespace).
		then("Run kubectl petiole doctor, which names the namespaces that are served.").transient()
}

func nothingMatched(config *api.Configuration, where string) Diagnosis {
	return verdict(OK, string(api.ReasonNothingMatched), "%s.", strings.TrimSpace("No device matches "+where)).
		then("Plug the device in, or fix discoveryDetails: %s. kubectl petiole scan lists what the nodes have.", edit(config))
}

func edit(config *api.Configuration) string {
	return fmt.Sprintf("kubectl edit akric %s -n %s", config.Name, config.Namespace)
}

// fault explains a failure. The message says where and why, and completes "Discovery fails ...".
func fault(config *api.Configuration, reason api.Reason, message string) Diagnosis {
	words := map[api.Reason]struct{ what, next string }{
		api.ReasonInvalid:       {"The spec is refused", "Fix it; kubectl petiole validate -f FILE gives the line."},
		api.ReasonNoHandler:     {"Its handler is missing", "Check the spelling of spec.discoveryHandler.name, or start that external handler on the node."},
		api.ReasonNameTaken:     {"Its resource name is taken", "Create it again under another name or spec.resourceName, or end what has the name."},
		api.ReasonLimitExceeded: {"A limit is exceeded", "Narrow the rule, or lower the capacity: " + edit(config) + "."},

		api.ReasonInstanceNotWritten: {"The API server refuses one of its Instances", "Remove that cause, such as a quota; the agent tries again by itself."},
		api.ReasonNameNotStored:      {"The API server refuses its status", ""},

		api.ReasonDRAUnavailable:  {"DRA cannot be used", "Remove that cause, or remove spec.allocation: " + edit(config) + "."},
		api.ReasonSliceNotWritten: {"The API server refuses its ResourceSlice", "Run kubectl petiole doctor; the agent tries again by itself."},
	}[reason]
	d := verdict(Failed, string(reason), "%s %s.", cmp.Or(words.what, "Discovery fails"), message).
		then("%s", cmp.Or(words.next, "Remove that cause; the agent tries again by itself."))
	if reason == api.ReasonDiscoveryFailed || reason == api.ReasonInstanceNotWritten || reason == api.ReasonSliceNotWritten {
		return d.transient() // The cause may be gone already, and the next try still to come.
	}
	return d
}
