package inventory

import (
	"cmp"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/deviceplugin"
	"github.com/petiole/petiole/pkg/discovery"
)

// grant is what one container gets for its devices.
func (inv *Inventory) grant(devices []*device) deviceplugin.Grant {
	grant := deviceplugin.Grant{Env: map[string]string{}}
	places := places{}
	for _, d := range devices {
		moved := map[string]string{}
		for i, node := range d.found.Nodes {
			spec := deviceplugin.DeviceSpec{HostPath: node.Path, Permissions: node.Permissions}
			wanted := cmp.Or(node.ContainerPath, node.Path)
			if !node.Common {
				spec.HostPath = path.Join(inv.options.LinkDir, d.config.key.Namespace, d.instance, linkName(node))
				if i == 0 {
					wanted = cmp.Or(d.config.spec.ContainerPath, wanted)
				}
			}
			var isNew bool
			if spec.ContainerPath, isNew = places.reserve(wanted, node.Path); isNew {
				grant.Devices = append(grant.Devices, spec)
			}
			moved[cmp.Or(node.ContainerPath, node.Path)] = spec.ContainerPath
		}
		for _, mount := range d.found.Mounts {
			if at, isNew := places.reserve(mount.ContainerPath, mount.HostPath); isNew {
				grant.Mounts = append(grant.Mounts, deviceplugin.Mount{HostPath: mount.HostPath, ContainerPath: at, ReadOnly: mount.ReadOnly})
			}
		}
		for name, value := range d.properties() {
			// A variable such as UDEV_DEVNODE must name a path that the container has.
			if _, overridden := d.config.spec.BrokerProperties[name]; !overridden {
				value = cmp.Or(moved[value], value)
			}
			if _, taken := grant.Env[name]; !taken {
				grant.Env[name] = value
			}
			grant.Env[name+"_"+strings.ToUpper(d.digest)] = value
		}
	}
	return grant
}

// places maps the paths in one container to the host paths behind them.
type places map[string]string

// reserve finds a place for hostPath: wanted, or else wanted with a number, as in /dev/zigbee1.
func (p places) reserve(wanted, hostPath string) (at string, isNew bool) {
	at = wanted
	for n := 1; p[at] != "" && p[at] != hostPath; n++ {
		at = wanted + strconv.Itoa(n)
	}
	isNew = p[at] == ""
	p[at] = hostPath
	return at, isNew
}

// Links are one device's stable links. A device that is away has none.
type Links struct {
	Instance api.Key
	// Targets are by the link's file name.
	Targets map[string]string
}

// LinkPrefix starts the name of every link.
const LinkPrefix = "node-"

// linkName is part of the answers that kubelets have saved, so it must never change.
func linkName(node discovery.Node) string {
	const roleHashBytes = 4
	return LinkPrefix + api.Digest(node.Role, "", roleHashBytes)
}

// Links returns the links that an Instance must have.
func (inv *Inventory) Links(instance api.Key) Links {
	links := Links{Instance: instance}
	d := inv.instances[instance]
	if d == nil || !d.present || !slices.ContainsFunc(d.found.Nodes, func(n discovery.Node) bool { return !n.Common }) {
		return links
	}
	links.Targets = map[string]string{}
	for _, node := range d.found.Nodes {
		switch {
		case node.Common:
		case node.StablePath != "" && !d.twin: // Twins share one by-id link.
			links.Targets[linkName(node)] = node.StablePath
		default:
			links.Targets[linkName(node)] = node.Path
		}
	}
	return links
}

// Knows reports whether an Instance's device is present or remembered.
func (inv *Inventory) Knows(instance api.Key) bool { return inv.instances[instance] != nil }
