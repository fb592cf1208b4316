package validate

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strconv"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/petiole/petiole/internal/base/text"
	"github.com/petiole/petiole/internal/base/yamlnode"
)

// MaxFileBytes is the largest file.
const MaxFileBytes = 16 << 20

const maxMessageBytes = 2000

var (
	separator = regexp.MustCompile(`^---\s*(?:\s#.*)?$`)
	// NodeBytes makes a bomb of empty values run out as quickly as one of long values.
	limits = yamlnode.Limits{Depth: 100, Keys: 5_000, Bytes: 2 * MaxFileBytes, NodeBytes: 16}
)

// Problem is a fault or a warning. Line and Column count from 1, and are 0 where unknown.
type Problem struct {
	File         string
	Line, Column int
	Warning      bool
	Message      string
}

// String has the form that editors know, and is safe to print.
func (f Problem) String() string {
	place, severity := f.File, "error"
	if f.Line > 0 {
		place += ":" + strconv.Itoa(f.Line)
	}
	if f.Column > 0 {
		place += ":" + strconv.Itoa(f.Column)
	}
	if f.Warning {
		severity = "warning"
	}
	return text.Printable(place + ": " + severity + ": " + text.Cut(f.Message, maxMessageBytes))
}

// File is what one file holds.
type File struct {
	Name           string
	Configurations []*Configuration
	// Skipped counts the objects of other kinds.
	Skipped int
	// Problems are those that belong to no Configuration.
	Problems []Problem
}

// Load returns a file as clean UTF-8, whichever encoding its byte order mark names.
func Load(source io.Reader) (string, error) {
	content, err := io.ReadAll(io.LimitReader(source, MaxFileBytes+1))
	if err != nil {
		return "", err
	}
	if len(content) > MaxFileBytes {
		return "", fmt.Errorf("the file is larger than %d MiB; split it", MaxFileBytes>>20)
	}
	content, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), content)
	return yamlnode.Clean(string(content)), err
}

// Read never fails: what cannot be read is among the Problems.
func Read(name string, source io.Reader) *File {
	f := &File{Name: name}
	content, err := Load(source)
	if err != nil {
		f.fail(0, err.Error())
		return f
	}
	// As in kubectl, each part is parsed alone, so one syntax error hides no other document.
	lines, start := strings.Split(content, "\n"), 0
	for i, line := range lines {
		if separator.MatchString(line) {
			f.readPart(part{lines: append(lines[start:i:i], ""), offset: start})
			start = i + 1
		}
	}
	f.readPart(part{lines: lines[start:], offset: start})
	return f
}

func (f *File) fail(line int, message string) {
	f.Problems = append(f.Problems, Problem{File: f.Name, Line: line, Message: message})
}

// part is the text between two separators. Its nodes count lines from its own start.
type part struct {
	lines  []string
	offset int
}

func (f *File) readPart(p part) {
	if p.onlyDirectives() {
		return
	}
	for root, fault := range yamlnode.Documents(strings.Join(p.lines, "\n")) {
		switch {
		case fault != nil:
			f.fail(p.explain(fault))
		case limits.Check(root) != nil:
			const tooLarge = "the document is too large: with aliases written out, the limits are %d levels, %d keys in a mapping and %d MiB"
			f.fail(p.offset+root.Line, fmt.Sprintf(tooLarge, limits.Depth, limits.Keys, limits.Bytes>>20))
		default:
			f.readObject(p, root, "")
		}
	}
}

func (p part) onlyDirectives() bool {
	for _, line := range p.lines {
		line = strings.TrimSpace(line)
		if line != "" && line != "..." && line[0] != '#' && !strings.HasPrefix(line, "%YAML") {
			return false
		}
	}
	return true
}

// explain gives an error of yamlnode its line in the file, and a hint if a common mistake is near.
func (p part) explain(err error) (line int, message string) {
	if repeated, ok := errors.AsType[*yamlnode.RepeatedKeyError](err); ok {
		key := repeated.Second
		err = yamlnode.At(key).Errorf("mapping key %q already defined at line %d", key.Value, p.offset+repeated.First.Line)
	}
	fault := yamlnode.AsError(err)
	line, message = fault.Line, "not valid YAML: "+fault.Message
	// The library may name the line before the fault, or the one after.
	for i := max(line-2, 0); i < len(p.lines) && (line == 0 || i <= line); i++ {
		if hint := cmp.Or(yamlnode.Hint(p.lines[i]), encodingHint(p.lines[i])); hint != "" {
			return p.offset + i + 1, message + "; " + hint
		}
	}
	return p.offset + max(line, 1), message
}

func encodingHint(line string) string {
	rest := strings.TrimLeft(line, " ")
	switch {
	case strings.HasPrefix(rest, "\u00a0"), strings.Contains(rest, ":\u00a0"), strings.HasPrefix(rest, "-\u00a0"):
		return "replace the line's no-break spaces with plain ones"
	case strings.ToValidUTF8(rest, "") != rest:
		return "save the file as UTF-8"
	case strings.ContainsRune(rest, 0):
		return "save the file as UTF-8, without NUL bytes"
	}
	return ""
}
