package manifest

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"

	"github.com/petiole/petiole/internal/base/yamlnode"
)

// onlyRoot is nil unless the piece is one document within the limits.
func onlyRoot(p piece) (only *yaml.Node) {
	for root, fault := range p.roots() {
		if fault != nil || only != nil || new(allowanceFor(p.text)).check(root) != nil {
			return nil
		}
		only = root
	}
	return only
}

func spell(node *yaml.Node) string {
	node = yamlnode.Resolve(node)
	if node.Kind == yaml.ScalarNode {
		return fmt.Sprintf("%q", node.Value)
	}
	var parts []string
	for _, child := range node.Content {
		parts = append(parts, spell(child))
	}
	return fmt.Sprint(node.Kind, parts)
}

// A List that is too large to parse whole may be refused, but must never give other items than a small one.
func FuzzASplitListHasTheSameItems(f *testing.F) {
	f.Add("apiVersion: v1\nitems:\n- kind: A\n  text: |\n    - a\n# between\n-\n  kind: B\nkind: List\nmetadata: {}\n")
	f.Add("kind: 'AList' # all\nitems: # these\n  - {a: 1}\n  - b: [1,\n      2]\n")
	f.Add(`{"items": [{"a": [1, "]"]}, {}], "kind": "List", "x": {"items": [1]}}`)
	f.Fuzz(func(t *testing.T, source string) {
		whole := piece{text: yamlnode.Clean(source), line: 1}
		if value, err := whole.scanner().value(); err == nil {
			whole = value
		}
		root, split := onlyRoot(whole), whole.splitList()
		if len(Pairs(root)) == 0 || split.count == 0 || !strings.HasSuffix(split.kind, "List") {
			return
		}
		var got, want []string
		for _, item := range split.items {
			parsed := onlyRoot(item)
			if parsed == nil {
				return
			}
			got = append(got, spell(parsed))
		}
		for _, item := range Items(root, "items") {
			want = append(want, spell(item))
		}
		if !slices.Equal(got, want) || split.kind != Text(root, "kind") {
			t.Errorf("split, it is a %s of %s; whole, a %s of %s", split.kind, got, Text(root, "kind"), want)
		}
	})
}

func countNodes(node *yaml.Node) int {
	count := 1
	for _, child := range node.Content {
		count += countNodes(child)
	}
	return count
}

// The limit on memory rests on this.
func FuzzMarksBoundTheNodes(f *testing.F) {
	f.Add("a: {b, c: [d, ? e]}\nf:\n- - &g\n  -\t*g\n")
	f.Add("-\u0085-\u2028- a\n--- b\n--- c")
	f.Fuzz(func(t *testing.T, source string) {
		p, marks, nodes := piece{text: yamlnode.Clean(source)}, 0, 0
		for line := range strings.Lines(p.text) {
			marks += marksIn(line)
		}
		for root, fault := range p.roots() {
			if fault == nil {
				nodes += countNodes(root)
			}
		}
		if nodes > 3*marks+1 {
			t.Errorf("%d marks give %d nodes", marks, nodes)
		}
	})
}
