package inventory

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/discovery"
)

// openToMany are the device files that give each opener something of its own, or that only control others.
// Holders of one through two Configurations do not meet, so each Configuration counts its own.
var openToMany = []string{
	"/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/kmsg", "/dev/ptmx", "/dev/tty",
	"/dev/fuse", "/dev/cuse", "/dev/net/tun", "/dev/ppp", "/dev/kvm", "/dev/vhost-net", "/dev/vhost-vsock", "/dev/vsock",
	"/dev/uinput", "/dev/uhid", "/dev/udmabuf", "/dev/userfaultfd", "/dev/loop-control", "/dev/mapper/control", "/dev/btrfs-control",
	"/dev/vfio/vfio", "/dev/iommu", "/dev/kfd", "/dev/nvidiactl", "/dev/nvidia-uvm", "/dev/nvidia-uvm-tools", "/dev/nvidia-modeset",
	"/dev/snd/timer", "/dev/snd/seq", "/dev/sgx_enclave", "/dev/sgx_provision", "/dev/tpmrm0", "/dev/infiniband/rdma_cm",
}

// isPhysical is true of a device file, or a directory of them, that stands for hardware which its holders share.
// A USB bus directory does not: it is granted for the sake of one unit on that bus.
func isPhysical(hostPath string) bool {
	return !slices.Contains(openToMany, hostPath) && !strings.HasPrefix(hostPath, "/dev/dma_heap") && path.Dir(hostPath) != "/dev/bus/usb"
}

// useFiles enters a present device in the index of who has which host node.
func (inv *Inventory) useFiles(d *Device) {
	for _, file := range d.Found.Nodes {
		if isPhysical(file.Path) {
			inv.users[file.Path] = append(inv.users[file.Path], d)
			inv.pending.configs.Add(inv.users[file.Path][0].Config.Key)
		}
	}
	inv.touchRivals(d)
}

func (inv *Inventory) leaveFiles(d *Device) {
	inv.touchRivals(d)
	if !d.Present {
		return
	}
	for _, file := range d.Found.Nodes {
		users := inv.users[file.Path]
		at := slices.Index(users, d)
		if at < 0 {
			continue
		}
		users = slices.Delete(users, at, at+1)
		inv.users[file.Path] = users
		if len(users) == 0 {
			delete(inv.users, file.Path)
			continue
		}
		// All the others' warnings name the first user, and the first one's names the second.
		if at > 0 {
			users = users[:1]
		}
		for _, other := range users {
			inv.pending.configs.Add(other.Config.Key)
		}
	}
}

// rivals returns d's kin, and the devices of other Configurations that have one of its physical device files. One that
// is held counts while absent too: it may only have stopped matching, or be back before its own next scan.
func (inv *Inventory) rivals(d *Device) (rivals []*Device) {
	if d.Present {
		rivals = d.kin()
	}
	if len(inv.configs) < 2 || !d.Present && len(d.holds) == 0 {
		return rivals
	}
	add := func(other *Device) {
		if other.Config != d.Config && !slices.Contains(rivals, other) {
			rivals = append(rivals, other)
		}
	}
	if !d.Present {
		for _, other := range inv.instances {
			if other.Present && isSameHardware(d, other) {
				add(other)
			}
		}
		return rivals
	}
	for _, file := range d.Found.Nodes {
		for _, other := range inv.usersOf(file) {
			add(other)
		}
	}
	for h := range inv.holds {
		if !h.Device.Present && isSameHardware(h.Device, d) {
			add(h.Device)
		}
	}
	return rivals
}

// isSameHardware does not go by paths alone, since the next stick gets those of one that is away.
func isSameHardware(away, present *Device) bool {
	a, b := away.Found.Identity, present.Found.Identity
	sameUnit := a == b || a.Serial != "" && a.Serial == b.Serial && !away.twin && !present.twin
	return slices.ContainsFunc(away.Found.Nodes, func(was discovery.Node) bool {
		return isPhysical(was.Path) && slices.ContainsFunc(present.Found.Nodes, func(is discovery.Node) bool {
			sameLink := was.StablePath != "" && was.StablePath == is.StablePath
			sameRole := was.Role != "" && was.Role == is.Role && a != api.Identity{}
			return sameLink || sameUnit && (was.Path == is.Path || sameRole)
		})
	})
}

