package multicast

import (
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
	var notes []string
	for _, line := range text.First(slices.Compact(lines), maxNotes) {
		notes = append(notes, text.Cut(text.Printable(line), maxNoteBytes))
	}
	return notes
}
