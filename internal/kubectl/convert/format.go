// Package convert turns generic-device-plugin's settings into Configurations that keep its
// resource names. It does no I/O of its own.
package convert

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/petiole/petiole/internal/discovery/details"
	"github.com/petiole/petiole/internal/kubectl/manifest"
	"github.com/petiole/petiole/pkg/api"
)

type configFile struct {
	Domain  details.Text `yaml:"domain"`
	Devices []device     `yaml:"devices"`
	// Device is the flag's name, which is a key too.
	Device []device `yaml:"device"`

	PluginDirectory details.Text `yaml:"plugin-directory"`
	Listen          details.Text `yaml:"listen"`
	LogLevel        details.Text `yaml:"log-level"`
}

type device struct {
	details.Position
	Name   details.Text `yaml:"name"`
	Groups []group      `yaml:"groups"`
	Count  details.Text `yaml:"count"`

	from origin
}

type group struct {
	details.Position
	Count int        `yaml:"count"`
	Paths []hostPath `yaml:"paths"`
	USB   []usbUnit  `yaml:"usb"`
}

type hostPath struct {
	details.Position
	Path        string `yaml:"path"`
	MountPath   string `yaml:"mountPath"`
	Permissions string `yaml:"permissions"`
	Type        string `yaml:"type"`
	ReadOnly    bool   `yaml:"readOnly"`
	Optional    bool   `yaml:"optional"`
	Limit       int    `yaml:"limit"`
}

type usbUnit struct {
	details.Position
	Vendor  string `yaml:"vendor"`
	Product string `yaml:"product"`
	Serial  string `yaml:"serial"`
}

// origin is where a piece of YAML came from. One that is not on lines of its own is known by its first.
type origin struct {
	file     string
	line     int
	ownLines bool
}

func (o origin) at(p details.Position) origin {
	if o.ownLines {
		o.line += p.Line
	}
	return origin{file: o.file, line: o.line}
}

func within(file string, scalar *yaml.Node) origin {
	return origin{file: file, line: scalar.Line, ownLines: scalar.Style == yaml.LiteralStyle}
}

func (o origin) String() string { return strings.TrimSuffix(o.file+":"+strconv.Itoa(o.line), ":0") }

// report collects what the user has to know.
type report struct{ findings []manifest.Finding }

func (r *report) fail(at origin, format string, args ...any) {
	r.findings = append(r.findings, manifest.Finding{File: at.file, Line: at.line, Message: fmt.Sprintf(format, args...)})
}

func (r *report) warn(at origin, format string, args ...any) {
	r.fail(at, format, args...)
	r.findings[len(r.findings)-1].Warning = true
}

func (r *report) failed() bool {
	return slices.ContainsFunc(r.findings, func(f manifest.Finding) bool { return !f.Warning })
}

var placedMessage = regexp.MustCompile(`(?s)^(?:yaml: )?(?:unmarshal errors:\s*)?line (\d+)(?:, column \d+)?: (.*)`)

// split takes the line out of a decoder's message.
func split(message string) (details.Position, string) {
	parts := placedMessage.FindStringSubmatch(message)
	if parts == nil {
		return details.Position{}, message
	}
	line, _ := strconv.Atoi(parts[1]) // It is all digits.
	return details.Position{Line: line}, parts[2]
}

func decode[T any](r *report, from origin, source string) (value T, ok bool) {
	var warnings []string
	err := errors.New("the settings are over 256 KiB")
	if len(source) <= api.MaxDetailsBytes {
		value, warnings, err = details.Decode[T](respell(source), details.Lenient)
	}
	for _, warning := range warnings {
		place, message := split(warning)
		r.warn(from.at(place), "%s", message)
	}
	if err != nil {
		place, message := split(err.Error())
		r.fail(from.at(place), "%s", strings.Replace(message, "the details", "the settings", 1))
	}
	return value, err == nil
}

// respell gives each key its usual case. The plugin takes any, and to drop a "readonly" or a
// "Serial" would grant more than it did.
func respell(source string) string {
	var document yaml.Node
	if yaml.Unmarshal([]byte(source), &document) != nil {
		return source // The decoder explains it.
	}
	keys := strings.Fields("domain devices device name groups count paths usb path mountPath permissions type readOnly optional limit vendor product serial")
	var lines [][]rune
	for line := range strings.Lines(source) {
		lines = append(lines, []rune(line))
	}
	var walk func(*yaml.Node)
	walk = func(node *yaml.Node) {
		for i, child := range node.Content {
			walk(child)
			known := slices.IndexFunc(keys, func(key string) bool { return strings.EqualFold(key, child.Value) })
			if node.Kind != yaml.MappingNode || i%2 == 1 || known < 0 || child.Line > len(lines) {
				continue
			}
			line, key := lines[child.Line-1], []rune(keys[known])
			for _, start := range []int{child.Column - 1, child.Column} { // It may be in quotes.
				if end := start + len(key); end <= len(line) && string(line[start:end]) == child.Value {
					copy(line[start:], key)
				}
			}
		}
	}
	walk(&document)
	return string(slices.Concat(lines...))
}