// RoomIsKnown is false if d is away, and its hardware may have holders that Room does not count until it is back.
func (inv *Inventory) RoomIsKnown(d *Device) bool {
	if d.Present {
		return true
	}
	for h := range inv.holds {
		if other := h.Device; other.Config != d.Config && (other.Found.ID == "" || isSameHardware(d, other)) {
			return false
		}
	}
	return d.Found.ID != ""
}

// HasAnotherUser reports whether a present device other than d has a device file.
func (inv *Inventory) HasAnotherUser(hostPath string, d *Device) bool {
	return slices.ContainsFunc(inv.users[hostPath], func(user *Device) bool { return user != d })
}

// usersOf includes those of a directory that has the device file, and those of the device files in a directory.
func (inv *Inventory) usersOf(file discovery.Node) (users []*Device) {
	if !isPhysical(file.Path) {
		return nil
	}
	for at := file.Path; len(at) > 1; at = path.Dir(at) {
		users = append(users, inv.users[at]...)
	}
	if file.Common { // Every directory is.
		for at, below := range inv.users {
			if isBelow(at, file.Path) {
				users = append(users, below...)
			}
		}
	}
	return users
}

func isBelow(name, dir string) bool {
	return len(name) > len(dir) && name[len(dir)] == '/' && name[:len(dir)] == dir
}

// touchRivals has the devices whose room depends on d's holders refreshed along with the next device.
func (inv *Inventory) touchRivals(d *Device) {
	if len(d.holds) == 0 {
		return
	}
	for _, rival := range inv.rivals(d) {
		inv.pending.rivals.Add(rival)
		if len(rival.holds) > 0 {
			for _, other := range inv.rivals(rival) {
				inv.pending.rivals.Add(other)
			}
		}
	}
}

// Room is how many more holders d can take, and negative if it has too many. Each holder of one of its device files,
// through any Configuration, must be left with no more company than its own capacity allows.
func (inv *Inventory) Room(d *Device) int {
	if len(inv.holds)+len(inv.foreign) == 0 {
		return d.Config.Spec.Slots() - d.Holders()
	}
	room := inv.ownRoom(d)
	for _, rival := range inv.rivals(d) {
		if len(rival.holds) > 0 {
			room = min(room, inv.ownRoom(rival))
		}
	}
	if d.Config.replaced.Has(d) {
		return min(room, 0)
	}
	return room
}

func (inv *Inventory) ownRoom(d *Device) int {
	room := d.Config.Spec.Slots() - d.Holders() - len(inv.foreignHolders(d))
	for _, rival := range inv.rivals(d) {
		room -= len(rival.holds)
	}
	return room
}

// NoRoom explains a refusal. It also names those who hold d's device files through another Configuration or another plugin.
func (inv *Inventory) NoRoom(d *Device) error {
	var parts []string
	if d.Holders() > 0 {
		parts = append(parts, d.HolderNames())
	}
	for _, rival := range inv.rivals(d) {
		if len(rival.holds) > 0 {
			parts = append(parts, fmt.Sprintf("%s through Configuration %s", rival.HolderNames(), rival.Config.Key))
		}
	}
	for _, use := range inv.foreignHolders(d) {
		parts = append(parts, fmt.Sprintf("pod %s through %s", use.Pod, use.Resource))
	}
	return fmt.Errorf("%s on node %s has no free slot: its capacity is %d, and it is held by %s",
		d.Name, inv.options.Node, d.Config.Spec.Slots(), strings.Join(parts, ", "))
}

// overlap warns of a device file of d that another Configuration also hands out.
func (inv *Inventory) overlap(d *Device) string {
	for _, file := range d.Found.Nodes {
		for _, other := range inv.users[file.Path] {
			if other.Config != d.Config {
				return fmt.Sprintf("Configuration %s also matches %s, so the holders of each count against the capacity of both",
					other.Config.Key, file.Path)
			}
		}
	}
	return ""
}
