package migrate

import (
	"cmp"
	"encoding/json"
	"errors"
	"maps"
	"net/url"
	"slices"
	"strings"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	strictjson "sigs.k8s.io/json"

	"github.com/petiole/petiole/internal/contract"
	"github.com/petiole/petiole/internal/discovery/details"
	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/discovery"
)

func isAkris(handler string) bool {
	return slices.Contains([]string{"udev", "onvif", "opcua", "debugEcho"}, handler)
}

// handlerSettings are the details on which the two systems differ.
type handlerSettings struct {
	Rules       []string   `yaml:"udevRules"`
	Grouped     bool       `yaml:"groupRecursive"`
	USB         []struct{} `yaml:"usb"`
	IPAddresses struct {
		Items []string `yaml:"items"`
	} `yaml:"ipAddresses"`
	OPCUA struct {
		Standard struct {
			URLs []string `yaml:"discoveryUrls"`
		} `yaml:"standard"`
	} `yaml:"opcuaDiscoveryMethod"`
}

func (config *configuration) settings() handlerSettings {
	if !isAkris(config.spec.DiscoveryHandler.Name) {
		return handlerSettings{}
	}
	settings, _, _ := details.Decode[handlerSettings](config.spec.DiscoveryHandler.DiscoveryDetails, details.Lenient) // The handler reports faults.
	return settings
}

// checkForPetiole finds what Petiole would refuse, or do differently from Akri.
func (c *cluster) checkForPetiole(found *findings, handlers discovery.Handlers) {
	devices := map[api.Key][]*instance{}
	for _, device := range c.instances {
		devices[device.owner()] = append(devices[device.owner()], device)
	}
	for _, config := range c.configurations {
		about := configurationKind.of(&config.Meta)
		if config.Meta.DeletionTimestamp != nil {
			found.add(Blocker, about, "is being deleted, and only finalizers hold it; save it, let it go, and create it again")
			continue
		}
		if config.checkValidity(found, handlers) {
			config.checkDetails(found)
			c.checkDevices(found, config, devices[keyOf(&config.Meta)])
		}
	}
	c.checkNames(found)
}

func (config *configuration) checkValidity(found *findings, handlers discovery.Handlers) (valid bool) {
	about, spec := configurationKind.of(&config.Meta), &config.spec
	if config.unreadable != nil {
		found.add(Blocker, about, "cannot be read: %v", config.unreadable)
		return false
	}
	valid = true
	warnings, faults := handlers.Validate(spec)
	for _, fault := range faults {
		if errors.Is(fault, discovery.ErrNoHandler) {
			found.add(Note, about, "needs the external handler %q: restart its pod after each node's switch, and move it out of Akri's release",
				spec.DiscoveryHandler.Name)
		} else {
			found.add(Blocker, about, "is invalid, so Petiole would offer none of its devices: %v", fault)
			valid = false
		}
	}
	for _, warning := range warnings {
		found.add(Note, about, "%s", warning)
	}
	broker := cmp.Or(spec.BrokerSpec, &api.BrokerSpec{})
	if err := cmp.Or(strict[corev1.PodSpec](broker.BrokerPodSpec), strict[batchv1.JobSpec](broker.BrokerJobSpec),
		strict[corev1.ServiceSpec](spec.InstanceServiceSpec), strict[corev1.ServiceSpec](spec.ConfigurationServiceSpec)); err != nil {
		found.add(Blocker, about, "has a fault in a broker's or Service's spec, so Petiole would start no broker: %v", err)
	}
	return valid
}

func strict[T any](raw *runtime.RawExtension) error {
	if raw == nil {
		return nil
	}
	unknown, err := strictjson.UnmarshalStrict(raw.Raw, new(T))
	return cmp.Or(append([]error{err}, unknown...)...)
}

func (config *configuration) checkDetails(found *findings) {
	about, settings := configurationKind.of(&config.Meta), config.settings()
	for i, source := range settings.Rules {
		rule := readAsAkri(source)
		if rule.refusal != "" {
			found.add(Warning, about, "udevRules[%d]: Akri cannot use this rule (%s); Petiole can, so devices may appear", i, rule.refusal)
		}
		for _, difference := range rule.differences() {
			found.add(Warning, about, "udevRules[%d]: %s", i, difference)
		}
		if rule.matchesWholeUnits() && !settings.Grouped {
			found.add(Warning, about, "udevRules[%d]: Akri makes a device of each device file of a unit; "+
				"Petiole makes one of them all, or one of each port of a serial adapter", i)
		}
	}
	if settings.Grouped {
		found.add(Warning, about,
			"groupRecursive: Akri lets port 1-1 absorb 1-10, and numbers UDEV_DEVNODE_<i> at random; Petiole keeps ports apart, and puts the main device file first")
	}
	for _, item := range settings.IPAddresses.Items {
		if strings.Contains(item, "/") {
			found.add(Warning, about, "ipAddresses: %s fits no camera in Akri, and a whole range in Petiole", item)
		}
	}
	for _, address := range settings.OPCUA.Standard.URLs {
		if parsed, err := url.Parse(address); err == nil && parsed.Port() == "" {
			found.add(Warning, about, "discoveryUrls: Akri skips %s for lack of a port; Petiole asks port 4840", parsed.Redacted())
		}
	}
}

