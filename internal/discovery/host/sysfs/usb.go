package sysfs

import (
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
	"unicode"
)

const hubClass = "09"

// Interfaces returns a USB unit's interfaces.
func (e *Entry) Interfaces() []*Entry {
	return slices.DeleteFunc(slices.Clone(e.Children), func(child *Entry) bool { return child.Type != "usb_interface" })
}

// Unfinished reports whether a USB unit lacks parts that its descriptors promise.
func (r *Reader) Unfinished(unit *Entry) bool {
	interfaces := unit.Interfaces()
	if promised, _ := strconv.Atoi(r.attr(unit, "bNumInterfaces")); len(interfaces) < promised {
		return true
	}
	var bound, served, incomplete bool
	for _, e := range interfaces {
		if e.Driver == "usbfs" || e.Driver == "hub" {
			continue
		}
		bound, served = bound || e.Driver != "", served || len(e.Children) > 0
		incomplete = incomplete || r.promisesDeviceFile(e) && len(e.DeviceFiles()) == 0
		for _, child := range e.Children {
			incomplete = incomplete || child.Subsystem == "usb-serial" && len(child.Children) == 0 || lacksControl(child)
		}
	}
	return incomplete || bound && !served
}

// promisesDeviceFile knows the interface classes for which the kernel's own drivers make a device file.
func (r *Reader) promisesDeviceFile(e *Entry) bool {
	switch class, subclass := r.attr(e, "bInterfaceClass"), r.attr(e, "bInterfaceSubClass"); class {
	case "03", "08": // HID, storage
		return true
	case "01", "0e": // Audio, video
		return subclass == "01"
	case "02": // Communications
		return subclass == "02" && r.attr(e, "bInterfaceProtocol") != "ff"
	}
	return false
}

// lacksControl is true of a sound card until it is whole: the control device file is made last.
func lacksControl(e *Entry) bool {
	return e.Subsystem == "sound" && e.DeviceFile == "" &&
		!slices.ContainsFunc(e.DeviceFiles(), func(file *Entry) bool { return strings.HasPrefix(file.Name(), "control") })
}

// socket names the physical socket of a unit: the controller, the root hub's USB version and the
// chain of ports. The bus number is left out, as it depends on the order of probing.
func (r *Reader) socket(unit *Entry) string {
	hub := unit.Nearest(isRootHub)
	if hub == nil {
		return unit.Path
	}
	_, chain, _ := strings.Cut(unit.Name(), "-")
	if peerHub, peerChain := r.slowPeer(unit, hub); peerHub != nil {
		hub, chain = peerHub, peerChain
	}
	return r.socketOn(hub, chain)
}

func (r *Reader) socketOn(hub *Entry, chain string) string {
	controller := parentOf(hub.Path)
	if hub.Parent != nil && (hub.Parent.Subsystem == "pci" || hub.Parent.Nearest(isBase) != nil) {
		controller = r.Place(hub.Parent).Port
	}
	return strings.TrimSuffix(autoNumber.ReplaceAllString(controller, ".auto")+"/usb"+r.generation(hub)+"-"+chain, "-")
}

func isRootHub(e *Entry) bool { return e.USB != nil && strings.HasPrefix(e.Name(), "usb") }

func (r *Reader) generation(hub *Entry) string {
	major, _, _ := strings.Cut(r.attr(hub, "version"), ".")
	return major
}

// slowPeer returns the USB 2 half of a USB 3 socket, so that a unit which changes speed stays in one
// place. A hub is on both halves at once, and keeps them apart.
func (r *Reader) slowPeer(unit, hub *Entry) (*Entry, string) {
	if r.generation(hub) < "3" || r.attr(unit, "bDeviceClass") == hubClass {
		return nil, ""
	}
	peer := r.index.peerPort(unit)
	_, number, ok := strings.Cut(path.Base(peer), "-port")
	owner := r.index.paths[parentOf(parentOf(peer))]
	if !ok || owner == nil {
		return nil, ""
	}
	if _, chain, external := strings.Cut(owner.Name(), "-"); external {
		number = chain + "." + number
	}
	return owner.Nearest(isRootHub), number
}

// peerPort returns the devpath of the other half of a unit's socket, or "".
func (x *Index) peerPort(unit *Entry) string {
	peer := unit.Path
	for _, link := range []string{"port", "peer"} {
		target, err := os.Readlink(x.local(peer) + "/" + link)
		if err != nil {
			return ""
		}
		peer = path.Join(peer, target)
	}
	return peer
}

// StableLink returns a by-id link that can lead only to e's device file, or "".
func (r *Reader) StableLink(e *Entry) string {
	unit, record := e.Unit(), r.Record(e)
	if unit == nil || record == nil || letters(unit.USB.Serial) == "" || r.index.Twinned(unit) {
		return ""
	}
	for _, link := range record.Links {
		if path.Base(path.Dir(link)) != "by-id" || !strings.Contains(letters(path.Base(link)), letters(unit.USB.Serial)) {
			continue
		}
		// The video links of a camera with two sensors do not name the interface.
		contested := slices.ContainsFunc(unit.DeviceFiles(), func(other *Entry) bool {
			return other != e && r.Record(other) != nil && slices.Contains(r.Record(other).Links, link)
		})
		if target, _, err := r.index.root.Resolve(link, nil); err == nil && target == e.DeviceFile && !contested {
			return link
		}
	}
	return ""
}

// letters drops the characters that udev may have replaced in a link's name.
func letters(s string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsLetter(r) || unicode.IsDigit(r) {
			return r
		}
		return -1
	}, s)
}
