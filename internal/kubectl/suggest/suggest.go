// Package suggest writes the discoveryDetails that find a given device again.
package suggest

import (
	"fmt"
	"io/fs"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/petiole/petiole/internal/discovery/host/hostfs"
	"github.com/petiole/petiole/internal/discovery/host/sysfs"
	"github.com/petiole/petiole/internal/discovery/host/udevrule"
)

var (
	// Each of these would be read as a wildcard, end the value, or upset YAML.
	unsafe = regexp.MustCompile(`[^A-Za-z0-9 _:./,=@-]`)
	digits = regexp.MustCompile(`\d+`)
)

// Suggestion is the discoveryHandler of a Configuration.
type Suggestion struct {
	Handler, Details string
	// Notes say what the details cannot tell apart.
	Notes []string
}

// For returns details that match the device file at hostPath, or the one that a link there leads to, and no
// other device that is present. Where it can, it avoids numbers that change on a re-plug.
func For(hostRoot, hostPath string) (Suggestion, error) {
	root, err := hostfs.NewRoot(hostRoot)
	if err != nil {
		return Suggestion{}, err
	}
	if !path.IsAbs(hostPath) {
		return Suggestion{}, fmt.Errorf("%q must be an absolute path, such as /dev/ttyUSB0", hostPath)
	}
	file, info, err := root.Resolve(hostPath, nil)
	if err != nil {
		return Suggestion{}, fmt.Errorf("cannot find %q: %w", hostPath, err)
	}
	index := sysfs.NewIndex(root)
	if _, err := index.Scan(); err != nil {
		return Suggestion{}, err
	}
	s := suggester{reader: index.Reader(), all: index.All()}
	if at := slices.IndexFunc(s.all, func(e *sysfs.Entry) bool { return e.DeviceFile == file }); at >= 0 {
		return s.forEntry(s.all[at])
	}
	if info.Mode()&fs.ModeDevice == 0 && (!info.IsDir() || !strings.HasPrefix(file, "/dev/")) {
		return Suggestion{}, fmt.Errorf("%q is not a device file", hostPath)
	}
	return Suggestion{Handler: "path", Details: fmt.Sprintf("paths:\n- %q\n", path.Clean(hostPath))}, nil
}

type suggester struct {
	reader *sysfs.Reader
	all    []*sysfs.Entry
}

// refinement is a term to add if it rules out other devices.
type refinement struct{ term, note string }

func (s suggester) forEntry(e *sysfs.Entry) (Suggestion, error) {
	suggestion := Suggestion{Handler: "udev"}
	if e.Subsystem == "sound" && e.Parent != nil && e.Parent.Subsystem == "sound" {
		e = e.Parent
		suggestion.Notes = append(suggestion.Notes, "a program needs the whole sound card, so all of its device files are included")
	}
	terms, refinements := s.candidates(e)
	count, err := s.count(terms, e)
	if err != nil {
		return Suggestion{}, err
	}
	for _, r := range refinements {
		if fewer, err := s.count(append(terms, r.term), e); err == nil && fewer < count {
			terms, count = append(terms, r.term), fewer
			if r.note != "" {
				suggestion.Notes = append(suggestion.Notes, r.note)
			}
		}
	}
	if unit := e.Unit(); unit != nil && unit.USB.Serial == "" && len(suggestion.Notes) == 0 {
		suggestion.Notes = append(suggestion.Notes, "the unit has no serial number, so any other of its model will match too")
	}
	suggestion.Details = "udevRules:\n- '" + strings.Join(terms, ", ") + "'\n"
	return suggestion, nil
}

func term(key, value string) string { return key + `=="` + unsafe.ReplaceAllString(value, "?") + `"` }

// candidates returns the terms that are always written, and the optional ones with the most stable first.
func (s suggester) candidates(e *sysfs.Entry) ([]string, []refinement) {
	terms := []string{term("SUBSYSTEM", e.Subsystem)}
	unit, function := e.Unit(), e.Nearest(func(at *sysfs.Entry) bool { return at.Subsystem == "pci" })
	if unit == nil && function == nil {
		return append(terms, term("KERNEL", e.Name())), []refinement{{term: term("DEVPATH", e.Path)}}
	}
	attribute := "ATTR"
	if e != unit {
		attribute = "ATTRS"
		terms = append(terms, `KERNEL=="`+family(e)+`"`)
	}
	place := s.reader.Place(e)
	var refinements []refinement
	if unit != nil {
		terms = append(terms, term(attribute+"{idVendor}", place.Vendor), term(attribute+"{idProduct}", place.Product))
		if serial, _ := s.reader.Attr(unit, "serial"); place.Serial != "" {
			terms = append(terms, term(attribute+"{serial}", serial))
		}
	} else {
		terms = append(terms, term("ATTRS{vendor}", place.Vendor), term("ATTRS{device}", place.Product))
		refinements = append(refinements, refinement{term: term("KERNELS", function.Name())})
	}
	for _, name := range []string{"bInterfaceNumber", "port_number", "index", "partition", "serial", "wwid", "name"} {
		for at := e; at != unit && at != function; at = at.Parent {
			if value, ok := s.reader.Attr(at, name); ok {
				refinements = append(refinements, refinement{term: term("ATTRS{"+name+"}", value)})
				break
			}
		}
	}
	if e.Type != "" {
		refinements = append(refinements, refinement{term: term("ENV{DEVTYPE}", e.Type)})
	}
	if unit != nil {
		refinements = append(refinements, refinement{term("KERNELS", unit.Name()), "another unit looks the same, so the rule names this one's socket"})
	}
	return terms, append(refinements, refinement{term("KERNEL", e.Name()), "nothing steadier tells the file apart, so the rule has the kernel's number for it"})
}

// family is a glob for the names that the kernel may give e.
func family(e *sysfs.Entry) string {
	name := unsafe.ReplaceAllString(e.Name(), "?")
	if e.Subsystem == "block" && len(name) > 2 && name[1] == 'd' {
		return name[:2] + "*"
	}
	return digits.ReplaceAllString(name, "[0-9]*")
}

// count returns how many devices match terms. It fails if e is not among them.
func (s suggester) count(terms []string, e *sysfs.Entry) (int, error) {
	rule, err := udevrule.Parse(strings.Join(terms, ", "))
	if err != nil {
		return 0, err
	}
	if !rule.Matches(s.reader, e) {
		return 0, fmt.Errorf("%q changed while it was read; try again", e.Path)
	}
	count := 0
	for _, other := range s.all {
		// A match below e without a device file, such as a connector of a GPU, stands for e.
		related := other.DeviceFile == "" && other != e && other.Nearest(func(at *sysfs.Entry) bool { return at == e }) != nil
		if !related && rule.Matches(s.reader, other) {
			count++
		}
	}
	return count, nil
}
