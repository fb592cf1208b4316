package manifest

import (
	"cmp"
	"encoding/json"
	"fmt"
	"reflect"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/petiole/petiole/internal/discovery/details"
	"github.com/petiole/petiole/pkg/api"
)

// readObject takes a Configuration, unpacks a list, and counts anything else. implied is the kind that
// a list gives its items.
func (f *File) readObject(p part, node *yaml.Node, implied string) {
	node = resolve(node)
	if isNull(node) {
		return
	}
	line := p.offset + node.Line
	if node.Kind != yaml.MappingNode {
		f.fail(line, "this is no Kubernetes object: it must have apiVersion and kind, or be a List with items")
		return
	}
	entries, err := entriesOf(node)
	if err != nil {
		f.fail(p.explain(err, node.Line))
		return
	}
	var version, kind entry
	var items *yaml.Node
	for _, e := range entries {
		switch e.key {
		case "apiVersion":
			version = e
		case "kind":
			kind = e
		case "items":
			items = e.value
		}
	}
	group, _, _ := strings.Cut(version.text(), "/")
	ours := strings.EqualFold(strings.TrimSpace(group), api.Group) || details.Nearest(group, []string{api.Group}) != "" && len(group) <= len(api.Group)+2
	switch name := cmp.Or(kind.text(), implied); {
	case name == "":
		f.fail(line, "the object has no kind; for a Configuration, write kind: Configuration")
	case strings.HasSuffix(name, "List") && items != nil:
		if items.Kind != yaml.SequenceNode && !isNull(items) {
			f.fail(p.offset+items.Line, "items must be a list")
			return
		}
		for _, item := range items.Content {
			f.readObject(p, item, strings.TrimSuffix(name, "List"))
		}
	case name == api.KindConfiguration && (ours || !strings.Contains(group, ".")):
		c := f.readConfiguration(p, node)
		if version.text() != api.APIVersion && (implied == "" || version.text() != "") {
			c.Fail("apiVersion", fmt.Sprintf("is %s; it must be %s", details.Quote(version.text()), api.APIVersion))
		}
	case ours && name != api.KindInstance && name != api.KindAgentStatus:
		f.fail(p.offset+kind.line, fmt.Sprintf("kind: %s has no kind %s; did you mean %q?", api.Group, details.Quote(name), api.KindConfiguration))
	default:
		f.Skipped++
	}
}

func (f *File) readConfiguration(p part, node *yaml.Node) *Configuration {
	c := &Configuration{file: f.Name, part: p, fields: map[string]entry{"": {line: node.Line, value: node}}, unread: map[string]bool{}}
	f.Configurations = append(f.Configurations, c)
	content, err := json.Marshal(c.convert(node, reflect.TypeFor[api.Configuration](), ""))
	if err == nil {
		err = json.Unmarshal(content, &c.Object)
	}
	if err != nil {
		c.Fail("", "cannot be read: "+err.Error())
	}
	c.Object.Namespace = cmp.Or(c.Object.Namespace, "default")
	return c
}

// entry is one key of a mapping.
type entry struct {
	key   string
	line  int
	value *yaml.Node
}

func (e entry) text() string {
	if e.value == nil || isNull(e.value) {
		return ""
	}
	return e.value.Value
}

func resolve(node *yaml.Node) *yaml.Node {
	for node.Alias != nil {
		node = node.Alias
	}
	return node
}

func isNull(node *yaml.Node) bool { return node.Kind == yaml.ScalarNode && node.ShortTag() == "!!null" }

// entriesOf leaves merges and repeated keys to the library. The entries are in no order.
func entriesOf(mapping *yaml.Node) ([]entry, error) {
	lines := map[string]int{}
	for i := 0; i < len(mapping.Content); i += 2 {
		key := resolve(mapping.Content[i])
		if key.Kind != yaml.ScalarNode {
			return nil, fmt.Errorf("line %d: a key must be plain text; is this a template that was not filled in?", key.Line)
		}
		lines[key.Value] = key.Line
	}
	var values map[string]yaml.Node
	if err := mapping.Decode(&values); err != nil {
		return nil, err
	}
	entries := make([]entry, 0, len(values))
	for key, value := range values {
		entries = append(entries, entry{key: key, line: cmp.Or(lines[key], value.Line), value: resolve(&value)})
	}
	return entries, nil
}
