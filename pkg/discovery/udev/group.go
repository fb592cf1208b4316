package udev

import (
	"cmp"
	"slices"

	"github.com/petiole/petiole/internal/discovery/host/sysfs"
)

// kind is how a device came about. It decides which of Akri's variables the device has.
type kind int

const (
	// single is one device file, or none.
	single kind = iota
	// recursive is the work of groupRecursive.
	recursive
	// whole is a USB unit, or a match without a device file, with the device files below it.
	whole
)

// group is the entries of one device.
type group struct {
	// top gives the device its ID and identity.
	top   *sysfs.Entry
	files []*sysfs.Entry
	kind  kind
	// parts are the groups that were folded into this one, or dropped in its favour. The main one is first.
	parts []group
	// interfaces are the network interfaces that the device stands for.
	interfaces []*sysfs.Entry
}

func (g group) equal(other group) bool {
	return g.top == other.top && g.kind == other.kind && slices.Equal(g.files, other.files) &&
		slices.Equal(g.interfaces, other.interfaces) && slices.EqualFunc(g.parts, other.parts, group.equal)
}

func (g group) version() uint64 {
	version := g.top.Version
	for _, e := range g.files {
		version = max(version, e.Version)
	}
	return version
}

func hasDeviceFile(e *sysfs.Entry) bool { return e.DeviceFile != "" }

// groups turns the matches into devices, in a stable order. No device file is in two of them.
func (s *search) groups() (groups []group, warnings []string) {
	byTop := make(map[*sysfs.Entry]group, len(s.matches))
	add := func(top *sysfs.Entry, kind kind, files ...*sysfs.Entry) {
		byTop[top] = group{top: top, kind: kind, files: append(byTop[top].files, files...)}
	}
	var tops map[*sysfs.Entry]bool
	if s.grouped {
		tops = s.recursiveTops()
	}
	for e, wholeUnit := range s.matches {
		if wholeUnit {
			add(e, whole, e.DeviceFiles()...)
			continue
		}
		top, files, ok := s.standsFor(e)
		switch {
		case !ok:
		case s.grouped:
			for above := range e.Lineage() {
				if tops[above] {
					top = above
				}
			}
			add(top, recursive, files...)
		case top.DeviceFile == "" && len(files) > 0:
			add(top, whole, files...)
		default:
			add(top, single, files...)
		}
	}
	groups = make([]group, 0, len(byTop))
	s.tops = reordered(s.tops, byTop)
	for _, top := range s.tops {
		g := byTop[top]
		slices.SortFunc(g.files, byPath)
		g.files = slices.Compact(g.files)
		g.interfaces = s.interfaces(top)
		groups = append(groups, g)
	}
	return s.foldUnits(groups)
}

// reordered returns the keys of byTop by path. It starts from their last order, since one plug changes little.
func reordered(last []*sysfs.Entry, byTop map[*sysfs.Entry]group) []*sysfs.Entry {
	known := make(map[*sysfs.Entry]bool, len(last))
	tops := slices.DeleteFunc(last, func(top *sysfs.Entry) bool {
		known[top] = true
		return byTop[top].top == nil
	})
	for top := range byTop {
		if !known[top] {
			at, _ := slices.BinarySearchFunc(tops, top, byPath)
			tops = slices.Insert(tops, at, top)
		}
	}
	return tops
}

func byPath(a, b *sysfs.Entry) int { return sysfs.Compare(a.Path, b.Path) }

// recursiveTops returns the entries that gather the matches below them. For a match without a device file that
// is its nearest ancestor with one, as in Akri, so that devices keep their bounds and their names.
func (s *search) recursiveTops() map[*sysfs.Entry]bool {
	tops := make(map[*sysfs.Entry]bool, len(s.matches))
	for e := range s.matches {
		if !s.inWholeUnit(e) {
			tops[cmp.Or(e.Nearest(hasDeviceFile), e)] = true
		}
	}
	return tops
}

func (s *search) inWholeUnit(e *sysfs.Entry) bool { return s.matches[e.Unit()] }

// standsFor returns the device files that a match brings, and the entry that names them. ok is false if other
// matches bring all that it would.
func (s *search) standsFor(e *sysfs.Entry) (top *sysfs.Entry, files []*sysfs.Entry, ok bool) {
	if s.inWholeUnit(e) {
		return nil, nil, false
	}
	if hasDeviceFile(e) {
		return e, []*sysfs.Entry{e}, true
	}
	anyBelow := false
	e.Walk(func(at *sysfs.Entry) bool {
		anyBelow = anyBelow || hasDeviceFile(at)
		if hasDeviceFile(at) && s.owningMatch(at) == e {
			files = append(files, at)
		}
		return true
	})
	if anyBelow {
		return e, files, len(files) > 0
	}
	if above := e.Nearest(hasDeviceFile); above != nil {
		return above, []*sysfs.Entry{above}, s.owningMatch(above) == nil
	}
	return e, nil, !s.shadowed(e)
}

// owningMatch returns the nearest match without a device file that stands for an unmatched device file, or nil.
func (s *search) owningMatch(file *sysfs.Entry) *sysfs.Entry {
	if s.matched(file) || s.inWholeUnit(file) {
		return nil
	}
	return file.Nearest(func(at *sysfs.Entry) bool { return !hasDeviceFile(at) && s.matched(at) })
}

// shadowed reports whether e only duplicates a matched sibling that has a device file, as the kernel's old
// gpiochip712 does /dev/gpiochip0. A pod that drew it from the pool would get nothing.
func (s *search) shadowed(e *sysfs.Entry) bool {
	return e.Parent != nil && slices.ContainsFunc(e.Parent.Children, func(sibling *sysfs.Entry) bool {
		return hasDeviceFile(sibling) && sibling.Subsystem == e.Subsystem && s.matched(sibling)
	})
}
