package pass

import "maps"

// Notes carry values from one pass to the next, for as long as each pass asks for them. The zero value is ready for use.
type Notes[K comparable, V any] struct {
	values map[K]*V
	asked  map[K]bool
}

// Of returns a note, which starts as the zero value, and keeps it for the next pass.
func (n *Notes[K, V]) Of(key K) *V {
	if n.values == nil {
		n.values, n.asked = map[K]*V{}, map[K]bool{}
	}
	if n.values[key] == nil {
		n.values[key] = new(V)
	}
	n.asked[key] = true
	return n.values[key]
}

// Peek returns a copy of a note, and does not keep it.
func (n *Notes[K, V]) Peek(key K) (note V) {
	if found := n.values[key]; found != nil {
		return *found
	}
	return note
}

// Prune ends a pass. It drops the notes that the pass did not ask for, except those that keep, if set, returns true for.
func (n *Notes[K, V]) Prune(keep func(*V) bool) {
	maps.DeleteFunc(n.values, func(key K, note *V) bool { return !n.asked[key] && (keep == nil || !keep(note)) })
	clear(n.asked)
}
