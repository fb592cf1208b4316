package multicast

import (
	"fmt"
	"slices"

	"github.com/petiole/petiole/internal/base/text"
)

const (
	maxNotes     = 10
	maxNoteBytes = 500
)

// Notes makes lines about devices fit for a status: few, short, printable and in a steady order.
func Notes(lines []string) []string {
	slices.Sort(lines)
	lines = slices.Compact(lines)
	var notes []string
	for _, line := range lines[:min(len(lines), maxNotes)] {
		notes = append(notes, text.Cut(text.Printable(line), maxNoteBytes))
	}
	if len(lines) > maxNotes {
		notes = append(notes, fmt.Sprintf("and %d more", len(lines)-maxNotes))
	}
	return notes
}
