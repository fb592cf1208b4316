// Package details decodes a Configuration's discoveryDetails into a handler's own struct.
package details

import (
	"reflect"
	"regexp"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/petiole/petiole/internal/base/text"
	"github.com/petiole/petiole/internal/base/yamlnode"
	"github.com/petiole/petiole/pkg/api"
)

const (
	maxWarnings     = 20
	maxMessageBytes = 400
	maxQuotedBytes  = 80
)

var (
	limits = yamlnode.Limits{Depth: 32, Keys: api.MaxDetailsBytes, Bytes: 4 * api.MaxDetailsBytes, NodeBytes: 1}
	// indentation matches the start of a line, where text from a web page often has no-break spaces for plain ones.
	indentation = regexp.MustCompile(`(?m)^[ \x{a0}-]*(\w+:[ \x{a0}]+)?`)
)

// Mode says what to do with an unknown key. It may have been meant to narrow a match, so ignoring it is a risk.
type Mode int

const (
	// Strict refuses it. Only the misspelling of a field with the tag option "harmless" is a warning.
	Strict Mode = iota
	// Lenient warns of it. It is for another program's settings, and for discovery, which must keep the
	// holders' links up to date even if a newer release refuses their Configuration's saved spec.
	Lenient
)

// Decode reads source into a T, which is a struct whose fields have yaml tags.
//
// Fields may be strings, booleans, signed integers, [Text], [Position], and slices, string-keyed
// maps, pointers and structs of these. Strings are kept as typed, so 0403 stays "0403". A null is the
// same as an absent key or item. A single value may stand for a list of one. A list that is present
// but empty is not nil. A single value may stand for a struct, if a field has the tag option "short".
//
// The tag option "commas" marks a list whose items may hold commas, and so need quotes within [ ].
//
// The error and each warning is an *[Error].
func Decode[T any](source string, mode Mode) (value T, warnings []error, err error) {
	if len(source) > api.MaxDetailsBytes {
		return value, nil, Position{}.Errorf("the details have %d bytes; the limit is %d", len(source), api.MaxDetailsBytes)
	}
	source = indentation.ReplaceAllStringFunc(yamlnode.Clean(source), func(s string) string { return strings.ReplaceAll(s, "\u00a0", " ") })
	root, err := parse(source)
	if err != nil || root == nil {
		return value, nil, err
	}
	return decodeRoot[T](decoder{mode: mode, subject: "the details", lines: strings.Split(source, "\n")}, root)
}

// DecodeNode is a lenient [Decode] for another program's settings, which the caller has parsed and held to
// its own limits.
func DecodeNode[T any](root *yaml.Node) (value T, warnings []error, err error) {
	return decodeRoot[T](decoder{mode: Lenient, subject: "the settings"}, root)
}

func decodeRoot[T any](d decoder, root *yaml.Node) (value T, warnings []error, err error) {
	err = d.decode(root, reflect.ValueOf(&value).Elem(), "")
	if extra := d.unknown - maxWarnings; extra > 0 {
		d.warnings = append(d.warnings, Position{}.Errorf("and %d more unknown keys", extra))
	}
	return value, d.warnings, err
}

// parse returns the one document that is not empty, or nil.
func parse(source string) (root *yaml.Node, err error) {
	for document, fault := range yamlnode.Documents(source) {
		if fault != nil {
			return nil, syntaxError(fault, source)
		}
		if root != nil {
			return nil, yamlnode.At(document).Errorf("a second YAML document starts here; remove the --- before it")
		}
		root = document
	}
	if root == nil {
		return nil, nil
	}
	return root, limits.Check(root)
}

func syntaxError(fault *Error, source string) error {
	message := "not valid YAML: " + text.Printable(text.Cut(fault.Message, maxMessageBytes))
	for i, line := range strings.Split(source, "\n") {
		if hint := yamlnode.Hint(line); hint != "" {
			indent := len(line) - len(strings.TrimLeft(line, " "))
			return Position{Line: i + 1, Column: indent + 1}.Errorf("%s; %s", message, hint)
		}
	}
	// The library has no typed errors, and this only adds advice.
	if strings.Contains(fault.Message, "anchor") || strings.Contains(fault.Message, "alphabetic") {
		message += "; put a value that starts with * or & in single quotes"
	}
	if fault.Line == 0 && !strings.Contains(strings.TrimSpace(source), "\n") {
		fault.Line = 1
	}
	return fault.Errorf("%s", message)
}

type (
	// Error is a fault or a warning in the details.
	Error = yamlnode.Error
	// Position is a place in the details' own text. An exported struct field of this type needs no tag,
	// and receives the place of the struct's mapping.
	Position = yamlnode.Position
)

// Text is a string that knows where it was written. Line is 0 if it was not.
type Text struct {
	Position
	Value string
	// start is the column of Value's first character, if the line has Value letter for letter.
	start int
}

// Word returns Value without the space around it.
func (t Text) Word() string { return strings.TrimSpace(t.Value) }

// Within returns the place of Value's character at column, or the Text's own if escapes or line
// breaks hide that.
func (t Text) Within(column int) Position {
	if t.start == 0 {
		return t.Position
	}
	return Position{Line: t.Line, Column: t.start + column - 1}
}

// Quote makes a value short and safe enough for a message.
func Quote(value string) string { return strconv.Quote(text.Cut(value, maxQuotedBytes)) }
