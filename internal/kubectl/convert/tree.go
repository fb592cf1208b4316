package convert

import (
	"maps"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/petiole/petiole/internal/base/yamlnode"
	"github.com/petiole/petiole/internal/kubectl/manifest"
)

// tree is YAML whose parts may come from several files. Its methods take nil for what is missing.
type tree struct {
	node *yaml.Node
	// from is what the node's lines count from.
	from   origin
	fields map[string]*tree
	items  []*tree
}

func newTree(node *yaml.Node, from origin) *tree {
	if node == nil || yamlnode.IsNull(node) {
		return nil
	}
	t := &tree{node: node, from: from}
	if node.Kind == yaml.MappingNode {
		t.fields = map[string]*tree{}
	}
	for _, pair := range manifest.Pairs(node) {
		t.fields[pair.Key.Value] = newTree(pair.Value, from)
	}
	for _, item := range manifest.Items(node) {
		t.items = append(t.items, newTree(item, from))
	}
	return t
}

func (t *tree) get(keys ...string) *tree {
	for _, key := range keys {
		if t == nil {
			return nil
		}
		t = t.fields[key]
	}
	return t
}

func (t *tree) text(keys ...string) string {
	if value := t.get(keys...); value != nil {
		return value.node.Value
	}
	return ""
}

// list takes a single value for a list of one, as charts do.
func (t *tree) list(keys ...string) []*tree {
	switch value := t.get(keys...); {
	case value == nil:
		return nil
	case value.node.Kind == yaml.SequenceNode:
		return slices.DeleteFunc(slices.Clone(value.items), func(item *tree) bool { return item == nil })
	default:
		return []*tree{value}
	}
}

func (t *tree) keys() []string {
	if t == nil {
		return nil
	}
	return slices.Sorted(maps.Keys(t.fields))
}

func (t *tree) at() origin { return t.from.at(yamlnode.At(t.node)) }

// inside is what the lines of a string's own text count from.
func (t *tree) inside() origin {
	at := t.at()
	at.ownLines = t.from.ownLines && t.node.Style == yaml.LiteralStyle
	return at
}

// merge lays over on t, as Helm and MicroShift do: mappings are merged, and anything else is replaced.
func (t *tree) merge(over *tree) *tree {
	if t == nil || over == nil || t.fields == nil || over.fields == nil {
		return over
	}
	merged := &tree{node: over.node, from: over.from, fields: maps.Clone(t.fields)}
	for key, value := range over.fields {
		merged.fields[key] = t.fields[key].merge(value)
	}
	return merged
}

// parse reads YAML or JSON that is held in a string. Like the plugins, it reads only the first document.
func (r *report) parse(from origin, source string) *tree {
	for d, problem := range manifest.Read("", strings.NewReader(source)) {
		if problem != nil {
			r.fail(from.at(yamlnode.Position{Line: problem.Line}), "%s", problem.Message)
			return nil
		}
		return newTree(d.Root, from)
	}
	return nil
}

func (t *tree) size() int {
	if t == nil {
		return 0
	}
	size := 1
	for _, child := range append(slices.Collect(maps.Values(t.fields)), t.items...) {
		size += child.size()
	}
	return size
}
