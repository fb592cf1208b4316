package details

import (
	"strconv"

	"github.com/petiole/petiole/internal/base/text"
	"github.com/petiole/petiole/internal/base/yamlnode"
)

const maxQuotedBytes = 80

type (
	// Error is a fault or a warning in the details.
	Error = yamlnode.Error
	// Position is a place in the details' own text. An exported struct field of this type needs no tag,
	// and receives the place of the struct's mapping.
	Position = yamlnode.Position
)

// Checker is a handler whose warnings keep their positions, so that a file's line can be shown for each.
type Checker interface {
	// Check is the handler's Validate, with warnings as errors. One that has a position is an *Error.
	Check(details string) (warnings []error, err error)
}

// AsText turns the results of Check into those of Validate.
func AsText(warnings []error, err error) ([]string, error) {
	var texts []string
	for _, warning := range warnings {
		texts = append(texts, warning.Error())
	}
	return texts, err
}

// Text is a string that knows where it was written. Line is 0 if it was not.
type Text struct {
	Position
	Value string
	// start is the column of Value's first character, if the line has Value letter for letter.
	start int
}

// Within returns the place of Value's character at column, or the Text's own if escapes or line
// breaks hide that.
func (t Text) Within(column int) Position {
	if t.start == 0 {
		return t.Position
	}
	return Position{Line: t.Line, Column: t.start + column - 1}
}

// Missing is the error for absent settings, which have no place.
func Missing(message string) error { return &Error{Message: message} }

// Quote makes a value short and safe enough for a message.
func Quote(value string) string { return strconv.Quote(text.Cut(value, maxQuotedBytes)) }
