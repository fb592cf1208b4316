//go:build linux

package replug

import (
	"errors"
	"maps"
	"slices"

	"github.com/petiole/petiole/internal/contract/order"
	"github.com/petiole/petiole/internal/replug/rootfs"
)

func (k *keeper) isPlace(path string) bool {
	return slices.ContainsFunc(k.result.Places, func(place order.Place) bool { return place.Path == path })
}

// findPlaces learns where the runtime has put the devices, and with which owners.
func (k *keeper) findPlaces(files *rootfs.Files, p plan) {
	for _, file := range p.likeliestFirst(k.process.Started) {
		if k.isPlace(file.Path) || slices.Contains(k.result.Added, file.Path) {
			continue
		}
		entry, _ := files.Look(file.Path) // If a file is needed there, making it gives the same error.
		if entry == nil || !entry.Number.Known() || file.Number.Known() && file.Number != entry.Number {
			continue
		}
		k.result.Places = append(k.result.Places, order.Place{Device: file.Device, Part: file.Part, Path: file.Path, Owner: entry.Owner})
		k.noteNumber(entry.Number)
	}
}

// noteOwners takes up what the container's own start-up script may have changed since.
func (k *keeper) noteOwners(files *rootfs.Files) {
	k.result.Places = slices.Clone(k.result.Places)
	for i, place := range k.result.Places {
		if entry, _ := files.Look(place.Path); entry != nil && slices.Contains(k.result.Numbers, entry.Number) {
			k.result.Places[i].Owner = entry.Owner
		}
	}
}

// wantedFiles gives each present part the paths that it had at the container's start, and its present one if that is free.
// libusb needs the latter.
func (k *keeper) wantedFiles(files *rootfs.Files, p plan) map[string]rootfs.Entry {
	wanted := map[string]rootfs.Entry{}
	for _, file := range p.present {
		placed := false
		for _, place := range k.result.Places {
			if place.IsFor(file) {
				wanted[place.Path], placed = rootfs.Entry{Number: file.Number, Owner: place.Owner}, true
			}
		}
		if _, taken := wanted[file.Path]; taken || k.isPlace(file.Path) {
			continue
		}
		if !slices.Contains(k.result.Added, file.Path) {
			// Another plugin's device file stays, and so does anything else that the device can do without.
			if entry, err := files.Look(file.Path); entry != nil && entry.Number.Known() || placed && (entry != nil || err != nil) {
				continue
			}
			k.result.Added = append(k.result.Added, file.Path)
		}
		wanted[file.Path] = rootfs.Entry{Number: file.Number, Owner: k.ownerFor(file)}
	}
	return wanted
}

// ownerFor is that of the same part, or else of another part of the device.
func (k *keeper) ownerFor(file order.File) order.Owner {
	owner := k.process.User()
	for _, place := range slices.Backward(k.result.Places) {
		if place.IsFor(file) {
			return place.Owner
		}
		if place.Device == file.Device {
			owner = place.Owner
		}
	}
	return owner
}

func (k *keeper) setFiles(files *rootfs.Files, wanted map[string]rootfs.Entry) (err error) {
	for _, path := range slices.Sorted(maps.Keys(wanted)) {
		entry, failure := files.Look(path)
		if failure == nil && (entry == nil || entry.Number != wanted[path].Number) {
			failure = files.Put(path, wanted[path])
		}
		if failure != nil && err == nil {
			err = errors.New("no device file can be made at " + failure.Error())
		}
	}
	paths := slices.Clone(k.result.Added)
	for _, place := range k.result.Places {
		paths = append(paths, place.Path)
	}
	for _, path := range paths {
		if _, isWanted := wanted[path]; isWanted {
			continue
		}
		if entry, _ := files.Look(path); entry != nil && slices.Contains(k.result.Numbers, entry.Number) {
			_ = files.Remove(path) // It is the rules that keep it from being opened.
		}
		k.result.Added = slices.DeleteFunc(k.result.Added, func(added string) bool { return added == path })
	}
	return err
}
