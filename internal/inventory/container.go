package inventory

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/petiole/petiole/internal/base/set"
	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/discovery"
)

// Contents is what one container gets for its devices, as they are now.
type Contents struct {
	Env    map[string]string
	Files  []PlacedFile
	Mounts []discovery.Mount
}

// PlacedFile is a device's file at a path in the container.
type PlacedFile struct {
	discovery.Node
	Device *Device
	Link   string
	At     string
}

// Delivery is what some containers of one pod have from one grant.
type Delivery struct {
	// Grant tells this holder from an earlier one of the same slots.
	Grant string
	// PodUID and Containers are empty until the kubelet has said who got it.
	PodUID     string
	Containers []string
	Holds      []*Hold
	// Files has those of the present devices, and may have those that an absent one had.
	Files []PlacedFile
}

// PresentOf returns those of the devices that can be arranged now.
func PresentOf(devices []*Device) []*Device {
	return slices.DeleteFunc(slices.Clone(devices), func(d *Device) bool { return !d.Present || d.Config.Spec == nil })
}

// FollowsHostLink is true if the host keeps the device file's link true without the agent. An external handler
// gives such a link, as in /dev/serial/by-id, for the device file's path.
func (n PlacedFile) FollowsHostLink() bool {
	return n.StablePath != "" || strings.Contains(n.Path, "/by-")
}

// Arrange gives the devices' files and mounts their paths in one container. The files in kept stay
// where they are, and also get their present paths where those are free. others are in the container too.
func (inv *Inventory) Arrange(devices []*Device, kept, others []PlacedFile) Contents {
	taken := places{}
	for _, file := range slices.Concat(others, kept) {
		taken[file.At] = file.Path
	}
	return inv.arrange(devices, kept, taken, nil)
}

// Container is what one has been given so far. The zero value has nothing.
type Container struct {
	places    places
	variables set.Of[string]
}

// ArrangeIn adds devices to several containers, at the same paths in each. What they have already keeps its paths and
// variables. The result lists all of the devices' files and mounts, since one of the containers may still lack them.
func (inv *Inventory) ArrangeIn(containers []*Container, devices []*Device) Contents {
	var around []places
	for _, container := range containers {
		if container.places == nil {
			container.places = places{}
		}
		around = append(around, container.places)
	}
	own := places{}
	contents := inv.arrange(devices, nil, own, around)
	for name := range contents.Env {
		lacking := slices.ContainsFunc(containers, func(container *Container) bool { return !container.variables.Has(name) })
		if len(containers) > 0 && !lacking {
			delete(contents.Env, name)
		}
	}
	for _, container := range containers {
		maps.Copy(container.places, own)
		container.variables.Add(slices.Collect(maps.Keys(contents.Env))...)
	}
	return contents
}

// arrange returns kept with what it adds to taken. It keeps clear of what is around.
func (inv *Inventory) arrange(devices []*Device, kept []PlacedFile, taken places, around []places) Contents {
	c, keptAt := Contents{Env: map[string]string{}, Files: kept}, map[string]string{}
	for _, file := range kept {
		keptAt[file.Path] = file.At
	}
	for _, d := range devices {
		moved := map[string]string{}
		for i, file := range d.Found.Nodes {
			if keptAt[file.Path] == "" && d.leavesToKin(file) {
				moved[cmp.Or(file.ContainerPath, file.Path)] = firstAt(kept, d)
				continue
			}
			wanted := cmp.Or(file.ContainerPath, file.Path)
			if i == 0 && !file.Common {
				wanted = cmp.Or(d.Config.Spec.ContainerPath, wanted)
			}
			if !taken.fits(wanted, file.Path) {
				wanted = cmp.Or(keptAt[file.Path], wanted)
			}
			at, isNew := taken.reserve(wanted, file.Path, around)
			if isNew {
				c.Files = append(c.Files, PlacedFile{Node: file, Device: d, Link: inv.LinkOf(d, file), At: at})
			}
			moved[cmp.Or(file.ContainerPath, file.Path)] = at
		}
		for _, mount := range d.Found.Mounts {
			at, isNew := taken.reserve(mount.ContainerPath, mount.HostPath, around)
			if isNew {
				c.Mounts = append(c.Mounts, discovery.Mount{HostPath: inv.mountSource(d, mount), ContainerPath: at, ReadOnly: mount.ReadOnly})
			}
		}
		c.addVariables(d, moved)
	}
	return c
}

// firstAt returns the path in the container of the first of d's files, or "".
func firstAt(files []PlacedFile, d *Device) string {
	for _, file := range files {
		if file.Device == d {
			return file.At
		}
	}
	return ""
}

// addVariables takes the container's paths by the ones that the handler gave.
func (c *Contents) addVariables(d *Device, moved map[string]string) {
	for name, value := range d.properties() {
		// A variable such as UDEV_DEVNODE must name a path that the container has.
		if _, overridden := d.Config.Spec.BrokerProperties[name]; !overridden {
			value = cmp.Or(moved[value], value)
		}
		if _, taken := c.Env[name]; !taken {
			c.Env[name] = value
		}
		c.Env[name+"_"+strings.ToUpper(d.Digest)] = value
	}
}

// Fingerprint changes with what a running container cannot follow: a local device's file numbers,
// or a shared one's address. It is saved, so its form must not change.
func (d *Device) Fingerprint() string {
	const fingerprintBytes = 6
	var parts []string
	for _, file := range d.Found.Nodes {
		parts = append(parts, file.Path)
	}
	if d.sharing != nil {
		parts = append(parts, d.Found.ID)
		// Those that a scan fills in late, such as a MAC address, do not strand a pod.
		for _, name := range slices.Sorted(maps.Keys(d.Found.Properties)) {
			if strings.HasSuffix(name, "_URL") || strings.HasSuffix(name, "_PORT") || name == "MDNS_IP_ADDRESS" {
				parts = append(parts, d.Found.Properties[name])
			}
		}
	}
	return api.Digest(strings.Join(parts, "\x00"), "", fingerprintBytes)
}

// BelowDev is true of what can be unplugged.
func BelowDev(hostPath string) bool { return strings.HasPrefix(hostPath, "/dev/") }

// places maps the paths in one container to the host paths behind them.
type places map[string]string

func (p places) fits(at, hostPath string) bool { return p[at] == "" || p[at] == hostPath }

// reserve finds a place for hostPath: wanted, or else wanted with a number, as in /dev/zigbee1.
func (p places) reserve(wanted, hostPath string, around []places) (at string, isNew bool) {
	at = wanted
	clashes := func(other places) bool { return !other.fits(at, hostPath) }
	for n := 1; clashes(p) || slices.ContainsFunc(around, clashes); n++ {
		at = wanted + strconv.Itoa(n)
	}
	isNew = p[at] == ""
	p[at] = hostPath
	return at, isNew
}

// MayBeRenumbered is true while all that is known of d's device files may be from before a reboot.
func (d *Device) MayBeRenumbered() bool {
	return !d.Verified && (d.Found.ID == "" || slices.ContainsFunc(d.Found.Nodes, func(n discovery.Node) bool { return !n.Common }))
}
