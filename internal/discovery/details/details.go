// Package details decodes a Configuration's discoveryDetails into a handler's own struct.
package details

import (
	"errors"
	"fmt"
	"io"
	"reflect"
	"regexp"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/petiole/petiole/internal/base/text"
	"github.com/petiole/petiole/pkg/api"
)

const (
	// MaxDepth is how deep lists and mappings may nest.
	MaxDepth = 32
	// MaxExpandedBytes bounds the details with their aliases written out.
	MaxExpandedBytes = 4 * api.MaxDetailsBytes

	maxWarnings     = 20
	maxMessageBytes = 400
)

var (
	yamlMessage = regexp.MustCompile(`(?s)^(?:yaml: )?(?:line (\d+): )?(.*)$`)
	// Text copied from a web page often has no-break spaces where YAML needs plain ones.
	layout = regexp.MustCompile(`(?m)^[ \x{a0}-]*(\w+:[ \x{a0}]+)?`)
)

// Mode says what becomes of text that may have been meant to narrow a match, and cannot be honoured.
type Mode int

const (
	// Strict refuses it. Only the misspelling of a field with the tag option "harmless" is a warning.
	Strict Mode = iota
	// Lenient warns of it. It is for what another program reads, and for discovery: a saved spec that is
	// refused by now offers nothing, but its holders' links must still follow their devices.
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
// The error is an *[Error].
func Decode[T any](source string, mode Mode) (T, []string, error) {
	var value T
	if len(source) > api.MaxDetailsBytes {
		return value, nil, Position{}.Errorf("the details have %d bytes; the limit is %d", len(source), api.MaxDetailsBytes)
	}
	source = clean(source)
	root, err := parse(source)
	if err != nil || root == nil {
		return value, nil, err
	}
	budget := MaxExpandedBytes
	if err := measure(root, 0, &budget); err != nil {
		return value, nil, err
	}
	d := decoder{lines: strings.Split(source, "\n"), lenient: mode == Lenient}
	err = d.decode(root, reflect.ValueOf(&value).Elem(), "")
	if extra := d.unknown - maxWarnings; extra > 0 {
		d.warnings = append(d.warnings, fmt.Sprintf("and %d more unknown keys", extra))
	}
	return value, d.warnings, err
}

func clean(source string) string {
	source = strings.TrimRight(strings.TrimPrefix(source, "\ufeff"), "\x00\x1a")
	source = strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(source)
	if !strings.Contains(source, "\u00a0") {
		return source
	}
	return layout.ReplaceAllStringFunc(source, func(s string) string { return strings.ReplaceAll(s, "\u00a0", " ") })
}

// parse returns the one document that is not empty, or nil.
func parse(source string) (*yaml.Node, error) {
	var root *yaml.Node
	documents := yaml.NewDecoder(strings.NewReader(source))
	for {
		var document yaml.Node
		switch err := documents.Decode(&document); {
		case errors.Is(err, io.EOF):
			return root, nil
		case err != nil:
			return nil, syntaxError(err, source)
		case len(document.Content) == 0 || isNull(document.Content[0]):
		case root != nil:
			return nil, at(document.Content[0]).Errorf("a second YAML document starts here; remove the --- before it")
		default:
			root = document.Content[0]
		}
	}
}

func syntaxError(err error, source string) error {
	parts := yamlMessage.FindStringSubmatch(err.Error())
	line, _ := strconv.Atoi(parts[1])
	message := "not valid YAML: " + text.Printable(text.Cut(parts[2], maxMessageBytes))
	for i, content := range strings.Split(source, "\n") {
		rest := strings.TrimLeft(content, " ")
		switch start := (Position{Line: i + 1, Column: len(content) - len(rest) + 1}); {
		case strings.HasPrefix(rest, "\t"):
			return start.Errorf("%s; indent with spaces, not tabs", message)
		case strings.HasPrefix(rest, "```"):
			return start.Errorf("%s; remove the Markdown fences", message)
		}
	}
	if strings.Contains(parts[2], "anchor") || strings.Contains(parts[2], "alphabetic") {
		message += "; put a value that starts with * or & in single quotes"
	}
	if line == 0 && !strings.Contains(strings.TrimSpace(source), "\n") {
		line = 1
	}
	return Position{Line: line}.Errorf("%s", message)
}

// measure follows aliases, so it also ends a cycle or a bomb.
func measure(node *yaml.Node, depth int, budget *int) error {
	if depth > MaxDepth {
		return at(node).Errorf("nested more than %d levels deep", MaxDepth)
	}
	*budget -= 1 + len(node.Value)
	if *budget < 0 {
		return at(node).Errorf("aliases expand to more than %d bytes", MaxExpandedBytes)
	}
	if node.Alias != nil {
		return measure(node.Alias, depth+1, budget)
	}
	for _, child := range node.Content {
		if err := measure(child, depth+1, budget); err != nil {
			return err
		}
	}
	return nil
}
