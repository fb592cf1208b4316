//go:build linux

package replug

import (
	"fmt"
	"maps"
	"slices"

	"github.com/petiole/petiole/internal/contract/order"
	"github.com/petiole/petiole/internal/replug/rootfs"
)

// layout is where one container has its devices. It is saved, since the files that show it go with an unplug.
type layout struct {
	// Places are where the runtime put device files, and Added the paths that came later.
	Places []place  `json:"places"`
	Added  []string `json:"added,omitempty"`
}

// place is a path that leads to one part of a device for as long as its container runs.
type place struct {
	Device string       `json:"device"`
	Part   string       `json:"part"`
	Path   string       `json:"path"`
	Owner  rootfs.Owner `json:"owner"`
}

func (p place) isFor(file order.File) bool { return p.Device == file.Device && p.Part == file.Part }

// Check refuses a path that could climb.
func (l layout) Check() error {
	for _, path := range l.paths() {
		if !order.IsCleanPath(path) {
			return fmt.Errorf("%q is no path in a container", path)
		}
	}
	return nil
}

func (l layout) paths() []string {
	paths := slices.Clone(l.Added)
	for _, p := range l.Places {
		paths = append(paths, p.Path)
	}
	return paths
}

// learn finds where the runtime has put the candidates, and returns the numbers that it finds there. It also
// takes up the owners anew, since a container's start-up script may have changed them.
func (l *layout) learn(files *rootfs.Files, candidates []order.File, had []order.Number) (found []order.Number) {
	for i, p := range l.Places {
		if entry, _ := files.Look(p.Path); entry != nil && slices.Contains(had, entry.Number) {
			l.Places[i].Owner = entry.Owner
		}
	}
	for _, file := range candidates {
		if slices.Contains(l.paths(), file.Path) {
			continue
		}
		entry, _ := files.Look(file.Path) // If a file is needed there, making it gives the same error.
		if entry != nil && entry.Number.Known() && (file.Number == entry.Number || !file.Number.Known()) {
			l.Places = append(l.Places, place{Device: file.Device, Part: file.Part, Path: file.Path, Owner: entry.Owner})
			found = append(found, entry.Number)
		}
	}
	return found
}

// assign gives each present part the paths that it had at the container's start, and its present one if that is free.
// libusb needs the latter. The error names a part that has got no path.
func (l *layout) assign(files *rootfs.Files, present []order.File, user rootfs.Owner) (wanted map[string]rootfs.Entry, homeless error) {
	l.passOn(present)
	wanted = map[string]rootfs.Entry{}
	for _, file := range present {
		for _, p := range l.Places {
			if p.isFor(file) {
				wanted[p.Path] = rootfs.Entry{Number: file.Number, Owner: p.Owner}
			}
		}
	}
	for _, file := range present {
		placed := slices.ContainsFunc(slices.Collect(maps.Values(wanted)), func(entry rootfs.Entry) bool { return entry.Number == file.Number })
		if _, taken := wanted[file.Path]; !taken && l.add(files, file.Path, !placed) {
			wanted[file.Path] = rootfs.Entry{Number: file.Number, Owner: l.ownerFor(file, user)}
		} else if !placed {
			homeless = fmt.Errorf("another device has the path %s", file.Path)
		}
	}
	return wanted, homeless
}

// passOn gives the place of a part that is gone to a new part of the same device that wants its path. An edit may have renamed the parts.
func (l *layout) passOn(present []order.File) {
	for _, file := range present {
		at := slices.IndexFunc(l.Places, func(p place) bool { return p.Device == file.Device && p.Path == file.Path })
		isNew := !slices.ContainsFunc(l.Places, func(p place) bool { return p.isFor(file) })
		if at >= 0 && isNew && !slices.ContainsFunc(present, l.Places[at].isFor) {
			l.Places[at].Part = file.Part
		}
	}
}

// add reports whether a further path may be used. Another plugin's device file stays, and so does anything else, unless the path is needed.
func (l *layout) add(files *rootfs.Files, path string, needed bool) bool {
	if slices.Contains(l.paths(), path) {
		return slices.Contains(l.Added, path)
	}
	entry, err := files.Look(path)
	if entry != nil && entry.Number.Known() || !needed && (entry != nil || err != nil) {
		return false
	}
	l.Added = append(l.Added, path)
	return true
}

// ownerFor is that of the same part, or else of another part of the device.
func (l *layout) ownerFor(file order.File, fallback rootfs.Owner) rootfs.Owner {
	owner := fallback
	for _, p := range slices.Backward(l.Places) {
		if p.isFor(file) {
			return p.Owner
		}
		if p.Device == file.Device {
			owner = p.Owner
		}
	}
	return owner
}

// release returns the paths that must now be empty, and forgets those among them that were added.
func (l *layout) release(wanted map[string]rootfs.Entry) []string {
	isWanted := func(path string) bool {
		_, found := wanted[path]
		return found
	}
	unwanted := slices.DeleteFunc(l.paths(), isWanted)
	l.Added = slices.DeleteFunc(l.Added, func(path string) bool { return !isWanted(path) })
	return unwanted
}
