package manifest

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/petiole/petiole/internal/discovery/details"
	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/discovery"
)

const detailsField = "spec.discoveryHandler.discoveryDetails"

var placedWarning = regexp.MustCompile(`(?s)^line (\d+)(?:, column (\d+))?: (.*)$`)

// Configuration is an object with the places of its fields.
type Configuration struct {
	// Object lacks the fields that could not be read. Its namespace is "default" if the file has none.
	Object   api.Configuration
	Findings []Finding

	file   string
	part   part
	fields map[string]entry
	// unread and misspelt fields have a finding already, so their absence needs no other.
	unread   map[string]bool
	misspelt []string
}

// Place is the file and line where the object starts.
func (c *Configuration) Place() string { return fmt.Sprintf("%s:%d", c.file, c.line("")) }

// Fail notes a fault in a field, such as spec.capacity.
func (c *Configuration) Fail(field, message string) { c.note(field, message, false) }

// Warn is Fail for what leaves the Configuration valid.
func (c *Configuration) Warn(field, message string) { c.note(field, message, true) }

func (c *Configuration) note(field, message string, warning bool) {
	if field != "" {
		message = field + ": " + message
	}
	c.Findings = append(c.Findings, Finding{File: c.file, Line: c.line(field), Warning: warning, Message: message})
}

func (c *Configuration) refuse(field, message string) {
	c.Fail(field, message)
	c.unread[field] = true
}

func parent(field string) string { return field[:max(0, strings.LastIndexAny(field, ".["))] }

// line is that of the field, or else of the nearest one around it.
func (c *Configuration) line(field string) int {
	for c.fields[field].value == nil {
		field = parent(field)
	}
	return c.part.offset + c.fields[field].line
}

func (c *Configuration) explained(field string) bool {
	for ; field != ""; field = parent(field) {
		if c.unread[field] || c.fields[field].value == nil && slices.Contains(c.misspelt, field) {
			return true
		}
	}
	return false
}

// Validate adds what the API server would say of the metadata, and the agent of the spec. A handler that
// is not among handlers is only a warning, since it may be an external one.
func (c *Configuration) Validate(handlers discovery.Handlers) {
	meta := &c.Object.ObjectMeta
	if meta.Name == "" && meta.GenerateName != "" {
		meta.Name = meta.GenerateName + "xxxxx"
	}
	for _, fault := range apivalidation.ValidateObjectMeta(meta, true, apivalidation.NameIsDNSSubdomain, field.NewPath("metadata")) {
		if !c.explained(fault.Field) {
			c.Fail(fault.Field, fault.ErrorBody())
		}
	}
	warnings, faults := handlers.Validate(&c.Object.Spec)
	for _, warning := range warnings {
		placed := details.Error{Message: warning}
		if match := placedWarning.FindStringSubmatch(warning); match != nil {
			placed.Line, _ = strconv.Atoi(match[1])
			placed.Column, _ = strconv.Atoi(match[2])
			placed.Message = match[3]
		}
		c.noteInDetails(placed, true)
	}
	for _, fault := range faults {
		switch placed, isPlaced := errors.AsType[*details.Error](fault.Err); {
		case c.explained(fault.Field):
		case errors.Is(fault, discovery.ErrNoHandler):
			c.Warn(fault.Field, notBuiltIn(c.Object.Spec.DiscoveryHandler.Name, handlers))
		case isPlaced:
			if len(warnings) > 0 { // Each has a line of its own here.
				placed.Message, _, _ = strings.Cut(placed.Message, " ("+warnings[0])
			}
			c.noteInDetails(*placed, false)
		default:
			c.Fail(fault.Field, fault.Err.Error())
		}
	}
}

func notBuiltIn(name string, handlers discovery.Handlers) string {
	message := details.Quote(name) + " is not built in, so it must be an external handler, and its details are not checked"
	var names []string
	for known := range handlers {
		names = append(names, known)
	}
	slices.Sort(names)
	if nearest := details.Nearest(name, names); nearest != "" {
		message += fmt.Sprintf("; did you mean %q?", nearest)
	}
	return message
}

// noteInDetails moves a place within the details to its place in the file. Only a literal block
// keeps its lines; of any other string, the message tells the place within.
func (c *Configuration) noteInDetails(placed details.Error, warning bool) {
	node := c.fields[detailsField].value
	if placed.Line == 0 || node == nil || node.Style&yaml.LiteralStyle == 0 {
		c.note(detailsField, placed.Error(), warning)
		return
	}
	header, inner := c.part.offset+node.Line, strings.Split(strings.TrimRight(node.Value, "\n"), "\n")
	line := min(placed.Line, len(inner))
	finding := Finding{File: c.file, Line: header + line, Warning: warning, Message: "discoveryDetails: " + shiftOtherLine(placed.Message, header)}
	if at := node.Line + line - 1; placed.Column > 0 && at < len(c.part.lines) {
		if indent, same := strings.CutSuffix(c.part.lines[at], inner[line-1]); same {
			finding.Column = len(indent) + placed.Column
		}
	}
	c.Findings = append(c.Findings, finding)
}
