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
	// Empty links lead to an empty directory, which gives a container no device file and no error.
	Empty = "empty"
)

// The names of links start with these. They are part of the answers that kubelets have saved, so
// neither they nor what follows may ever change.
const (
	FileLinkPrefix  = "node-"
	MountLinkPrefix = "mount-"
	linkHashBytes   = 4
)

func fileLink(file discovery.Node) string {
	return FileLinkPrefix + api.Digest(file.Role, "", linkHashBytes)
}

func mountLink(mount discovery.Mount) string {
	return MountLinkPrefix + api.Digest(mount.ContainerPath, "", linkHashBytes)
}

// LinkOf returns the path of the link to one of d's device files.
func (inv *Inventory) LinkOf(d *Device, file discovery.Node) string {
	return inv.LinkPath(d, fileLink(file))
}

// LinkPath returns the path of one of d's links.
func (inv *Inventory) LinkPath(d *Device, name string) string {
	return path.Join(inv.options.LinkDir, d.Config.Key.Namespace, d.Name, name)
}

// mountSource is a link for what can be unplugged, or the runtime would make a directory in the host's /dev.
func (inv *Inventory) mountSource(d *Device, mount discovery.Mount) string {
	if BelowDev(mount.HostPath) {
		return inv.LinkPath(d, mountLink(mount))
	}
	return mount.HostPath
}

// Links returns the links that an Instance must have.
func (inv *Inventory) Links(instance api.Key) Links {
	d := inv.instances[instance]
	if d == nil || !d.Present && len(d.holds) == 0 {
		return Links{Instance: instance}
	}
	targets := map[string]string{}
	for _, file := range d.Found.Nodes {
		targets[fileLink(file)] = d.target(file)
	}
	for _, mount := range d.Found.Mounts {
		if BelowDev(mount.HostPath) {
			targets[mountLink(mount)] = mount.HostPath
		}
	}
	for name, allNameCDI := range d.linksInUse {
		switch {
		case targets[name] != "":
		// The device no longer has this part. With CDI the container starts with the parts that it has.
		case d.Verified && allNameCDI && inv.RuntimeStatus().Injection == api.InjectionCDI:
			targets[name] = Empty
		default:
			targets[name] = Blocked
		}
	}
	if !d.Present {
		for name := range targets {
			targets[name] = Blocked
		}
	}
	return Links{Instance: instance, Targets: targets, Provisional: !d.Verified, Dangle: inv.runtime.isContainerd()}
}

func (d *Device) target(file discovery.Node) string {
	switch {
	case !d.Verified && !file.Common: // After a reboot its number may be another device's.
		return Blocked
	case file.StablePath != "" && !d.twin: // Twins share one by-id link.
		return file.StablePath
	}
	return file.Path
}

// SetLinksInUse names the links of d that containers follow at their next start, whether or not d still has
// those parts. Each is true if all of those containers also have a CDI spec.
func (inv *Inventory) SetLinksInUse(d *Device, links map[string]bool) {
	d.linksInUse = links
	inv.pending.links.Add(d.Key())
}
