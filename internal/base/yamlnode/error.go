package yamlnode

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"

	"go.yaml.in/yaml/v3"
)

// Position is a place in a YAML text. Line and Column count from 1, and are 0 where unknown.
type Position struct{ Line, Column int }

// At returns where a node starts.
func At(node *yaml.Node) Position { return Position{Line: node.Line, Column: node.Column} }

// Errorf returns an *Error at p.
func (p Position) Errorf(format string, args ...any) error {
	return &Error{Position: p, Message: fmt.Sprintf(format, args...)}
}

// Error is a fault or a warning, with its place.
type Error struct {
	Position
	Message string
	// OtherLine, if set, is a second line whose number completes Message.
	OtherLine int
}

// Text is the message without its place, for YAML that starts after linesBefore lines of a file.
func (e *Error) Text(linesBefore int) string {
	if e.OtherLine == 0 {
		return e.Message
	}
	return e.Message + " " + strconv.Itoa(linesBefore+e.OtherLine)
}

func (e *Error) Error() string {
	switch {
	case e.Line == 0:
		return e.Text(0)
	case e.Column == 0:
		return fmt.Sprintf("line %d: %s", e.Line, e.Text(0))
	}
	return fmt.Sprintf("line %d, column %d: %s", e.Line, e.Column, e.Text(0))
}

// AsError returns the *Error within err, or else one that has err's message and no position.
func AsError(err error) *Error {
	if positioned, ok := errors.AsType[*Error](err); ok {
		return positioned
	}
	return &Error{Message: err.Error()}
}

var libraryMessage = regexp.MustCompile(`(?s)^(?:yaml: )?(?:unmarshal errors:\s*)?(?:line (\d+): )?(.*)$`)

// FromLibrary converts an error of the YAML library, which gives its line only as text.
func FromLibrary(err error) *Error {
	parts := libraryMessage.FindStringSubmatch(err.Error())
	line, _ := strconv.Atoi(parts[1]) // It is 0 if there is none.
	return &Error{Position: Position{Line: line}, Message: parts[2]}
}
