// Package convert turns the settings of generic-device-plugin and smarter-device-manager into
// Configurations that keep their resource names. It does no I/O of its own.
package convert

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/petiole/petiole/internal/discovery/details"
	"github.com/petiole/petiole/internal/kubectl/manifest"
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

func (o origin) String() string { return strings.TrimSuffix(o.file+":"+strconv.Itoa(o.line), ":0") }

// report collects what the user has to know.
type report struct{ problems manifest.Problems }

func (r *report) fail(at origin, format string, args ...any) { r.note(at, false, format, args...) }

func (r *report) warn(at origin, format string, args ...any) { r.note(at, true, format, args...) }

func (r *report) note(at origin, warning bool, format string, args ...any) {
	if !r.problems.Full() {
		r.problems = append(r.problems, manifest.Problem{File: at.file, Line: at.line, Warning: warning, Message: fmt.Sprintf(format, args...)})
	}
}
