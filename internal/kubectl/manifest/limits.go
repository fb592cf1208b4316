package manifest

import (
	"fmt"
	"regexp"
	"strings"

	"go.yaml.in/yaml/v3"
)

const (
	// MaxFileBytes is the largest file.
	MaxFileBytes = 16 << 20
	// maxObjects bounds a file's documents and List items together.
	maxObjects = 100_000
	// maxValues bounds the memory for one object, since a parsed value takes some 200 bytes.
	maxValues = 200_000
	// maxTextBytes is how much text may have any amount of punctuation: a full ConfigMap's, with its indentation.
	maxTextBytes = 3 << 19
	longLine     = 1_000
	maxDepth     = 100
	maxKeys      = 5_000
	// sniffBytes is how far kubectl looks for the { of JSON.
	sniffBytes = 4096
)

// quotedValue matches a line with a key and one string, in YAML or JSON.
var quotedValue = regexp.MustCompile(`^"?[\w./-]+"?: ["']`)

// tooLarge judges a piece before it is parsed, since the library builds the whole tree before it can be
// stopped. Each value comes with one of these marks, and so does each comment, which the library keeps too.
func (p piece) tooLarge() bool {
	if len(p.text) <= maxValues {
		return false
	}
	marks, spared, blockIndent := 0, 0, -1
	for line := range strings.Lines(p.text) {
		rest := strings.TrimSpace(line)
		indent := len(line) - len(strings.TrimLeft(line, " "))
		inBlock := blockIndent >= 0 && (indent > blockIndent || rest == "")
		if !inBlock {
			blockIndent = -1
			if header := strings.TrimRight(rest, "+-123456789"); strings.HasSuffix(header, "|") || strings.HasSuffix(header, ">") {
				blockIndent = indent
			}
		}
		if (inBlock || len(line) > longLine && quotedValue.MatchString(rest)) && spared+len(line) <= maxTextBytes {
			spared += len(line)
			continue
		}
		marks += marksIn(line)
		if marks > maxValues {
			return true
		}
	}
	return false
}

func marksIn(line string) (marks int) {
	for i := range len(line) {
		switch line[i] {
		case ',', ':', '[', '{', '?', '#':
			marks++
		case '-':
			if i+1 == len(line) || line[i+1] <= ' ' || line[i+1] > '~' {
				marks++
			}
		}
	}
	return marks
}

// checkLimits follows aliases, so it refuses cycles and alias bombs too.
func checkLimits(root *yaml.Node) error {
	nodes, bytes := 0, 0
	var check func(node *yaml.Node, depth int) error
	check = func(node *yaml.Node, depth int) error {
		const tooLarge = "the document is too large: with aliases written out, it has more than "
		nodes, bytes = nodes+1, bytes+len(node.Value)
		switch {
		case depth > maxDepth:
			return fmt.Errorf("the document is nested more than %d levels deep, or an alias is within its own anchor", maxDepth)
		case node.Kind == yaml.MappingNode && len(node.Content) > 2*maxKeys:
			return fmt.Errorf("the mapping at line %d has %d keys; the limit is %d", node.Line, len(node.Content)/2, maxKeys)
		case nodes > 2*maxValues: // A key is a node too.
			return fmt.Errorf(tooLarge+"%d values", maxValues)
		case bytes > 2*MaxFileBytes:
			return fmt.Errorf(tooLarge+"%d MiB", 2*MaxFileBytes>>20)
		case node.Alias != nil:
			return check(node.Alias, depth+1)
		}
		for _, child := range node.Content {
			if err := check(child, depth+1); err != nil {
				return err
			}
		}
		return nil
	}
	return check(root, 0)
}
