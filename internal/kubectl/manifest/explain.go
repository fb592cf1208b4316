package manifest

import (
	"cmp"
	"encoding/json"
	"errors"
	"strings"

	"github.com/petiole/petiole/internal/base/yamlnode"
)

// Explain turns an error of yamlnode about one of the document's nodes into a problem.
func (d *Document) Explain(err error) Problem {
	line, message := d.source.explain(err)
	return Problem{File: d.File, Line: line, Message: message}
}

// explain adds a hint if a common mistake is near.
func (p piece) explain(err error) (line int, message string) {
	if repeated, ok := errors.AsType[*yamlnode.RepeatedKeyError](err); ok {
		key := repeated.Second
		err = yamlnode.At(key).Errorf("mapping key %q already defined at line %d", key.Value, repeated.First.Line)
	}
	fault := yamlnode.AsError(err)
	line, message = max(fault.Line, p.line), "not valid YAML: "+fault.Message
	switch {
	case p.json:
		return line, "not valid JSON: " + fault.Message
	case p.item && strings.Contains(fault.Message, "unknown anchor"):
		return line, message + "; a List of this size is read item by item, so an alias must be in the item of its anchor"
	case strings.Contains(fault.Message, "escape") && json.Valid([]byte(p.content())):
		return line, message + "; kubectl reads JSON as JSON only from the start of a file, without a comment or --- before it"
	}
	// The library may name the line before the fault, or the one after.
	for number, text := range p.lines() {
		if fault.Line > 0 && number > fault.Line+1 {
			break
		}
		if number < fault.Line-1 {
			continue
		}
		if hint := cmp.Or(yamlnode.Hint(text), hintFor(text)); hint != "" {
			return number, message + "; " + hint
		}
	}
	return line, message
}

func hintFor(line string) string {
	rest := strings.TrimLeft(line, " ")
	switch {
	case strings.HasPrefix(rest, "\u00a0"), strings.Contains(rest, ":\u00a0"), strings.HasPrefix(rest, "-\u00a0"):
		return "replace the line's no-break spaces with plain ones"
	case strings.ToValidUTF8(rest, "") != rest:
		return "save the file as UTF-8"
	case strings.ContainsRune(rest, 0):
		return "save the file as UTF-8, without NUL bytes"
	case strings.HasPrefix(rest, "// "):
		return "remove the comment, since JSON has none"
	case strings.Contains(rest, "{{PLACEHOLDER}}:"):
		return `write "{{PLACEHOLDER}}" in quotes`
	}
	return ""
}
