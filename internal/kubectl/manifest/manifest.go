// Package manifest reads Configurations from files as kubectl would, and knows each field's line.
package manifest

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/petiole/petiole/internal/base/text"
)

// MaxFileBytes is the largest file.
const MaxFileBytes = 16 << 20

const maxMessageBytes = 2000

var (
	separator   = regexp.MustCompile(`^---\s*(?:\s#.*)?$`)
	yamlMessage = regexp.MustCompile(`(?s)^(?:yaml: )?(?:unmarshal errors:\s*)?(?:line (\d+): )?([^\n]*)`)
	otherLine   = regexp.MustCompile(`(?:on|at) line (\d+)$`)
)

// Finding is a fault or a warning. Line and Column count from 1, and are 0 where unknown.
type Finding struct {
	File         string
	Line, Column int
	Warning      bool
	Message      string
}

// String has the form that editors know, and is safe to print.
func (f Finding) String() string {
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
	// Findings are those that belong to no Configuration.
	Findings []Finding
}

// Load returns a file as UTF-8, whichever encoding its byte order mark names.
func Load(source io.Reader) ([]byte, error) {
	content, err := io.ReadAll(io.LimitReader(source, MaxFileBytes+1))
	if err != nil {
		return nil, err
	}
	if len(content) > MaxFileBytes {
		return nil, fmt.Errorf("the file is larger than %d MiB; split it", MaxFileBytes>>20)
	}
	content, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), content)
	return content, err
}

// Read never fails: what cannot be read is among the Findings.
func Read(name string, source io.Reader) *File {
	f := &File{Name: name}
	content, err := Load(source)
	if err != nil {
		f.fail(0, err.Error())
		return f
	}
	// As in kubectl, each part is parsed alone, so one syntax error hides no other document.
	lines := strings.Split(strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(bytes.TrimRight(content, "\x00\x1a"))), "\n")
	start := 0
	for i, line := range lines {
		lines[i] = strings.TrimPrefix(line, "\ufeff") // Files that were joined keep their marks.
		if separator.MatchString(lines[i]) {
			f.readPart(part{lines: append(lines[start:i:i], ""), offset: start})
			start = i + 1
		}
	}
	f.readPart(part{lines: lines[start:], offset: start})
	return f
}

func (f *File) fail(line int, message string) {
	f.Findings = append(f.Findings, Finding{File: f.Name, Line: line, Message: message})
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
	documents := yaml.NewDecoder(strings.NewReader(strings.Join(p.lines, "\n")))
	for {
		var document yaml.Node
		if err := documents.Decode(&document); errors.Is(err, io.EOF) {
			return
		} else if err != nil {
			f.fail(p.explain(err, 1))
			return
		}
		budget := maxExpandedBytes
		if !fits(&document, 0, &budget) {
			f.fail(p.offset+document.Line, fmt.Sprintf(
				"the document is too large: with aliases written out, the limits are %d levels, %d keys in a mapping and %d MiB", maxDepth, maxKeys, maxExpandedBytes>>20))
		} else if len(document.Content) > 0 {
			f.readObject(p, document.Content[0], "")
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

// explain turns the YAML library's error into a line of the file, and adds the usual mends.
func (p part) explain(err error, fallback int) (line int, message string) {
	parts := yamlMessage.FindStringSubmatch(err.Error())
	line, _ = strconv.Atoi(parts[1])
	message = "not valid YAML: " + shiftOtherLine(parts[2], p.offset)
	// The library may name the line before the fault, or the one after.
	for i := max(line-2, 0); i < len(p.lines) && (line == 0 || i <= line); i++ {
		switch rest := strings.TrimLeft(p.lines[i], " "); {
		case strings.HasPrefix(rest, "\t"):
			return p.offset + i + 1, message + "; indent with spaces, not tabs"
		case strings.HasPrefix(rest, "\u00a0"), strings.Contains(rest, ":\u00a0"), strings.HasPrefix(rest, "-\u00a0"):
			return p.offset + i + 1, message + "; replace the line's no-break spaces with plain ones"
		case strings.HasPrefix(p.lines[i], "```"):
			return p.offset + i + 1, message + "; remove the Markdown fence"
		case strings.ToValidUTF8(rest, "") != rest:
			return p.offset + i + 1, message + "; save the file as UTF-8"
		case strings.ContainsRune(rest, 0):
			return p.offset + i + 1, message + "; save the file as UTF-8, without NUL bytes"
		}
	}
	return p.offset + cmp.Or(line, fallback), message
}

// shiftOtherLine corrects a message that ends by naming a second line.
func shiftOtherLine(message string, offset int) string {
	match := otherLine.FindStringSubmatch(message)
	if match == nil {
		return message
	}
	line, _ := strconv.Atoi(match[1])
	return strings.TrimSuffix(message, match[1]) + strconv.Itoa(line+offset)
}

const (
	maxDepth         = 100
	maxKeys          = 5_000
	maxExpandedBytes = 2 * MaxFileBytes
	// nodeCost makes a bomb of empty values run out as quickly as one of long values.
	nodeCost = 16
)

// fits follows aliases, so it also ends a cycle or a bomb.
func fits(node *yaml.Node, depth int, budget *int) bool {
	*budget -= nodeCost + len(node.Value)
	if *budget < 0 || depth > maxDepth || node.Kind == yaml.MappingNode && len(node.Content) > 2*maxKeys {
		return false
	}
	if node.Alias != nil {
		return fits(node.Alias, depth+1, budget)
	}
	for _, child := range node.Content {
		if !fits(child, depth+1, budget) {
			return false
		}
	}
	return true
}
