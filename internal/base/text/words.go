package text

import (
	"fmt"
	"slices"
	"strings"
)

// Count is "1 slot" or "2 slots".
func Count(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprint(n, " ", noun)
}

// Some names the first few of a list in sorted order, however long it is.
func Some(names []string) string {
	const shown = 3
	names = slices.Sorted(slices.Values(names))
	if len(names) > shown {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:shown], ", "), len(names)-shown)
	}
	return strings.Join(names, ", ")
}

// First returns up to limit items, followed by one that counts the rest, as in "and 2 more".
func First(items []string, limit int) []string {
	if len(items) <= limit {
		return items
	}
	return append(items[:limit:limit], fmt.Sprintf("and %d more", len(items)-limit))
}

// Split reads a flag's list, which has commas or spaces between its words.
func Split(list string) []string { return strings.Fields(strings.ReplaceAll(list, ",", " ")) }
