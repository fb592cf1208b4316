// Package yamlnode reads YAML as a tree of nodes, for decoders that must name the line of each fault.
// The YAML library's own decoding errors have no column, and name Go types.
package yamlnode

import (
	"errors"
	"io"
	"iter"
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
