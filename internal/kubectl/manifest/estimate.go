package manifest

import (
	"regexp"
	"strings"

	"github.com/petiole/petiole/internal/base/yamlnode"
)

const (
	// maxTextBytes is how much text may have any amount of punctuation: a full ConfigMap's, with its indentation.
	maxTextBytes = 3 << 19
	longLine     = 1_000
	// bytesPerValue is how much of a file costs the parser as much memory as one value.
	bytesPerValue = 100
	// probe stands in for a line of text. It is valid as a string and in a block, but not within quotes or brackets.
	probe = `"'@,@"`
	// otherBreaks end a line for the library.
	otherBreaks = "\u0085\u2028\u2029"
)

var (
	// quotedValue matches a key and the start of its string, in YAML or JSON.
	quotedValue = regexp.MustCompile(`^"?[\w./-]+"?: (["'])`)
	// escapes drops, for each kind of quote, what does not end the string.
	escapes = map[string]*strings.Replacer{`"`: strings.NewReplacer(`\\`, "", `\"`, ""), `'`: strings.NewReplacer(`''`, "")}
	// blockHeader matches a line that starts a block of text. Its first group is as long as the indentation that ends the block.
	blockHeader = regexp.MustCompile(`^([ -]*?)(?:[\w"'./][\w"'./-]*:|-) +[|>]([-+1-9]*)\s*$`)
)

// tooLarge judges a piece before it is parsed, since the library builds the whole tree before it can be stopped.
// fault is set if only a syntax error keeps its punctuation from counting as text.
func (p piece) tooLarge() (large bool, fault *yamlnode.Error) {
	if len(p.text) <= maxValues/2 {
		return false, nil
	}
	outline, values, sparedMarks := p.outline()
	if values > maxValues {
		return true, nil
	}
	if values+sparedMarks <= maxValues || p.json { // JSON's strings have one line.
		return false, nil
	}
	// A line that looks like text may be within an earlier line's quotes or brackets.
	for _, fault := range (piece{text: outline, line: p.line}).roots() {
		if fault != nil {
			return true, fault
		}
	}
	return false, nil
}

// outline has a probe for each line that looks like text. It stops once the other lines have too many values.
func (p piece) outline() (text string, values, sparedMarks int) {
	var outline strings.Builder
	var block textBlock
	sparedBytes := 0
	values = len(p.text) / bytesPerValue
	for line := range strings.Lines(p.text) {
		rest := strings.TrimSpace(line)
		indent := len(line) - len(strings.TrimLeft(line, " "))
		standIn := ""
		switch {
		case rest == "":
		case block.takes(indent):
			standIn = probe
		default:
			block = blockAfter(line)
			standIn = withProbeAsString(rest)
		}
		if standIn != "" && sparedBytes+len(line) <= maxTextBytes && !strings.ContainsAny(line, otherBreaks) {
			sparedMarks, sparedBytes = sparedMarks+marksIn(line), sparedBytes+len(line)
			outline.WriteString(line[:indent] + standIn + "\n")
			continue
		}
		values += marksIn(line)
		if values > maxValues {
			break
		}
		outline.WriteString(line)
	}
	return outline.String(), values, sparedMarks
}

// textBlock is a block scalar. The zero value is none.
type textBlock struct {
	// indent is the least that its lines have. It is known once the first has been seen.
	indent int
	known  bool
}

func blockAfter(line string) textBlock {
	if len(line) > longLine || !strings.ContainsAny(line, "|>") {
		return textBlock{}
	}
	match := blockHeader.FindStringSubmatch(line)
	if match == nil {
		return textBlock{}
	}
	// With a digit in the header, the first line may be indented further than the rest.
	return textBlock{indent: len(match[1]) + 1, known: strings.ContainsAny(match[2], "123456789")}
}

// takes reports whether the next line that is not blank belongs to the block.
func (b *textBlock) takes(indent int) bool {
	if b.indent == 0 || indent < b.indent {
		return false
	}
	if !b.known {
		b.indent, b.known = indent, true
	}
	return true
}

// withProbeAsString returns "" unless the line is long, and has nothing after its key's string.
func withProbeAsString(line string) string {
	if len(line) <= longLine {
		return ""
	}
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

// marksIn counts punctuation. Each value comes with one of these marks, and so does each comment, which the library keeps too.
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
