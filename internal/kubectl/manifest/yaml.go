package manifest

import (
	"iter"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/petiole/petiole/internal/base/yamlnode"
)

// piece is a stretch of a file that can be parsed alone.
type piece struct {
	text string
	// line is the file's line on which text starts.
	line int
	json bool
	// item is set for an entry of a List that was split. In YAML, its text has the leading dash.
	item bool
}

// lines yields each line's number in the file, and its text.
func (p piece) lines() iter.Seq2[int, string] {
	return func(yield func(int, string) bool) {
		number := p.line
		for line := range strings.SplitSeq(p.text, "\n") {
			if !yield(number, line) {
				return
			}
			number++
		}
	}
}

// parts splits at each ---. As in kubectl, each part is parsed alone.
func (p piece) parts() iter.Seq[piece] {
	return func(yield func(piece) bool) {
		first, start, end := p.line, 0, 0
		for number, line := range p.lines() {
			next := min(end+len(line)+1, len(p.text))
			if rest, dashes := strings.CutPrefix(line, "---"); dashes && isBlank(rest) {
				if !yield(piece{text: p.text[start:end], line: first}) {
					return
				}
				first, start = number+1, next
			}
			end = next
		}
		yield(piece{text: p.text[start:], line: first})
	}
}

// isBlank is true of a comment too.
func isBlank(line string) bool {
	line = strings.TrimSpace(line)
	return line == "" || line[0] == '#'
}

func isEntry(line string) bool { return line == "-" || strings.HasPrefix(line, "- ") }

func (p piece) onlyDirectives() bool {
	for _, line := range p.lines() {
		if !isBlank(line) && strings.TrimSpace(line) != "..." && !strings.HasPrefix(line, "%YAML") {
			return false
		}
	}
	return true
}

// content returns the text from the first line that is not blank.
func (p piece) content() string {
	start := 0
	for line := range strings.Lines(p.text) {
		if !isBlank(line) {
			break
		}
		start += len(line)
	}
	return strings.TrimSpace(p.text[start:])
}

func (p piece) isSequence() bool {
	line, _, _ := strings.Cut(p.content(), "\n")
	return !p.item && (isEntry(line) || strings.HasPrefix(line, "["))
}

// roots yields nodes and faults that have the lines of the file.
func (p piece) roots() iter.Seq2[*yaml.Node, *yamlnode.Error] {
	return func(yield func(*yaml.Node, *yamlnode.Error) bool) {
		if p.json {
			yield(p.jsonRoot(), nil)
			return
		}
		for root, fault := range yamlnode.Documents(p.text) {
			if fault == nil {
				shift(root, p.line-1)
			} else if fault.Line > 0 {
				fault.Line += p.line - 1
			}
			if fault == nil && p.item && len(root.Content) == 1 {
				root = root.Content[0]
			}
			if !yield(root, fault) {
				return
			}
		}
	}
}

func shift(node *yaml.Node, lines int) {
	node.Line += lines
	for _, child := range node.Content {
		shift(child, lines)
	}
}

// list is a List that has not been parsed. It has at most maxObjects of its count items.
type list struct {
	kind  string
	items []piece
	count int
}

func (l *list) add(item piece) {
	l.count++
	if l.count <= maxObjects {
		l.items = append(l.items, item)
	}
}

// splitList finds the items by their indentation, as kubectl get prints them.
func (p piece) splitList() (l list) {
	if p.json {
		return p.splitJSONList()
	}
	var item piece
	inItems, indent, start, end := false, -1, 0, 0
	finish := func() {
		if item.item {
			item.text = p.text[start:end]
			l.add(item)
		}
		item = piece{}
	}
	for number, line := range p.lines() {
		rest := strings.TrimLeft(line, " ")
		switch depth := len(line) - len(rest); {
		case isBlank(rest):
		case inItems && isEntry(rest) && (indent < 0 || depth == indent):
			finish()
			item, indent, start = piece{line: number, item: true}, depth, end
		case depth == 0:
			finish()
			key, value, _ := strings.Cut(line, ":")
			inItems = key == "items" && isBlank(value)
			if key == "kind" {
				value, _, _ = strings.Cut(value, "#")
				l.kind = strings.Trim(value, " \t\"'")
			}
		}
		end = min(end+len(line)+1, len(p.text))
	}
	finish()
	return l
}
