package validate

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"reflect"
	"regexp"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/petiole/petiole/internal/base/text"
	"github.com/petiole/petiole/internal/base/yamlnode"
	"github.com/petiole/petiole/internal/discovery/details"
	"github.com/petiole/petiole/pkg/api"
)

// MaxFileBytes is the largest file.
const MaxFileBytes = 16 << 20

const maxMessageBytes = 2000

var (
	separator = regexp.MustCompile(`^---\s*(?:\s#.*)?$`)
	// NodeBytes makes a bomb of empty values run out as quickly as one of long values.
	limits = yamlnode.Limits{Depth: 100, Keys: 5_000, Bytes: 2 * MaxFileBytes, NodeBytes: 16}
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

// Result is what one or more files hold.
type Result struct {
	Configurations []*Configuration
	Problems       Problems
	// Skipped counts the objects of other kinds.
	Skipped int

	file string
}

// Load returns a file as clean UTF-8, whichever encoding its byte order mark names.
func Load(source io.Reader) (string, error) {
	content, err := io.ReadAll(io.LimitReader(source, MaxFileBytes+1))
	if err != nil {
		return "", err
	}
	if len(content) > MaxFileBytes {
		return "", fmt.Errorf("the file is larger than %d MiB; split it", MaxFileBytes>>20)
	}
	content, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), content)
	return yamlnode.Clean(string(content)), err
}

// Read never fails: what cannot be read is among the Problems, or among those of its Configuration.
func Read(name string, source io.Reader) *Result {
	r := &Result{file: name}
	content, err := Load(source)
	if err != nil {
		r.fail(0, err.Error())
		return r
	}
	// As in kubectl, each part is parsed alone, so one syntax error hides no other document.
	lines, start := strings.Split(content, "\n"), 0
	for i, line := range lines {
		if separator.MatchString(line) {
			r.readPart(part{lines: append(lines[start:i:i], ""), offset: start})
			start = i + 1
		}
	}
	r.readPart(part{lines: lines[start:], offset: start})
	return r
}

func (r *Result) fail(line int, message string) {
	r.Problems = append(r.Problems, Problem{File: r.file, Line: line, Message: message})
}

// part is the text between two separators. Its nodes count lines from its own start.
type part struct {
	lines  []string
	offset int
}

func (r *Result) readPart(p part) {
	if p.onlyDirectives() {
		return
	}
	for root, fault := range yamlnode.Documents(strings.Join(p.lines, "\n")) {
		switch {
		case fault != nil:
			r.fail(p.explain(fault))
		case limits.Check(root) != nil:
			const tooLarge = "the document is too large: with aliases written out, the limits are %d levels, %d keys in a mapping and %d MiB"
			r.fail(p.offset+root.Line, fmt.Sprintf(tooLarge, limits.Depth, limits.Keys, limits.Bytes>>20))
		default:
			r.readObject(p, root, "")
		}
	}
}

func (p part) onlyDirectives() bool {
	for _, line := range p.lines {
		line = strings.TrimSpace(line)
		if line != "" && line != "..." && line[0] != '#' && !strings.HasPrefix(line, "%YAML") {
			return false
		}
	}
	return true
}

// explain gives an error of yamlnode its line in the file, and a hint if a common mistake is near.
func (p part) explain(err error) (line int, message string) {
	if repeated, ok := errors.AsType[*yamlnode.RepeatedKeyError](err); ok {
		key := repeated.Second
		err = yamlnode.At(key).Errorf("mapping key %q already defined at line %d", key.Value, p.offset+repeated.First.Line)
	}
	fault := yamlnode.AsError(err)
	line, message = fault.Line, "not valid YAML: "+fault.Message
	// The library may name the line before the fault, or the one after.
	for i := max(line-2, 0); i < len(p.lines) && (line == 0 || i <= line); i++ {
		if hint := cmp.Or(yamlnode.Hint(p.lines[i]), encodingHint(p.lines[i])); hint != "" {
			return p.offset + i + 1, message + "; " + hint
		}
	}
	return p.offset + max(line, 1), message
}

func encodingHint(line string) string {
	rest := strings.TrimLeft(line, " ")
	switch {
	case strings.HasPrefix(rest, "\u00a0"), strings.Contains(rest, ":\u00a0"), strings.HasPrefix(rest, "-\u00a0"):
		return "replace the line's no-break spaces with plain ones"
	case strings.ToValidUTF8(rest, "") != rest:
		return "save the file as UTF-8"
	case strings.ContainsRune(rest, 0):
		return "save the file as UTF-8, without NUL bytes"
	}
	return ""
}

// readObject takes a Configuration, unpacks a list, and counts anything else. implied is the kind that
// a list gives its items.
func (r *Result) readObject(p part, node *yaml.Node, implied string) {
	node = yamlnode.Resolve(node)
	if yamlnode.IsNull(node) {
		return
	}
	line := p.offset + node.Line
	if node.Kind != yaml.MappingNode {
		r.fail(line, "this is no Kubernetes object: it must have apiVersion and kind, or be a List with items")
		return
	}
	pairs, err := yamlnode.Pairs(node, "an object")
	if err != nil {
		r.fail(p.explain(err))
		return
	}
	top := map[string]yamlnode.Pair{}
	for _, pair := range pairs {
		top[pair.Key.Value] = pair
	}
	version, name, items := textOf(top["apiVersion"].Value), cmp.Or(textOf(top["kind"].Value), implied), top["items"].Value
	group, _, _ := strings.Cut(version, "/")
	misspelt := details.Nearest(group, []string{api.Group}) != "" && len(group) <= len(api.Group)+2
	ours := misspelt || strings.EqualFold(strings.TrimSpace(group), api.Group)
	switch {
	case name == "":
		r.fail(line, "the object has no kind; for a Configuration, write kind: Configuration")
	case strings.HasSuffix(name, "List") && items != nil:
		if items.Kind != yaml.SequenceNode && !yamlnode.IsNull(items) {
			r.fail(p.offset+items.Line, "items must be a list")
			return
		}
		for _, item := range items.Content {
			r.readObject(p, item, strings.TrimSuffix(name, "List"))
		}
	case name == api.KindConfiguration && (ours || !strings.Contains(group, ".")):
		c := r.readConfiguration(p, node)
		if version != api.APIVersion && (implied == "" || version != "") {
			c.fail("apiVersion", fmt.Sprintf("is %s; it must be %s", details.Quote(version), api.APIVersion))
		}
	case ours && name != api.KindInstance && name != api.KindAgentStatus:
		line = p.offset + cmp.Or(top["kind"].Key, node).Line
		r.fail(line, fmt.Sprintf("kind: %s has no kind %s; did you mean %q?", api.Group, details.Quote(name), api.KindConfiguration))
	default:
		r.Skipped++
	}
}

func (r *Result) readConfiguration(p part, node *yaml.Node) *Configuration {
	c := &Configuration{file: r.file, part: p, fields: map[string]yamlnode.Pair{"": {Key: node, Value: node}}, unread: map[string]bool{}}
	r.Configurations = append(r.Configurations, c)
	content, err := json.Marshal(c.decode(node, reflect.TypeFor[api.Configuration](), ""))
	if err == nil {
		err = json.Unmarshal(content, &c.Object)
	}
	if err != nil {
		c.fail("", "cannot be read: "+err.Error())
	}
	c.Object.Namespace = cmp.Or(c.Object.Namespace, "default")
	return c
}

// textOf is empty for a value that is missing or null.
func textOf(value *yaml.Node) string {
	if value == nil || yamlnode.IsNull(value) {
		return ""
	}
	return value.Value
}
