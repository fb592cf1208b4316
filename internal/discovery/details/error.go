package details

import (
	"fmt"
	"strconv"

	"go.yaml.in/yaml/v3"

	"github.com/petiole/petiole/internal/base/text"
)

const maxQuotedBytes = 80

// Error is a fault in the details. Line and Column count from 1 within the details' own text, and
// are 0 where unknown.
type Error struct {
	Line, Column int
	Message      string
}

func (e *Error) Error() string {
	switch {
	case e.Line == 0:
		return e.Message
	case e.Column == 0:
		return fmt.Sprintf("line %d: %s", e.Line, e.Message)
	}
	return fmt.Sprintf("line %d, column %d: %s", e.Line, e.Column, e.Message)
}

// Position is a place in the details. An exported struct field of this type needs no tag, and
// receives the place of the struct's mapping.
type Position struct{ Line, Column int }

func at(node *yaml.Node) Position { return Position{Line: node.Line, Column: node.Column} }

// Errorf returns an *Error at p.
func (p Position) Errorf(format string, args ...any) error {
	return &Error{Line: p.Line, Column: p.Column, Message: fmt.Sprintf(format, args...)}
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
