// Package set has a set whose zero value is ready for use, and costs nothing while it is empty.
package set

// Of is a set of T.
type Of[T comparable] map[T]struct{}

// Add puts items in the set.
func (s *Of[T]) Add(items ...T) {
	for _, item := range items {
		if *s == nil {
			*s = Of[T]{}
		}
		(*s)[item] = struct{}{}
	}
}

// Has reports whether item is in the set.
func (s Of[T]) Has(item T) bool {
	_, found := s[item]
	return found
}