// checkDevices looks at what Akri has found.
func (c *cluster) checkDevices(found *findings, config *configuration, devices []*instance) {
	about, spec := configurationKind.of(&config.Meta), &config.spec
	cameras := map[string][]string{}
	for _, device := range devices {
		if uuid := device.Spec.BrokerProperties["ONVIF_DEVICE_UUID"]; uuid != "" && spec.DiscoveryHandler.Name == "onvif" {
			cameras[uuid] = append(cameras[uuid], device.Meta.Name)
		}
		if spec.BrokerSpec != nil && spec.BrokerSpec.BrokerPodSpec != nil && len(device.Spec.Nodes) > spec.Slots() && !c.runs(petioleController) {
			found.add(Warning, about,
				"Akri starts a broker on every node that sees a device; Petiole's controller deletes those beyond the capacity of %d, pending ones first", spec.Slots())
		}
		if w := c.workloads[petioleAgent]; w != nil && spec.DiscoveryHandler.Name == "debugEcho" && device.Spec.Shared != w.sharesDebugEcho() {
			found.add(Blocker, about, "has devices whose spec.shared is %t; give Petiole's agent DEBUG_ECHO_INSTANCES_SHARED=%[1]t", device.Spec.Shared)
		}
	}
	for _, uuid := range slices.Sorted(maps.Keys(cameras)) {
		if names := cameras[uuid]; len(names) > 1 {
			found.add(Warning, about,
				"camera %s has an Instance for each of its addresses (%s); Petiole makes one device of it, with one capacity and one resource", uuid, some(names))
		}
	}
}

// checkNames predicts the agents' choice: a stored name, else the oldest.
func (c *cluster) checkNames(found *findings) {
	agent, sameName := c.workloads[petioleAgent], map[string][]*configuration{}
	served := agent.listFlag("namespaces")
	value, namespaced := agent.flag("namespaced-names")
	for _, config := range c.configurations {
		switch about := configurationKind.of(&config.Meta); {
		case !contract.ServesNamespace(served, config.Meta.Namespace):
			found.add(Blocker, about, "is outside the --namespaces of Petiole's agent")
		case config.spec.ResourceName != "":
		case namespaced && value != "false" && config.status.ResourceName == "":
			found.add(Blocker, about, "would lose its resource's name to the agent's --namespaced-names; set that only after the switch")
		default:
			sameName[config.Meta.Name] = append(sameName[config.Meta.Name], config)
		}
	}
	for name, configs := range sameName {
		plain := api.PooledResource(name)
		unstored := func(config *configuration) int {
			if config.status.ResourceName == plain {
				return 0
			}
			return 1
		}
		first := slices.MinFunc(configs, func(a, b *configuration) int {
			return cmp.Or(cmp.Compare(unstored(a), unstored(b)),
				a.Meta.CreationTimestamp.Compare(b.Meta.CreationTimestamp.Time), cmp.Compare(a.Meta.UID, b.Meta.UID))
		})
		for _, config := range configs {
			if config != first {
				found.add(Warning, configurationKind.of(&config.Meta),
					"shares %s with the Configuration in namespace %s, which keeps it; its own pods must request %s",
					plain, first.Meta.Namespace, api.NamespacedResource(keyOf(&config.Meta)))
			}
		}
	}
}

// checkForAkri finds what only Petiole understands.
func (c *cluster) checkForAkri(found *findings, handlers discovery.Handlers) {
	for _, config := range c.configurations {
		about, spec, settings := configurationKind.of(&config.Meta), &config.spec, config.settings()
		if name := spec.DiscoveryHandler.Name; handlers[name] != nil && !isAkris(name) {
			found.add(Blocker, about, "needs the handler %q, which Akri lacks", name)
		}
		if spec.UsesDRA() {
			found.add(Blocker, about, "has allocation: DRA, which Akri lacks; remove that, and let its pods request %s/%s",
				api.Group, config.Meta.Name)
		}
		if settings.USB != nil {
			found.add(Blocker, about, "selects by usb, which Akri lacks; write udevRules")
		}
		for i, source := range settings.Rules {
			if refusal := readAsAkri(source).refusal; refusal != "" {
				found.add(Blocker, about, "udevRules[%d]: Akri cannot use this rule: %s", i, refusal)
			}
		}
		if name := cmp.Or(spec.ResourceName, config.status.ResourceName); name != "" && name != api.Group+"/"+config.Meta.Name {
			found.add(Blocker, about, "is offered as %s, which Akri will not serve", name)
		}
		if b := spec.BrokerSpec; b != nil && len(b.Labels)+len(b.Annotations)+b.MaxPerDevice > 0 {
			found.add(Blocker, about, "has more than a pod's or Job's spec in brokerSpec, which Akri cannot read")
		}
		if fields := config.addedFields(); len(fields) > 0 {
			found.add(Warning, about, "has %s, which Akri's agent ignores and its webhook refuses", some(fields))
		}
		for _, ref := range config.references() {
			if ref.Namespace == "" && config.Meta.Namespace != "default" {
				found.add(Blocker, about, "property %s names no namespace, so Akri would look for %s %s in default; write it out",
					ref.property, ref.kind, ref.Name)
			}
		}
	}
	c.checkResourceClaims(found)
}

// checkResourceClaims finds the pods that still have a device through DRA. Without the driver they could not finish terminating.
func (c *cluster) checkResourceClaims(found *findings) {
	for _, device := range c.instances {
		for _, holder := range device.Status.Holders {
			if holder.ResourceClaim.UID != "" {
				found.add(Blocker, instanceKind.of(&device.Meta), "is held through ResourceClaim %s, which Akri cannot release; delete pod %s first",
					holder.ResourceClaim.Key(), holder.Pod)
			}
		}
	}
}

func (config *configuration) addedFields() []string {
	var fields map[string]json.RawMessage
	_ = json.Unmarshal(config.Spec, &fields) // Without a spec there are none.
	return slices.DeleteFunc(slices.Sorted(maps.Keys(fields)), func(name string) bool {
		return slices.Contains([]string{"discoveryHandler", "capacity", "brokerSpec",
			"instanceServiceSpec", "configurationServiceSpec", "brokerProperties"}, name)
	})
}
