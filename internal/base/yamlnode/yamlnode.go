// Package yamlnode reads YAML as a tree of nodes, for decoders that must name the line of each fault.
// The YAML library's own decoding errors have no column, and name Go types.
package yamlnode

import (
	"errors"
	"io"
	"iter"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// Files that were concatenated have a byte order mark at the start of a line.
var lineEnds = strings.NewReplacer("\r\n\ufeff", "\n", "\r\ufeff", "\n", "\n\ufeff", "\n", "\r\n", "\n", "\r", "\n")

// Clean removes byte order marks and trailing padding, and ends each line with \n.
func Clean(source string) string {
	return lineEnds.Replace(strings.TrimRight(strings.TrimPrefix(source, "\ufeff"), "\x00\x1a"))
}

// Documents yields the root of each document that is not empty. It ends after a syntax error.
func Documents(source string) iter.Seq2[*yaml.Node, *Error] {
	return func(yield func(*yaml.Node, *Error) bool) {
		decoder := yaml.NewDecoder(strings.NewReader(source))
		for {
			var document yaml.Node
			err := decoder.Decode(&document)
			if errors.Is(err, io.EOF) {
				return
			}
			if err != nil {
				yield(nil, FromLibrary(err))
				return
			}
			if len(document.Content) > 0 && !IsNull(document.Content[0]) && !yield(document.Content[0], nil) {
				return
			}
		}
	}
}

// Hint says how to fix a line that has a common cause of syntax errors, and is empty for any other line.
func Hint(line string) string {
	rest := strings.TrimLeft(line, " ")
	switch {
	case strings.HasPrefix(rest, "\t"):
		return "indent with spaces, not tabs"
	case strings.HasPrefix(rest, "```"):
		return "remove the Markdown fences"
	}
	return ""
}

// Resolve follows an alias.
func Resolve(node *yaml.Node) *yaml.Node {
	for node.Alias != nil {
		node = node.Alias
	}
	return node
}

// IsNull is true of null, ~ and a missing value.
func IsNull(node *yaml.Node) bool { return node.Kind == yaml.ScalarNode && node.ShortTag() == "!!null" }

// Limits bound a document with its aliases written out.
type Limits struct {
	// Each node counts as NodeBytes beside its value. Keys bounds each mapping.
	Depth, Keys, Bytes, NodeBytes int
}

// Check refuses cycles and alias bombs too, so call it before any walk that follows aliases.
func (l Limits) Check(root *yaml.Node) error {
	left := l.Bytes
	return l.check(root, 0, &left)
}

func (l Limits) check(node *yaml.Node, depth int, bytesLeft *int) error {
	*bytesLeft -= l.NodeBytes + len(node.Value)
	switch {
	case depth > l.Depth:
		return At(node).Errorf("nested more than %d levels deep", l.Depth)
	case *bytesLeft < 0:
		return At(node).Errorf("aliases expand to more than %d bytes", l.Bytes)
	case node.Kind == yaml.MappingNode && len(node.Content) > 2*l.Keys:
		return At(node).Errorf("a mapping has more than %d keys", l.Keys)
	case node.Alias != nil:
		return l.check(node.Alias, depth+1, bytesLeft)
	}
	for _, child := range node.Content {
		if err := l.check(child, depth+1, bytesLeft); err != nil {
			return err
		}
	}
	return nil
}

// Pair is one entry of a mapping, with aliases resolved.
type Pair struct{ Key, Value *yaml.Node }

// RepeatedKeyError is a key that one mapping has twice.
type RepeatedKeyError struct{ First, Second *yaml.Node }

func (e *RepeatedKeyError) Error() string { return "a key is repeated" }

// Pairs returns a mapping's own entries, then those that it merges with << and does not override.
// The error is a *RepeatedKeyError, or an *Error that calls the mapping by name.
func Pairs(node *yaml.Node, name string) ([]Pair, error) {
	if node.Kind != yaml.MappingNode {
		return nil, At(node).Errorf("%s must be written as key: value", name)
	}
	var pairs, merged []Pair
	keys := map[string]*yaml.Node{}
	for both := range slices.Chunk(node.Content, 2) {
		key, value := Resolve(both[0]), Resolve(both[1])
		if key.Kind != yaml.ScalarNode {
			return nil, At(key).Errorf("a key must be plain text; is this a template that was not filled in?")
		}
		if first := keys[key.Value]; first != nil {
			return nil, &RepeatedKeyError{First: first, Second: key}
		}
		keys[key.Value] = key
		if key.ShortTag() != "!!merge" {
			pairs = append(pairs, Pair{key, value})
			continue
		}
		sources := []*yaml.Node{value}
		if value.Kind == yaml.SequenceNode {
			sources = value.Content
		}
		for _, source := range sources {
			more, err := Pairs(Resolve(source), "the value of <<")
			if err != nil {
				return nil, err
			}
			merged = append(merged, more...)
		}
	}
	for _, pair := range merged {
		if keys[pair.Key.Value] == nil {
			keys[pair.Key.Value] = pair.Key
			pairs = append(pairs, pair)
		}
	}
	return pairs, nil
}
