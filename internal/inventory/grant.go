package inventory

import (
	"cmp"
	"path"
	"strconv"
	"strings"

	"github.com/petiole/petiole/pkg/deviceplugin"
	"github.com/petiole/petiole/pkg/discovery"
)

// hiddenDir is where a container on CRI-O gets the nodes of the answer. CRI-O refuses a privileged
// container whose node comes through a link and has a path that the host has too.
const hiddenDir = "/dev/.petiole"

// contents is what one container gets for its devices, as they are now.
type contents struct {
	env    map[string]string
	nodes  []placedNode
	mounts []deviceplugin.Mount
}

// placedNode is a device's node at a path in the container.
type placedNode struct {
	discovery.Node
	device *device
	link   string
	at     string
}

// followsHostLink is true if the host keeps the node's link true without the agent. An external handler
// gives such a link, as in /dev/serial/by-id, for the node's path.
func (n placedNode) followsHostLink() bool {
	return n.StablePath != "" || strings.Contains(n.Path, "/by-")
}

// arrange gives the devices' nodes and mounts their paths in one container. The nodes in kept stay
// where they are, and also get their present paths where those are free. others are in the container too.
func (inv *Inventory) arrange(devices []*device, kept, others []placedNode) contents {
	c := contents{env: map[string]string{}, nodes: kept}
	taken, keptAt := places{}, map[string]string{}
	for _, node := range others {
		taken[node.at] = node.Path
	}
	for _, node := range kept {
		taken[node.at], keptAt[node.Path] = node.Path, node.at
	}
	for _, d := range devices {
		moved := map[string]string{}
		for i, node := range d.found.Nodes {
			wanted := cmp.Or(node.ContainerPath, node.Path)
			if i == 0 && !node.Common {
				wanted = cmp.Or(d.config.spec.ContainerPath, wanted)
			}
			if !taken.fits(wanted, node.Path) {
				wanted = cmp.Or(keptAt[node.Path], wanted)
			}
			at, isNew := taken.reserve(wanted, node.Path)
			if isNew {
				c.nodes = append(c.nodes, placedNode{Node: node, device: d, link: inv.linkPath(d, nodeLink(node)), at: at})
			}
			moved[cmp.Or(node.ContainerPath, node.Path)] = at
		}
		for _, mount := range d.found.Mounts {
			if at, isNew := taken.reserve(mount.ContainerPath, mount.HostPath); isNew {
				c.mounts = append(c.mounts, deviceplugin.Mount{HostPath: inv.mountSource(d, mount), ContainerPath: at, ReadOnly: mount.ReadOnly})
			}
		}
		c.addVariables(d, moved)
	}
	return c
}

// addVariables takes the container's paths by the ones that the handler gave.
func (c *contents) addVariables(d *device, moved map[string]string) {
	for name, value := range d.properties() {
		// A variable such as UDEV_DEVNODE must name a path that the container has.
		if _, overridden := d.config.spec.BrokerProperties[name]; !overridden {
			value = cmp.Or(moved[value], value)
		}
		if _, taken := c.env[name]; !taken {
			c.env[name] = value
		}
		c.env[name+"_"+strings.ToUpper(d.digest)] = value
	}
}

// grant is the answer to Allocate. containerd may have CDI turned off, then or later, so there the
// answer is whole without its CDI device. CRI-O always has CDI.
func (inv *Inventory) grant(devices []*device, a *answer) deviceplugin.Grant {
	c := inv.arrange(devices, nil, nil)
	grant := deviceplugin.Grant{Env: c.env, Mounts: c.mounts, Annotations: map[string]string{tokenAnnotation: a.token}}
	if inv.namesCDI() {
		grant.CDIDevices = []string{a.qualifiedName()}
	}
	cdiOnly := inv.namesCDI() && inv.runtime.isCRIO()
	if cdiOnly && strings.HasPrefix(inv.runtime.Version, crio+"1.30.") {
		// Until 1.31, a feature gate can make the kubelet drop CDIDevices.
		grant.Annotations["cdi.k8s.io/petiole_"+a.hash()] = a.qualifiedName()
	}
	for _, node := range c.nodes {
		spec := deviceplugin.DeviceSpec{HostPath: node.link, ContainerPath: node.at, Permissions: node.Permissions}
		if cdiOnly && belowDev(node.Path) {
			// A pod in a user namespace can only get paths that the host has, so a node that keeps its number gets no hidden twin.
			if !node.followsHostLink() && node.device.found.Attachment == "" {
				continue
			}
			spec.ContainerPath = path.Join(hiddenDir, node.at)
		}
		grant.Devices = append(grant.Devices, spec)
	}
	return grant
}

func belowDev(hostPath string) bool { return strings.HasPrefix(hostPath, "/dev/") }

// places maps the paths in one container to the host paths behind them.
type places map[string]string

func (p places) fits(at, hostPath string) bool { return p[at] == "" || p[at] == hostPath }

// reserve finds a place for hostPath: wanted, or else wanted with a number, as in /dev/zigbee1.
func (p places) reserve(wanted, hostPath string) (at string, isNew bool) {
	at = wanted
	for n := 1; !p.fits(at, hostPath); n++ {
		at = wanted + strconv.Itoa(n)
	}
	isNew = p[at] == ""
	p[at] = hostPath
	return at, isNew
}
