package offer

import (
	"strings"

	"github.com/petiole/petiole/internal/inventory"
	"github.com/petiole/petiole/pkg/api"
)

// identityAnnotation is followed by a device's digest. A digest comes from where the device was first seen, so one that
// has moved gets another if both the state file and its Instance are lost. Its holders' answers then lead back to it.
const identityAnnotation = api.Group + "/identity-"

func identityMark(d *inventory.Device) string {
	const markBytes = 8
	return api.Digest(d.KnownBy(), "", markBytes)
}

// formerDigest returns the digest under which a stray was given d, or "" if it was given another device.
func (o *Offers) formerDigest(d *inventory.Device, t ticket, s stray) string {
	digest, pooled := d.Config.DigestIn(t.holdKey()), o.names[d.Config.Key].resource
	if s.grant == nil || !d.Present || digest == "" || digest == d.Digest || pooled == "" {
		return ""
	}
	if t.resource != pooled && t.resource != api.DeviceResource(pooled, digest) {
		return ""
	}
	if mark, marked := s.grant.Annotations[identityAnnotation+digest]; marked {
		if mark == identityMark(d) {
			return digest
		}
		return ""
	}
	// Akri's answers have no mark, nor have the first release's. A camera's has its UUID in a variable.
	for name, value := range s.grant.Env {
		if value == d.KnownBy() && strings.HasSuffix(name, "_UUID_"+strings.ToUpper(digest)) {
			return digest
		}
	}
	return ""
}

// isHeldUnderFormerName reports whether d has a holder that it does not count yet.
func (o *Offers) isHeldUnderFormerName(d *inventory.Device) bool {
	for t, s := range o.strays {
		if o.formerDigest(d, t, s) != "" {
			return true
		}
	}
	return false
}

// renamedDevice returns the device that a stray was given under another digest, and that digest.
func (o *Offers) renamedDevice(t ticket, s stray) (*inventory.Device, string) {
	for _, names := range o.names {
		r := o.resources[names.resource]
		if r == nil || r.owner.DigestIn(t.holdKey()) == "" {
			continue
		}
		for _, d := range r.owner.Devices() {
			if digest := o.formerDigest(d, t, s); digest != "" {
				return d, digest
			}
		}
	}
	return nil, ""
}

// restoreNames gives devices back the names by which strays hold them, so that links and CDI specs fit again too.
func (o *Offers) restoreNames() {
	for t, s := range o.strays {
		d, digest := o.renamedDevice(t, s)
		if d == nil {
			continue
		}
		if d = o.inventory.RestoreName(d, digest); d.Digest == digest {
			if o.RestoreHold(d, t.holdKey()) != nil {
				delete(o.strays, t)
			}
			o.inventory.Refresh(d)
		}
	}
}
