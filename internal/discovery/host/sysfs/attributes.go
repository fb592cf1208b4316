package sysfs

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"
)

// maxPortBytes is what Kubernetes allows an attribute.
const maxPortBytes = 64

// Attributes returns what a ResourceClaim can select e by. It does not read the udev database, so that
// the values do not change when udevd catches up.
func (r *Reader) Attributes(e *Entry) map[string]string {
	place := r.Place(e)
	attributes := BareAttributes(r.unitPort(e))
	attributes["vendor"], attributes["product"], attributes["serial"] = place.Vendor, place.Product, place.Serial
	attributes["subsystem"], attributes["model"], attributes["interface"] = e.Subsystem, r.model(e), interfaceNumber(e)
	return attributes
}

// BareAttributes returns the attributes of a device of which only its place is known.
func BareAttributes(port string) map[string]string {
	return map[string]string{
		"vendor": "", "product": "", "serial": "", "port": shortPort(port), "subsystem": "", "model": "", "interface": "",
	}
}

// shortPort keeps long ports apart. They differ at their ends, which the publisher would cut off.
func shortPort(port string) string {
	if len(port) <= maxPortBytes {
		return port
	}
	sum := sha256.Sum256([]byte(port))
	prefix := fmt.Sprintf("%x~", sum[:6])
	return prefix + strings.ToValidUTF8(port[len(port)+len(prefix)-maxPortBytes:], "")
}

// unitPort is equal for all parts of one physical unit.
func (r *Reader) unitPort(e *Entry) string {
	if base := e.Nearest(isBase); base != nil && base.USB != nil {
		return r.socket(base)
	}
	return r.Place(cmp.Or(e.Nearest(isOtherUnit), e)).Port
}

// isOtherUnit knows the units that are not USB. Two disks on one PCI controller are not one unit.
func isOtherUnit(e *Entry) bool {
	return e.Type == "scsi_device" || slices.Contains([]string{"pci", "mmc", "i2c", "spi"}, e.Subsystem)
}

func (r *Reader) model(e *Entry) string {
	base := e.Nearest(isBase)
	if base != nil && base.USB != nil {
		if r.attr(base, "bDeviceClass") == hubClass {
			return "" // Reading a hub's string can block, as in loadUSB.
		}
		return tidy(r.attr(base, "product"))
	}
	model := ""
	for at := e; e.Subsystem == "block" && at != base && model == ""; at = at.Parent {
		model = tidy(r.attr(at, "model"))
	}
	return model
}

// interfaceNumber reads the end of a name such as 1-3:1.10, which is in decimal.
func interfaceNumber(e *Entry) string {
	part := e.Nearest(func(at *Entry) bool { return at.Type == "usb_interface" || isBase(at) })
	if part == nil || isBase(part) {
		return ""
	}
	return part.Name()[strings.LastIndexByte(part.Name(), '.')+1:]
}
