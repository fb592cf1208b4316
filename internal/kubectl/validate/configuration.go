package validate

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/petiole/petiole/internal/base/yamlnode"
	"github.com/petiole/petiole/internal/discovery/details"
	"github.com/petiole/petiole/internal/kubectl/manifest"
	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/discovery"
)

const detailsField = "spec.discoveryHandler.discoveryDetails"

// Configuration is an object with the places of its fields.
type Configuration struct {
	// Object lacks the fields that could not be read. Its namespace is "default" if the file has none.
	Object   api.Configuration
	Problems manifest.Problems

	file  string
	start int
	// namespace is as written.
	namespace string
	document  *manifest.Document
	// fields are by path, such as spec.capacity. For the object itself and for a list item, Key is the value too.
	fields map[string]yamlnode.Pair
	// unread and misspelt fields have a problem already, so their absence needs no other.
	unread   map[string]bool
	misspelt []string
}

// Place is the file and line where the object starts.
func (c *Configuration) Place() string { return fmt.Sprintf("%s:%d", c.file, c.start) }

// fail notes a fault in a field, such as spec.capacity.
func (c *Configuration) fail(field, message string) { c.note(field, message, false) }

// warn is fail for what leaves the Configuration valid.
func (c *Configuration) warn(field, message string) { c.note(field, message, true) }

func (c *Configuration) note(field, message string, warning bool) {
	if field != "" {
		message = field + ": " + message
	}
	if !c.Problems.Full() {
		c.Problems = append(c.Problems, manifest.Problem{File: c.file, Line: c.line(field), Warning: warning, Message: message})
	}
}

func (c *Configuration) refuse(field, message string) {
	c.fail(field, message)
	c.unread[field] = true
}

func parent(field string) string { return field[:max(0, strings.LastIndexAny(field, ".["))] }

// line is that of the field, or else of the nearest one around it.
func (c *Configuration) line(field string) int {
	for c.fields[field].Value == nil {
		field = parent(field)
	}
	return c.fields[field].Key.Line
}

// explained reports whether the field, or one around it, has a problem already.
func (c *Configuration) explained(field string) bool {
	for ; field != ""; field = parent(field) {
		if c.unread[field] || c.fields[field].Value == nil && slices.Contains(c.misspelt, field) {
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
			c.fail(fault.Field, fault.ErrorBody())
		}
	}
	if own := c.Object.Spec.PerDeviceResources; own != nil && *own && c.Object.Spec.UsesDRA() {
		c.warn("spec.perDeviceResources", "it has no effect with allocation: DRA, where a claim selects one device by its attributes")
	}
	chosen := c.Object.Spec.DiscoveryHandler
	if checker, ok := handlers[chosen.Name].(details.Checker); ok {
		warnings, _ := checker.Check(chosen.DiscoveryDetails) // Its error is among the faults below.
		for _, warning := range warnings {
			c.noteInDetails(yamlnode.AsError(warning), true)
		}
	}
	_, faults := handlers.Validate(&c.Object.Spec)
	for _, fault := range faults {
		switch {
		case c.explained(fault.Field):
		case errors.Is(fault, discovery.ErrNoHandler):
			c.warn(fault.Field, notBuiltIn(chosen.Name, handlers))
		case fault.Field == detailsField:
			c.noteInDetails(yamlnode.AsError(fault.Err), false)
		default:
			c.fail(fault.Field, fault.Err.Error())
		}
	}
	c.checkBroker()
}

func notBuiltIn(name string, handlers discovery.Handlers) string {
	message := details.Quote(name) + " is not built in, so it must be an external handler, and its details are not checked"
	if nearest := details.Nearest(name, slices.Sorted(maps.Keys(handlers))); nearest != "" {
		message += fmt.Sprintf("; did you mean %q?", nearest)
	}
	return message
}

// noteInDetails turns a position within the details into one in the file. Only a literal block keeps
// its lines; for any other string, the message gives the position within the string.
func (c *Configuration) noteInDetails(fault *yamlnode.Error, warning bool) {
	node := c.fields[detailsField].Value
	if fault.Line == 0 || node == nil || node.Style&yaml.LiteralStyle == 0 {
		c.note(detailsField, fault.Error(), warning)
		return
	}
	header, inner := node.Line, strings.Split(strings.TrimRight(node.Value, "\n"), "\n")
	line := min(fault.Line, len(inner))
	problem := manifest.Problem{File: c.file, Line: header + line, Warning: warning, Message: "discoveryDetails: " + fault.Text(header)}
	if fault.Column > 0 {
		if indent, same := strings.CutSuffix(c.document.Line(header+line), inner[line-1]); same {
			problem.Column = len(indent) + fault.Column
		}
	}
	c.Problems = append(c.Problems, problem)
}
