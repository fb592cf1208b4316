package diagnose

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	resourcev1 "k8s.io/api/resource/v1"

	"github.com/petiole/petiole/internal/contract"
	"github.com/petiole/petiole/internal/contract/pool"
	"github.com/petiole/petiole/internal/kubectl/selector"
	"github.com/petiole/petiole/pkg/api"
)

// Health says whether a device can be used.
type Health string

const (
	// Healthy devices are seen by a node whose agent works.
	Healthy Health = "Healthy"
	// Away devices are seen by no node.
	Away Health = "Away"
	// Lost devices are seen by no node, and have no Instance any more.
	Lost Health = "Lost"
	// Unwatched devices were last seen by agents that do not work now.
	Unwatched Health = "Unknown"
)

// Device is an Instance as users think of it. Its JSON form is a public promise.
type Device struct {
	api.Key
	Configuration string `json:"configuration"`
	// Resources are the pooled one, if the Configuration could be read, then the device's own, if it has one.
	// With DRA there is only the first, and only where the cluster is known to serve it.
	Resources  []string          `json:"resources"`
	Shared     bool              `json:"shared"`
	Nodes      []string          `json:"nodes"`
	Health     Health            `json:"health"`
	Capacity   int               `json:"capacity"`
	Holders    []Holder          `json:"holders"`
	Properties map[string]string `json:"properties"`

	// These are a network device's, from its properties.
	DisplayName string `json:"displayName,omitempty"`
	Address     string `json:"address,omitempty"`

	// These are set with spec.allocation: DRA.
	DeviceClass   string            `json:"deviceClass,omitempty"`
	ClaimTemplate string            `json:"resourceClaimTemplate,omitempty"`
	Attributes    map[string]string `json:"attributes,omitempty"`

	Identity api.Identity `json:"-"`
	// Mode is that of the main device file on the host.
	Mode string `json:"-"`
	// LastSeen is set by AndLost.
	LastSeen time.Time `json:"-"`

	// aliases are further names by which a request may mean it.
	aliases    []string
	attributes selector.Attributes
	inPool     poolDevice
}

// Holder has one slot.
type Holder struct {
	Node string `json:"node"`
	// Pod is <namespace>/<name>. It is missing for a moment after the grant.
	Pod string `json:"pod,omitempty"`
	// ResourceClaim is <namespace>/<name>, if the slot was given through DRA.
	ResourceClaim string `json:"resourceClaim,omitempty"`
	// Replug is set once the device has been unplugged under this holder.
	Replug api.Replug `json:"replug,omitzero"`

	outdated, cdi bool
}

func (h Holder) String() string {
	if h.Pod == "" && h.ResourceClaim != "" {
		return "ResourceClaim " + h.ResourceClaim
	}
	return cmp.Or(h.Pod, "a pod on "+h.Node)
}

func (d *Device) owner() api.Key { return api.Key{Namespace: d.Namespace, Name: d.Configuration} }

// Devices returns all devices, in order.
func (c *Cluster) Devices() []Device { return c.devicesFrom(func(*api.Instance) bool { return true }) }

func (c *Cluster) devicesFrom(keep func(*api.Instance) bool) []Device {
	troubles, devices := c.troubles(), []Device{}
	for i := range c.Instances {
		instance := &c.Instances[i]
		if !keep(instance) {
			continue
		}
		d := Device{
			Key: instance.Key(), Configuration: instance.Spec.ConfigurationName, Shared: instance.Spec.Shared, Capacity: instance.Spec.Capacity,
			Nodes: append([]string{}, instance.Spec.Nodes...), Health: Healthy, Holders: holdersOf(instance),
			Properties: map[string]string{}, Identity: instance.Status.Identity, Mode: instance.Status.Mode,
		}
		slices.Sort(d.Nodes)
		maps.Copy(d.Properties, instance.Spec.BrokerProperties)
		d.DisplayName, d.Address = contract.NameAndAddress(d.Properties)
		pooled, own := "", instance.Status.ResourceName
		config := c.configuration(d.owner())
		if config != nil {
			pooled = resourceOf(config)
		}
		if instance.Status.Presence == "" { // Akri's agent wrote it.
			own = api.Group + "/" + instance.Name
		}
		d.Resources = slices.DeleteFunc([]string{pooled, own}, func(name string) bool { return name == "" })
		if config != nil && config.Spec.UsesDRA() {
			c.describeForDRA(&d, instance, config)
		}
		switch {
		case isAway(instance):
			d.Health = Away
		case !slices.ContainsFunc(d.Nodes, func(node string) bool { return troubles[node] == "" }):
			d.Health = Unwatched
		}
		devices = append(devices, d)
	}
	slices.SortFunc(devices, func(a, b Device) int { return a.Compare(b.Key) })
	return devices
}

func isAway(instance *api.Instance) bool {
	return instance.Status.Presence == api.Absent || len(instance.Spec.Nodes) == 0
}

func (c *Cluster) describeForDRA(d *Device, instance *api.Instance, config *api.Configuration) {
	d.DeviceClass, d.ClaimTemplate = api.DeviceClassName(config.Key()), config.Name
	d.attributes = selector.Of(instance)
	d.Attributes = d.attributes.Text()
	d.Resources, d.aliases = []string{}, []string{resourceOf(config), d.DeviceClass, resourcev1.ResourceDeviceClassPrefix + d.DeviceClass}
	if serves, _ := c.ServesLimits(config); serves {
		d.Resources = append(d.Resources, resourceOf(config))
	}
	d.inPool.pool = pool.Name(config.Key(), "")
	if !d.Shared && len(d.Nodes) > 0 {
		d.inPool.pool = pool.Name(config.Key(), d.Nodes[0])
	}
	_, d.inPool.digest, _ = strings.Cut(instance.Spec.CDIName, "=")
}

// holdersOf goes by deviceUsage, which Akri's agents write too.
func holdersOf(instance *api.Instance) []Holder {
	known := map[string]api.Holder{}
	for _, holder := range instance.Status.Holders {
		known[holder.Slot] = holder
	}
	holders := []Holder{}
	for slot, usage := range instance.Spec.DeviceUsage {
		if usage == "" {
			continue
		}
		holder := Holder{Node: api.UsageNode(usage), Pod: known[slot].Pod, Replug: known[slot].Replug, outdated: known[slot].Outdated, cdi: known[slot].CDI}
		if claim := known[slot].ResourceClaim; claim.UID != "" { // DRA has no way but CDI.
			holder.ResourceClaim, holder.cdi = claim.Key().String(), true
		}
		holders = append(holders, holder)
	}
	slices.SortFunc(holders, func(a, b Holder) int { return cmp.Or(cmp.Compare(a.Pod, b.Pod), cmp.Compare(a.Node, b.Node)) })
	return holders
}

// resourceOf is the pooled resource that a Configuration has, or else the one that it wants.
func resourceOf(config *api.Configuration) string {
	return cmp.Or(config.Status.ResourceName, config.Spec.ResourceName, api.PooledResource(config.Name))
}

func (c *Cluster) devicesWhere(keep func(*Device) bool) []Device {
	return slices.DeleteFunc(c.Devices(), func(d Device) bool { return !keep(&d) })
}

func namesOf(devices []Device) string {
	var names []string
	for _, d := range devices {
		names = append(names, d.Name)
	}
	return Some(names)
}
