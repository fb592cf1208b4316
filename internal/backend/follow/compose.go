package follow

import (
	"maps"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/petiole/petiole/internal/backend/cdi"
	"github.com/petiole/petiole/internal/contract/order"
	"github.com/petiole/petiole/internal/inventory"
	"github.com/petiole/petiole/pkg/api"
)

// confirmation is how long a handler has to tell of a new device file by itself, and then the time between looks for its answer.
const confirmation = 500 * time.Millisecond

// newcomer is a device file that has appeared at a device's path, and of which no scan has told.
type newcomer struct {
	since time.Time
	// listings is the device's count when a fresh scan was asked for.
	listings uint64
	asked    bool
}

// compose returns the order that follows g's.
func (o *Orders) compose(g *grant, delivery *inventory.Delivery) *order.Order {
	before := g.written
	next := &order.Order{Grant: delivery.Grant, PodUID: delivery.PodUID, Containers: delivery.Containers}
	if before != nil {
		next.Former, next.Changed, next.Replugs = slices.Clone(before.Former), before.Changed, maps.Clone(before.Replugs)
		if delivery.PodUID == "" {
			next.Grant, next.PodUID, next.Containers = before.Grant, before.PodUID, before.Containers
		}
	}
	next.Files = o.presentFiles(g, delivery)
	now := max(o.options.Uptime(), next.Changed+1)
	if before == nil {
		noteEarlierLoss(next, delivery, now)
	} else {
		next.Files = append(next.Files, o.leftByAnEdit(g, next.Files)...)
		noteChanges(before, next, now)
	}
	for _, file := range next.Former {
		if file.HostPath != "" {
			g.dirs = append(g.dirs, path.Dir(file.HostPath)) // Another device may take its number.
		}
	}
	return next
}

// presentFiles reads the numbers from the host. A file that is not its device's alone, such as a bus's directory, never goes stale.
func (o *Orders) presentFiles(g *grant, delivery *inventory.Delivery) (files []order.File) {
	g.dirs = nil
	newcomers, sightings := g.newcomers, map[*inventory.Device]uint64{}
	g.newcomers = nil
	for _, placed := range delivery.Files {
		d := placed.Device
		if placed.Common || !d.Present || d.Found.Shared {
			continue
		}
		sightings[d] = d.Sightings
		expanded, dirs := cdi.Expand(o.options.Root, cdi.File{HostPath: placed.Path, ContainerPath: placed.At})
		g.dirs = append(g.dirs, dirs...)
		for _, one := range expanded {
			file := order.File{
				Device: d.Key().String(), Part: placed.Role + strings.TrimPrefix(one.ContainerPath, path.Clean(placed.At)),
				Path: path.Clean(one.ContainerPath), Permissions: placed.Permissions, HostPath: one.HostPath, Rule: ruleOf(d.ListedBy),
			}
			file.Number, file.Inode = order.OnHost(o.options.Root, file.HostPath)
			if file.Number.Known() && inventory.BelowDev(file.HostPath) && o.isDevices(g, d, file, newcomers) {
				files = append(files, file)
			}
		}
	}
	g.sightings = sightings
	return files
}

// isDevices reports whether a file that has just been read is known to be d's. The inventory may be behind the
// host, where another device may have taken the path. So a new file counts only on the word of a new scan.
func (o *Orders) isDevices(g *grant, d *inventory.Device, file order.File, newcomers map[order.File]newcomer) bool {
	if g.written != nil && slices.ContainsFunc(g.written.Files, file.SamePlug) {
		return true
	}
	if d.Found.Attachment != "" { // It has another name after each plug.
		if _, _, err := o.options.Root.Resolve(d.Found.Attachment, nil); err != nil {
			return false
		}
	}
	now := o.options.Now()
	n, seen := newcomers[file]
	switch {
	case g.sightings[d] != d.Sightings, n.asked && d.Listings != n.listings:
		return true
	case !seen:
		n.since = now
	case !n.asked && now.Sub(n.since) >= confirmation:
		n.asked, n.listings = true, d.Listings
		o.options.Inventory.AskAgain(d.Config)
	}
	if g.newcomers == nil {
		g.newcomers = map[order.File]newcomer{}
	}
	g.newcomers[file] = n
	o.lookAgainAt(now.Add(confirmation))
	return false
}

func ruleOf(spec *api.ConfigurationSpec) string {
	const ruleBytes = 4
	if spec == nil {
		return ""
	}
	return api.Digest(spec.DiscoveryHandler.Name+" "+spec.DiscoveryHandler.DiscoveryDetails, "", ruleBytes)
}

// leftByAnEdit returns the files that are still plugged in, and that only a change of the Configuration has taken
// from their device. A running pod keeps those.
func (o *Orders) leftByAnEdit(g *grant, present []order.File) (left []order.File) {
	for _, file := range g.written.Files {
		at := slices.IndexFunc(g.holds, func(h *inventory.Hold) bool { return h.Device.Key().String() == file.Device })
		if at < 0 || slices.ContainsFunc(present, file.SamePart) {
			continue
		}
		d := g.holds[at].Device
		if !d.Present && d.ListedBy != nil {
			file.Rule = ruleOf(d.ListedBy) // A scan that changed nothing has not rewritten the order.
		}
		if (!d.Config.Serving() || ruleOf(d.Config.Spec) != file.Rule) && file.StillPlugged(o.options.Root) {
			left = append(left, file)
			g.dirs = append(g.dirs, path.Dir(file.HostPath))
		}
	}
	return left
}

// noteEarlierLoss is for a device that was unplugged before any order was kept, such as before an upgrade.
func noteEarlierLoss(first *order.Order, delivery *inventory.Delivery, now order.Uptime) {
	for _, placed := range delivery.Files {
		lost := slices.ContainsFunc(delivery.Holds, func(h *inventory.Hold) bool {
			return h.Device == placed.Device && mayHaveFiles(h) && (!h.Device.Present || h.Changed())
		})
		if lost && !placed.Common {
			first.Former = append(first.Former, order.File{Device: placed.Device.Key().String(), Part: placed.Role, Path: path.Clean(placed.At), Until: now})
			first.Changed = now
		}
	}
}

// noteChanges makes former files of those that have gone, and counts the devices that are back.
func noteChanges(before, next *order.Order, now order.Uptime) {
	for _, file := range before.Files {
		if slices.ContainsFunc(next.Files, file.SamePlug) {
			continue
		}
		// One entry for each number and path bounds the list, however often a device flaps.
		next.Former = slices.DeleteFunc(next.Former, func(old order.File) bool {
			return old.SamePart(file) && old.Number == file.Number && old.Path == file.Path
		})
		file.Until, file.Rule = now, ""
		next.Former, next.Changed = append(next.Former, file), now
	}
	for _, file := range next.Files {
		if slices.ContainsFunc(before.Files, file.SamePlug) {
			continue
		}
		next.Changed = now
		// A file that no order has had may only have been late after a reboot, when no container had it.
		if slices.ContainsFunc(next.Former, func(old order.File) bool { return old.SamePart(file) && old.Number.Known() }) {
			if next.Replugs == nil {
				next.Replugs = map[string]int32{}
			}
			next.Replugs[file.Device] = before.Replugs[file.Device] + 1
		}
	}
}
