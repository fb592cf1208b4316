package inventory

import (
	"fmt"
	"slices"
)

// useNodes enters a present device in the index of who has which host node.
func (inv *Inventory) useNodes(d *device) {
	for _, node := range d.found.Nodes {
		if node.Common {
			continue
		}
		inv.users[node.Path] = append(inv.users[node.Path], d)
		inv.dirty.configs.add(inv.users[node.Path][0].config.key)
	}
}

func (inv *Inventory) leaveNodes(d *device) {
	if !d.present {
		return
	}
	for _, node := range d.found.Nodes {
		users := inv.users[node.Path]
		at := slices.Index(users, d)
		if at < 0 {
			continue
		}
		users = slices.Delete(users, at, at+1)
		if inv.users[node.Path] = users; len(users) == 0 {
			delete(inv.users, node.Path)
			continue
		}
		// All the others' warnings name the first user, and the first one's names the second.
		if at > 0 {
			users = users[:1]
		}
		for _, other := range users {
			inv.dirty.configs.add(other.config.key)
		}
	}
}

// overlap warns of a node of d that another Configuration also hands out.
func (inv *Inventory) overlap(d *device) string {
	for _, node := range d.found.Nodes {
		for _, other := range inv.users[node.Path] {
			if !node.Common && other.config != d.config {
				return fmt.Sprintf("Configuration %s also matches %s; capacity is counted for each alone, so two pods can get the device",
					other.config.key, node.Path)
			}
		}
	}
	return ""
}
