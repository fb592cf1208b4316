package try

import (
	"cmp"
	"path"
	"slices"

	"github.com/petiole/petiole/internal/backend/plugin/offer"
	"github.com/petiole/petiole/internal/inventory"
	"github.com/petiole/petiole/internal/kubectl/selector"
	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/discovery"
)

// NotSelected is the Reason of a Configuration whose nodeSelector leaves the node out.
const NotSelected api.Reason = "NodeNotSelected"

// View is all that the node would offer. It is the JSON form of `kubectl petiole try`.
type View struct {
	Devices        []Device        `json:"devices"`
	Configurations []Configuration `json:"configurations"`
}

// Configuration is the outcome of discovery for one Configuration.
type Configuration struct {
	api.Key
	Resource string     `json:"resource,omitempty"`
	Capacity int        `json:"capacity"`
	Reason   api.Reason `json:"reason"`
	// Message is the cause of a failure.
	Message  string   `json:"message,omitempty"`
	Misses   []string `json:"misses,omitempty"`
	Warnings []string `json:"warnings,omitempty"`

	// These are set with spec.allocation: DRA, where Resource needs the feature DRAExtendedResource.
	DeviceClass   string `json:"deviceClass,omitempty"`
	ClaimTemplate string `json:"resourceClaimTemplate,omitempty"`
}

// Device is one Instance.
type Device struct {
	Name       string            `json:"name"`
	ID         string            `json:"id"`
	Devnodes   []string          `json:"devnodes"`
	Properties map[string]string `json:"properties"`

	Configuration api.Key      `json:"configuration"`
	Identity      api.Identity `json:"identity"`
	Shared        bool         `json:"shared,omitempty"`
	// Resources are those through which a pod can get it, the pooled one first.
	Resources []string `json:"resources"`
	// Attributes are set with spec.allocation: DRA.
	Attributes map[string]string `json:"attributes,omitempty"`
	// Pod is nil if no pod can have the device.
	Pod *Pod `json:"pod,omitempty"`
}

// Pod is what a container gets for one device.
type Pod struct {
	Devices []DeviceFile      `json:"devices,omitempty"`
	Mounts  []discovery.Mount `json:"mounts,omitempty"`
	Env     map[string]string `json:"env"`
}

// DeviceFile is one in a container.
type DeviceFile struct {
	ContainerPath string `json:"containerPath"`
	// HostPath is where the agent's link would lead.
	HostPath    string `json:"hostPath"`
	Permissions string `json:"permissions"`
	// Mode is the host's, in octal. Without CDI the container's file has it too.
	Mode string `json:"mode,omitempty"`
}

func (r run) view() (View, error) {
	reports := map[api.Key]inventory.Report{}
	for _, report := range r.inventory.Reports() {
		reports[api.Key{Namespace: report.Namespace, Name: report.Name}] = report
	}
	found := map[api.Key][]*inventory.Device{}
	for _, key := range r.inventory.InstanceKeys() {
		if d := r.inventory.Device(key); d.Present {
			found[d.Config.Key] = append(found[d.Config.Key], d)
		}
	}
	view := View{Devices: []Device{}}
	for _, c := range r.configurations {
		key := c.Key()
		report := reports[key]
		summary := Configuration{
			Key: key, Resource: report.ResourceName, Capacity: c.Spec.Slots(),
			Reason: cmp.Or(report.Reason, NotSelected), Message: report.Message, Warnings: report.Warnings,
		}
		if report.Reason == api.ReasonNothingMatched {
			summary.Message, summary.Misses = "", r.misses[key]
		}
		if c.Spec.UsesDRA() && summary.Resource != "" {
			summary.DeviceClass, summary.ClaimTemplate = api.DeviceClassName(key), key.Name
		}
		view.Configurations = append(view.Configurations, summary)
		slices.SortFunc(found[key], func(a, b *inventory.Device) int { return cmp.Compare(a.Found.ID, b.Found.ID) })
		for _, d := range found[key] {
			device, err := r.describe(summary, d)
			if err != nil {
				return View{}, err
			}
			view.Devices = append(view.Devices, device)
		}
	}
	return view, nil
}

func (r run) describe(c Configuration, d *inventory.Device) (Device, error) {
	key, found := d.Key(), d.Found
	device := Device{
		Name: key.Name, ID: found.ID, Devnodes: []string{}, Properties: found.Properties,
		Configuration: c.Key, Identity: found.Identity, Shared: found.Shared, Resources: []string{},
	}
	for _, file := range found.Nodes {
		device.Devnodes = append(device.Devnodes, file.Path)
	}
	instance, _ := r.inventory.Instance(key, c.Name)
	if sharedKey, shared := d.SharedKey(); shared {
		instance, _ = r.inventory.NewSharedInstance(sharedKey, c.Name)
	}
	if instance == nil || c.Resource == "" {
		return device, nil
	}
	if c.DeviceClass != "" {
		return r.describeForDRA(c, d, device, instance), nil
	}
	device.Properties, device.Resources = instance.Spec.BrokerProperties, []string{c.Resource}
	if own := instance.Status.ResourceName; own != "" {
		device.Resources = append(device.Resources, own)
	}
	if c.Capacity == 0 {
		return device, nil
	}

	grant, err := r.offers.Allocate(c.Resource, []string{api.SlotID(key.Name, 0)})
	if err != nil {
		return device, err
	}
	r.offers.SetHolders(offer.Holders{Begun: r.offers.Mark(), Pods: map[string]offer.Pod{}, Proof: true})
	device.Pod = &Pod{Env: grant.Env}
	links := r.inventory.Links(key).Targets
	for _, file := range grant.Devices {
		hostPath := links[path.Base(file.HostPath)]
		device.Pod.Devices = append(device.Pod.Devices, DeviceFile{
			ContainerPath: file.ContainerPath, HostPath: hostPath, Permissions: file.Permissions, Mode: modeOf(found.Nodes, hostPath),
		})
	}
	for _, mount := range grant.Mounts {
		mount.HostPath = cmp.Or(links[path.Base(mount.HostPath)], mount.HostPath)
		device.Pod.Mounts = append(device.Pod.Mounts, discovery.Mount(mount))
	}
	return device, nil
}

func (r run) describeForDRA(c Configuration, d *inventory.Device, device Device, instance *api.Instance) Device {
	device.Properties, device.Attributes = instance.Spec.BrokerProperties, selector.Of(instance).Text()
	if c.Capacity == 0 {
		return device
	}
	contents := r.inventory.Arrange([]*inventory.Device{d}, nil, nil)
	device.Pod = &Pod{Env: contents.Env, Mounts: contents.Mounts}
	for _, file := range contents.Files {
		device.Pod.Devices = append(device.Pod.Devices, DeviceFile{
			ContainerPath: file.At, HostPath: file.Path, Permissions: file.Permissions, Mode: modeOf(d.Found.Nodes, file.Path),
		})
	}
	return device
}

func modeOf(files []discovery.Node, hostPath string) string {
	for _, file := range files {
		if file.Path == hostPath || file.StablePath == hostPath {
			return file.Mode
		}
	}
	return ""
}
