package manifest

import (
	"fmt"
	"regexp"
	"strings"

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
	// maxTextBytes is how much text may have any amount of punctuation: a full ConfigMap's, with its indentation.
	maxTextBytes = 3 << 19
	longLine     = 1_000
	// probe stands in for a line of text. It is valid as a string and in a block, but not within either kind of quotes.
	probe    = `"'@"`
	maxDepth = 100
	maxKeys  = 5_000
	// sniffBytes is how far kubectl looks for the { of JSON.
	sniffBytes = 4096
)

var (
	// quotedValue matches a key and the start of its string, in YAML or JSON.
	quotedValue = regexp.MustCompile(`^"?[\w./-]+"?: (["'])`)
	// escapes drops, for each kind of quote, what does not end the string.
	escapes = map[string]*strings.Replacer{`"`: strings.NewReplacer(`\\`, "", `\"`, ""), `'`: strings.NewReplacer(`''`, "")}
	// blockHeader matches a line that starts a block of text. Its group is as long as the indentation that ends the block.
	blockHeader = regexp.MustCompile(`^([ -]*?)(?:[\w"'./][\w"'./-]*:|-) +[|>][-+1-9]*\s*$`)
)

// tooLarge judges a piece before it is parsed, since the library builds the whole tree before it can be
// stopped. Each value comes with one of these marks, and so does each comment, which the library keeps too.
func (p piece) tooLarge() bool {
	if len(p.text) <= maxValues {
		return false
	}
	marks, sparedMarks, sparedBytes, blockIndent := 0, 0, 0, -1
	var outline strings.Builder
	for line := range strings.Lines(p.text) {
		rest := strings.TrimSpace(line)
		indent := len(line) - len(strings.TrimLeft(line, " "))
		inBlock := blockIndent >= 0 && (indent > blockIndent || rest == "")
		if !inBlock {
			blockIndent = blockIndentAfter(line)
		}
		standIn := ""
		if inBlock && rest != "" {
			standIn = probe
		} else if len(line) > longLine {
			standIn = withProbeAsString(rest)
		}
		if standIn != "" && sparedBytes+len(line) <= maxTextBytes {
			sparedMarks, sparedBytes = sparedMarks+marksIn(line), sparedBytes+len(line)
			outline.WriteString(line[:indent] + standIn + "\n")
			continue
		}
		marks += marksIn(line)
		if marks > maxValues {
			return true
		}
		outline.WriteString(line)
	}
	// A line that looks like text may be within an earlier line's quotes, and close them. JSON's strings have one line.
	return marks+sparedMarks > maxValues && !p.json && !parses(outline.String())
}

func parses(text string) bool {
	for _, fault := range yamlnode.Documents(text) {
		if fault != nil {
			return false
		}
	}
	return true
}

// withProbeAsString returns "" unless the line has nothing after its key's string.
func withProbeAsString(line string) string {
	match := quotedValue.FindStringSubmatch(line)
	if match == nil {
		return ""
	}
	start, quote := match[0], match[1]
	_, after, closed := strings.Cut(escapes[quote].Replace(line[len(start):]), quote)
	if !closed || after != "" && after != "," {
		return ""
	}
	return strings.TrimSuffix(start, quote) + probe + after
}

// blockIndentAfter is -1 for a line that starts no block.
func blockIndentAfter(line string) int {
	if len(line) > longLine || !strings.ContainsAny(line, "|>") {
		return -1
	}
	if match := blockHeader.FindStringSubmatch(line); match != nil {
		return len(match[1])
	}
	return -1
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
