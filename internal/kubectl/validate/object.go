package validate

import (
	"cmp"
	"encoding/json"
	"fmt"
	"reflect"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/petiole/petiole/internal/base/yamlnode"
	"github.com/petiole/petiole/internal/discovery/details"
	"github.com/petiole/petiole/pkg/api"
)

// readObject takes a Configuration, unpacks a list, and counts anything else. implied is the kind that
// a list gives its items.
func (f *File) readObject(p part, node *yaml.Node, implied string) {
	node = yamlnode.Resolve(node)
	if yamlnode.IsNull(node) {
		return
	}
	line := p.offset + node.Line
	if node.Kind != yaml.MappingNode {
		f.fail(line, "this is no Kubernetes object: it must have apiVersion and kind, or be a List with items")
		return
	}
	pairs, err := yamlnode.Pairs(node, "an object")
	if err != nil {
		f.fail(p.explain(err))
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
		f.fail(line, "the object has no kind; for a Configuration, write kind: Configuration")
	case strings.HasSuffix(name, "List") && items != nil:
		if items.Kind != yaml.SequenceNode && !yamlnode.IsNull(items) {
			f.fail(p.offset+items.Line, "items must be a list")
			return
		}
		for _, item := range items.Content {
			f.readObject(p, item, strings.TrimSuffix(name, "List"))
		}
	case name == api.KindConfiguration && (ours || !strings.Contains(group, ".")):
		c := f.readConfiguration(p, node)
		if version != api.APIVersion && (implied == "" || version != "") {
			c.fail("apiVersion", fmt.Sprintf("is %s; it must be %s", details.Quote(version), api.APIVersion))
		}
	case ours && name != api.KindInstance && name != api.KindAgentStatus:
		line = p.offset + cmp.Or(top["kind"].Key, node).Line
		f.fail(line, fmt.Sprintf("kind: %s has no kind %s; did you mean %q?", api.Group, details.Quote(name), api.KindConfiguration))
	default:
		f.Skipped++
	}
}

func (f *File) readConfiguration(p part, node *yaml.Node) *Configuration {
	c := &Configuration{file: f.Name, part: p, fields: map[string]yamlnode.Pair{"": {Key: node, Value: node}}, unread: map[string]bool{}}
	f.Configurations = append(f.Configurations, c)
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
