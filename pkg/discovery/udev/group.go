package udev

import (
	"cmp"
	"slices"

	"github.com/petiole/petiole/internal/discovery/host/sysfs"
)

// kind is how a device came about. It decides which of Akri's variables the device has.
type kind int

const (
	// single is one node, or none.
	single kind = iota
	// recursive is the work of groupRecursive.
	recursive
	// whole is a USB unit, or a match without a node, with the nodes below it.
	whole
)

// group is the entries of one device.
type group struct {
	// top gives the device its ID and identity.
	top   *sysfs.Entry
	nodes []*sysfs.Entry
	kind  kind
}

func (g group) version() uint64 {
	version := g.top.Version
	for _, e := range g.nodes {
		version = max(version, e.Version)
	}
	return version
}

func hasNode(e *sysfs.Entry) bool { return e.Node != "" }

// groups turns the matches into devices, in a stable order. No node is in two of them.
func (s *search) groups() []group {
	byTop := make(map[*sysfs.Entry]group, len(s.matches))
	add := func(top *sysfs.Entry, kind kind, nodes ...*sysfs.Entry) {
		byTop[top] = group{top: top, kind: kind, nodes: append(byTop[top].nodes, nodes...)}
	}
	var tops map[*sysfs.Entry]bool
	if s.grouped {
		tops = s.recursiveTops()
	}
	for e, wholeUnit := range s.matches {
		if wholeUnit {
			add(e, whole, e.Nodes()...)
			continue
		}
		top, nodes, ok := s.standsFor(e)
		switch {
		case !ok:
		case s.grouped:
			for above := range e.Lineage() {
				if tops[above] {
					top = above
				}
			}
			add(top, recursive, nodes...)
		case top.Node == "" && len(nodes) > 0:
			add(top, whole, nodes...)
		default:
			add(top, single, nodes...)
		}
	}
	groups := make([]group, 0, len(byTop))
	s.tops = reordered(s.tops, byTop)
	for _, top := range s.tops {
		g := byTop[top]
		slices.SortFunc(g.nodes, byPath)
		g.nodes = slices.Compact(g.nodes)
		groups = append(groups, g)
	}
	return groups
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

// recursiveTops returns the entries that gather the matches below them. For a match without a node that
// is its nearest ancestor with one, as in Akri, so that devices keep their bounds and their names.
func (s *search) recursiveTops() map[*sysfs.Entry]bool {
	tops := make(map[*sysfs.Entry]bool, len(s.matches))
	for e := range s.matches {
		if !s.inWholeUnit(e) {
			tops[cmp.Or(e.Nearest(hasNode), e)] = true
		}
	}
	return tops
}

func (s *search) inWholeUnit(e *sysfs.Entry) bool { return s.matches[e.Unit()] }

// standsFor returns the nodes that a match brings, and the entry that names them. ok is false if other
// matches bring all that it would.
func (s *search) standsFor(e *sysfs.Entry) (top *sysfs.Entry, nodes []*sysfs.Entry, ok bool) {
	if s.inWholeUnit(e) {
		return nil, nil, false
	}
	if hasNode(e) {
		return e, []*sysfs.Entry{e}, true
	}
	anyBelow := false
	e.Walk(func(at *sysfs.Entry) bool {
		anyBelow = anyBelow || hasNode(at)
		if hasNode(at) && s.heir(at) == e {
			nodes = append(nodes, at)
		}
		return true
	})
	if anyBelow {
		return e, nodes, len(nodes) > 0
	}
	if above := e.Nearest(hasNode); above != nil {
		return above, []*sysfs.Entry{above}, s.heir(above) == nil
	}
	return e, nil, !s.shadowed(e)
}

// heir returns the nearest match without a node that stands for an unmatched node, or nil.
func (s *search) heir(node *sysfs.Entry) *sysfs.Entry {
	if s.matched(node) || s.inWholeUnit(node) {
		return nil
	}
	return node.Nearest(func(at *sysfs.Entry) bool { return !hasNode(at) && s.matched(at) })
}

// shadowed reports whether e is only another face of a matched node beside it, as the kernel's old
// gpiochip712 is of /dev/gpiochip0. A pod that drew it from the pool would get nothing.
func (s *search) shadowed(e *sysfs.Entry) bool {
	if e.Parent == nil {
		return false
	}
	for sibling := range e.Parent.Children() {
		if hasNode(sibling) && sibling.Subsystem == e.Subsystem && s.matched(sibling) {
			return true
		}
	}
	return false
}
