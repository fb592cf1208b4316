package manifest

import (
	"strconv"

	"github.com/petiole/petiole/internal/base/text"
)

const (
	maxMessageBytes = 2000
	maxProblems     = 1_000
)

// Problem is a fault or a warning. Line and Column count from 1, and are 0 where unknown.
type Problem struct {
	File         string
	Line, Column int
	Warning      bool
	Message      string
}

// String has the form that editors know, and is safe to print.
func (p Problem) String() string {
	place, severity := p.File, "error"
	if p.Line > 0 {
		place += ":" + strconv.Itoa(p.Line)
	}
	if p.Column > 0 {
		place += ":" + strconv.Itoa(p.Column)
	}
	if p.Warning {
		severity = "warning"
	}
	return text.Printable(place + ": " + severity + ": " + text.Cut(p.Message, maxMessageBytes))
}

// Problems are in the order in which to show them.
type Problems []Problem

// Errors counts those that are not warnings.
func (p Problems) Errors() (count int) {
	for _, problem := range p {
		if !problem.Warning {
			count++
		}
	}
	return count
}

// Full reports whether there are so many that it is time to stop reading.
func (p Problems) Full() bool { return len(p) >= maxProblems }

// Cut ends a full list with an error, since what was not read may have one.
func (p Problems) Cut() Problems {
	if !p.Full() {
		return p
	}
	last := Problem{File: p[maxProblems-1].File, Message: "there are " + strconv.Itoa(maxProblems) + " problems or more, so the rest was not read"}
	return append(p[:maxProblems:maxProblems], last)
}
