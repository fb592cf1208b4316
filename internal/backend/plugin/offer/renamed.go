package offer

import (
	"slices"
	"strings"

	"github.com/petiole/petiole/internal/inventory"
	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/deviceplugin"
)

// identityAnnotation is followed by a device's digest. A digest comes from where the device was first seen, so one that
// has moved gets another if both the state file and its Instance are lost. Its holders' answers then lead back to it.
const identityAnnotation = api.Group + "/identity-"

// serialPrefix starts the mark of a device that is known by its serial, and so under any handler settings.
const serialPrefix = "serial-"

func identityMark(d *inventory.Device) string {
	if known := d.KnownBy(); known != d.Found.Identity.Serial {
		return markOf(known)
	}
	return serialPrefix + markOf(d.Found.Identity.Serial)
}

func markOf(identity string) string {
	const markBytes = 8
	return api.Digest(identity, "", markBytes)
}

// isNamesake reports whether an answer is for another device of d's name: d has come to the place where that one was first seen.
func isNamesake(d *inventory.Device, grant *deviceplugin.Grant) bool {
	if grant == nil || d.Found.Identity.Serial == "" {
		return false
	}
	mark, bySerial := strings.CutPrefix(grant.Annotations[identityAnnotation+d.Digest], serialPrefix)
	return bySerial && mark != markOf(d.Found.Identity.Serial)
}

// digestIn returns the digest in t, or "" if t is not one of c's IDs.
func (o *Offers) digestIn(c *inventory.Config, t ticket) string {
	digest, pooled := c.DigestIn(t.holdKey()), o.names[c.Key].resource
	if digest == "" || pooled == "" || t.resource != pooled && t.resource != api.DeviceResource(pooled, digest) {
		return ""
	}
	return digest
}

// isBehind reports whether d is the device that a stray has under another digest.
func isBehind(d *inventory.Device, digest string, grant *deviceplugin.Grant) bool {
	if grant == nil || digest == d.Digest {
		return false
	}
	if mark, marked := grant.Annotations[identityAnnotation+digest]; marked {
		return mark == identityMark(d)
	}
	// Akri's answers have no mark, nor have the first release's. A camera's has its UUID in a variable.
	for name, value := range grant.Env {
		if value == d.KnownBy() && strings.HasSuffix(name, "_UUID_"+strings.ToUpper(digest)) {
			return true
		}
	}
	return false
}

// misnames reports whether a stray shows that d's name is wrong: it has d by another, or another device by this one.
func (o *Offers) misnames(t ticket, s stray, d *inventory.Device) bool {
	digest := o.digestIn(d.Config, t)
	return digest != "" && d.Present && (isBehind(d, digest, s.grant) || digest == d.Digest && isNamesake(d, s.grant))
}

// isMisnamed is true until restoreNames has put d's name right, or its stray has ended.
func (o *Offers) isMisnamed(d *inventory.Device) bool {
	for t, s := range o.strays {
		if o.misnames(t, s, d) {
			return true
		}
	}
	return false
}

func (o *Offers) misnamedBy(t ticket, s stray) (devices []*inventory.Device) {
	for _, names := range o.names {
		if r := o.resources[names.resource]; r != nil && o.digestIn(r.owner, t) != "" {
			devices = append(devices, slices.DeleteFunc(r.owner.Devices(), func(d *inventory.Device) bool { return !o.misnames(t, s, d) })...)
		}
	}
	return devices
}

// restoreNames gives devices back the names by which strays hold them, so that links and CDI specs fit again too.
func (o *Offers) restoreNames() {
	for t, s := range o.strays {
		for _, d := range o.misnamedBy(t, s) {
			if d.Digest == o.digestIn(d.Config, t) {
				o.inventory.Rename(d.Key())
			}
		}
	}
	for t, s := range o.strays {
		for _, d := range o.misnamedBy(t, s) {
			digest := o.digestIn(d.Config, t)
			if d.Digest != digest && o.inventory.RestoreName(d, digest).Digest == digest {
				o.adoptRenamed(d.Config.Device(digest), t)
				break
			}
		}
	}
}

// adoptRenamed takes the slot even if d is not on offer, or a shared Instance would rename it again.
func (o *Offers) adoptRenamed(d *inventory.Device, t ticket) {
	if o.RestoreHold(d, t.holdKey()) != nil {
		delete(o.strays, t)
	}
	o.inventory.Refresh(d)
}
