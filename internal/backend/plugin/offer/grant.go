package offer

import (
	"path"

	"github.com/petiole/petiole/internal/inventory"
	"github.com/petiole/petiole/pkg/deviceplugin"
)

// hiddenDir is where a container on CRI-O gets the device files of the answer. CRI-O refuses a privileged
// container whose device file comes through a link and has a path that the host has too.
const hiddenDir = "/dev/.petiole"

// grant is the answer to Allocate. containerd may have CDI turned off, then or later, so there the
// answer is whole without its CDI device. CRI-O always has CDI.
func (o *Offers) grant(devices []*inventory.Device, a *answer) deviceplugin.Grant {
	c := o.inventory.Arrange(devices, nil, nil)
	grant := deviceplugin.Grant{Env: c.Env, Annotations: map[string]string{tokenAnnotation: a.token}}
	for _, d := range devices {
		grant.Annotations[identityAnnotation+d.Digest] = identityMark(d)
	}
	for _, mount := range c.Mounts {
		grant.Mounts = append(grant.Mounts, deviceplugin.Mount(mount))
	}
	if o.inventory.NamesCDI() {
		grant.CDIDevices = []string{a.qualifiedName()}
	}
	cdiOnly := o.inventory.NamesCDI() && o.inventory.Runtime().IsCRIO()
	if cdiOnly && o.inventory.Runtime().MayLoseCDINames() {
		grant.Annotations["cdi.k8s.io/petiole_"+a.hash()] = a.qualifiedName()
	}
	for _, file := range c.Files {
		spec := deviceplugin.DeviceSpec{HostPath: file.Link, ContainerPath: file.At, Permissions: file.Permissions}
		if cdiOnly && inventory.BelowDev(file.Path) {
			// A pod in a user namespace can only get paths that the host has, so a device file that keeps its number gets no hidden twin.
			if !file.FollowsHostLink() && file.Device.Found.Attachment == "" {
				continue
			}
			spec.ContainerPath = path.Join(hiddenDir, file.At)
		}
		grant.Devices = append(grant.Devices, spec)
	}
	return grant
}

// linksInAnswers returns d's links that saved answers name, each with whether all of those also name a CDI device.
func (o *Offers) linksInAnswers(d *inventory.Device) map[string]bool {
	links := map[string]bool{}
	for _, a := range o.answersOf(d) {
		note := func(hostPath string) {
			name := path.Base(hostPath)
			if soFar, seen := links[name]; hostPath == o.inventory.LinkPath(d, name) {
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
