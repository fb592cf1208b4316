package inventory

import (
	"path"

	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/discovery"
)

// Links are one device's stable links. A device that is away and has no holder has none.
type Links struct {
	Instance api.Key
	// Targets are by the link's file name. Each is a host path, Blocked or Empty.
	Targets map[string]string
	// Provisional links are from before this process has scanned. They must not replace any that exist.
	Provisional bool
	// Dangle lets a Blocked link lead nowhere, which containerd refuses with a message that names the device.
	Dangle bool
}

const (
	// Blocked links keep a container from starting. A missing link would not: CRI-O skips the device,
	// and both it and containerd make a directory for the mount.
	Blocked = "blocked"
	// Empty links lead to an empty directory, which gives a container no node and no error.
	Empty = "empty"
)

// The names of links start with these. They are part of the answers that kubelets have saved, so
// neither they nor what follows may ever change.
const (
	NodeLinkPrefix  = "node-"
	MountLinkPrefix = "mount-"
	linkHashBytes   = 4
)

func nodeLink(node discovery.Node) string {
	return NodeLinkPrefix + api.Digest(node.Role, "", linkHashBytes)
}

func mountLink(mount discovery.Mount) string {
	return MountLinkPrefix + api.Digest(mount.ContainerPath, "", linkHashBytes)
}

func (inv *Inventory) linkPath(d *device, name string) string {
	return path.Join(inv.options.LinkDir, d.config.key.Namespace, d.instance, name)
}

// mountSource is a link for what can be unplugged, or the runtime would make a directory in the host's /dev.
func (inv *Inventory) mountSource(d *device, mount discovery.Mount) string {
	if belowDev(mount.HostPath) {
		return inv.linkPath(d, mountLink(mount))
	}
	return mount.HostPath
}

// Links returns the links that an Instance must have.
func (inv *Inventory) Links(instance api.Key) Links {
	d := inv.instances[instance]
	if d == nil || !d.present && len(d.holds) == 0 {
		return Links{Instance: instance}
	}
	targets := map[string]string{}
	for _, node := range d.found.Nodes {
		targets[nodeLink(node)] = d.target(node)
	}
	for _, mount := range d.found.Mounts {
		if belowDev(mount.HostPath) {
			targets[mountLink(mount)] = mount.HostPath
		}
	}
	for name, allNameCDI := range inv.linksInAnswers(d) {
		switch {
		case targets[name] != "":
		// The device no longer has this part. With CDI the container starts with the parts that it has.
		case d.verified && allNameCDI && inv.Runtime().Injection == api.InjectionCDI:
			targets[name] = Empty
		default:
			targets[name] = Blocked
		}
	}
	if !d.present {
		for name := range targets {
			targets[name] = Blocked
		}
	}
	return Links{Instance: instance, Targets: targets, Provisional: !d.verified, Dangle: inv.runtime.isContainerd()}
}

func (d *device) target(node discovery.Node) string {
	switch {
	case !d.verified && !node.Common: // After a reboot its number may be another device's.
		return Blocked
	case node.StablePath != "" && !d.twin: // Twins share one by-id link.
		return node.StablePath
	}
	return node.Path
}

// linksInAnswers returns d's links that saved answers name, each with whether all of those also name a CDI device.
func (inv *Inventory) linksInAnswers(d *device) map[string]bool {
	links := map[string]bool{}
	for _, a := range d.answers() {
		note := func(hostPath string) {
			name := path.Base(hostPath)
			if soFar, seen := links[name]; hostPath == inv.linkPath(d, name) {
				links[name] = a.needsSpec() && (soFar || !seen)
			}
		}
		if a.grant == nil {
			continue
		}
		for _, spec := range a.grant.Devices {
			note(spec.HostPath)
		}
		for _, mount := range a.grant.Mounts {
			note(mount.HostPath)
		}
	}
	return links
}

func (d *device) allHoldersUseCDI() bool {
	for _, h := range d.holds {
		if !h.cdi {
			return false
		}
	}
	return true
}

// Knows reports whether an Instance's device is present or remembered.
func (inv *Inventory) Knows(instance api.Key) bool { return inv.instances[instance] != nil }
