// Package convert turns generic-device-plugin's settings into Configurations that keep its
// resource names. It does no I/O of its own.
package convert

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/petiole/petiole/internal/base/yamlnode"
	"github.com/petiole/petiole/internal/discovery/details"
	"github.com/petiole/petiole/internal/kubectl/validate"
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

// origin is where a piece of YAML came from. If it has ownLines, its line n is line+n of the file.
// Otherwise, as in a quoted string, all of it is reported at line.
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
type report struct{ problems validate.Problems }

func (r *report) fail(at origin, format string, args ...any) {
	r.problems = append(r.problems, validate.Problem{File: at.file, Line: at.line, Message: fmt.Sprintf(format, args...)})
}

func (r *report) warn(at origin, format string, args ...any) {
	r.fail(at, format, args...)
	r.problems[len(r.problems)-1].Warning = true
}

func decode[T any](r *report, from origin, source string) (value T, ok bool) {
	value, warnings, err := details.DecodeWith[T](source, details.Options{Mode: details.Lenient, Subject: "the settings", Rewrite: fixKeyCase})
	for _, warning := range warnings {
		fault := yamlnode.AsError(warning)
		r.warn(from.at(fault.Position), "%s", fault.Text(0))
	}
	if err != nil {
		fault := yamlnode.AsError(err)
		r.fail(from.at(fault.Position), "%s", fault.Text(0))
	}
	return value, err == nil
}

var knownKeys = strings.Fields(`domain devices device name groups count paths usb
	path mountPath permissions type readOnly optional limit vendor product serial`)

// fixKeyCase gives each key its usual case. The plugin takes any case, and to drop a "readonly" or a
// "Serial" would grant more than it did.
func fixKeyCase(node *yaml.Node) {
	for i, child := range node.Content {
		fixKeyCase(child)
		known := slices.IndexFunc(knownKeys, func(key string) bool { return strings.EqualFold(key, child.Value) })
		if node.Kind == yaml.MappingNode && i%2 == 0 && known >= 0 {
			child.Value = knownKeys[known]
		}
	}
}
