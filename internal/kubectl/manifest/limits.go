package manifest

import (
	"fmt"

	"go.yaml.in/yaml/v3"

	"github.com/petiole/petiole/internal/base/yamlnode"
)

const (
	// MaxFileBytes is the largest file.
	MaxFileBytes = 16 << 20
	// maxObjects bounds a file's documents and List items together.
	maxObjects = 100_000
	// maxValues bounds the memory for one object, since a parsed value takes some 200 bytes.
	maxValues = 200_000
	// Aliases may add this many nodes to a file, or else each of its objects could be a bomb just below maxValues.
	minAliased, aliasedPerByte, maxAliased = 1_000, 5, 2_000_000
	maxDepth                               = 100
	maxKeys                                = 5_000
	// sniffBytes is how far kubectl looks for the { of JSON.
	sniffBytes = 4096
)

// allowance is what a file's documents may still take, with their aliases written out.
type allowance struct{ aliasedNodes, bytes int }

func allowanceFor(file string) allowance {
	return allowance{aliasedNodes: min(minAliased+aliasedPerByte*len(file), maxAliased), bytes: 2 * MaxFileBytes}
}

// check follows aliases, so it refuses cycles and alias bombs too.
func (a *allowance) check(root *yaml.Node) error {
	nodes := 0
	var check func(node *yaml.Node, depth int, aliased bool) error
	check = func(node *yaml.Node, depth int, aliased bool) error {
		nodes, a.bytes = nodes+1, a.bytes-len(node.Value)
		if aliased {
			a.aliasedNodes--
		}
		switch {
		case depth > maxDepth:
			return fmt.Errorf("the document is nested more than %d levels deep, or an alias is within its own anchor", maxDepth)
		case node.Kind == yaml.MappingNode && len(node.Content) > 2*maxKeys:
			return fmt.Errorf("the mapping at line %d has %d keys; the limit is %d", node.Line, len(node.Content)/2, maxKeys)
		case nodes > 2*maxValues: // A key is a node too.
			return fmt.Errorf("the document is too large: with aliases written out, it has more than %d values", maxValues)
		case a.aliasedNodes < 0:
			return fmt.Errorf("the file's aliases stand for too much: the limit is %d keys and values for each of its bytes, and %d in all", aliasedPerByte, maxAliased)
		case a.bytes < 0:
			return fmt.Errorf("the file is too large: with aliases written out, it has more than %d MiB", 2*MaxFileBytes>>20)
		case node.Alias != nil:
			return check(node.Alias, depth+1, true)
		}
		for _, child := range node.Content {
			if err := check(child, depth+1, aliased); err != nil {
				return err
			}
		}
		return nil
	}
	return check(root, 0, false)
}

// Size is about the bytes that a Document's node takes once it is decoded.
func Size(node *yaml.Node) int {
	const nodeBytes = 32
	node = yamlnode.Resolve(node)
	size := nodeBytes + len(node.Value)
	for _, child := range node.Content {
		size += Size(child)
	}
	return size
}
