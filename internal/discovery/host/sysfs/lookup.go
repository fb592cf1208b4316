package sysfs

import "os"

// Lookup indexes only the device that has a number such as c188:0, and what its Place depends on, so that
// this is the same as after a Scan. It returns nil if sysfs has no such device.
func (x *Index) Lookup(number string) (*Entry, error) {
	x.version++
	for _, devpath := range x.Locate(number) {
		known := x.paths[devpath] != nil
		x.putAll(map[string]bool{devpath: true}, "")
		e := x.paths[devpath]
		unit := e.Unit()
		if unit != nil && !known {
			x.sync(unit.Path)
		}
		if unit != nil {
			x.putPeerHub(unit)
		} else if e != nil && !e.Virtual() && !known {
			x.putSiblings(e)
		}
	}
	_, err := x.finish()
	return x.records[number], err
}

// putPeerHub reads the hub on the other half of a USB 3 socket, after which the socket is named.
func (x *Index) putPeerHub(unit *Entry) {
	if peer := x.peerPort(unit); peer != "" {
		x.putAll(map[string]bool{parentOf(parentOf(peer)): true}, "")
	}
}

// putSiblings reads the entries among which e and its ancestors are ranked.
func (x *Index) putSiblings(e *Entry) {
	base := e.Nearest(isBase)
	for at := e; at != base && at.Parent != nil; at = at.Parent {
		if base != nil || isCounted(at) {
			siblings := map[string]bool{}
			x.findChildren(at.Parent.Path, siblings, true)
			x.putAll(siblings, at.Parent.Path)
		}
	}
}

// findChildren also looks into the directories that only gather a class, as drm does in drm/card0.
func (x *Index) findChildren(dir string, found map[string]bool, descend bool) {
	children, err := os.ReadDir(x.local(dir))
	if err != nil && !vanished(err) {
		x.fail(err)
	}
	for _, child := range children {
		switch devpath := dir + "/" + child.Name(); {
		case !child.IsDir():
		case x.exists("/sys" + devpath + "/uevent"):
			found[devpath] = true
		case descend:
			x.findChildren(devpath, found, false)
		}
	}
}
