package convert

import (
	"maps"
	"regexp"
	"regexp/syntax"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/petiole/petiole/internal/base/text"
	"github.com/petiole/petiole/internal/discovery/details"
	"github.com/petiole/petiole/internal/kubectl/manifest"
)

const (
	smarterDomain   = "smarter-devices"
	maxPatternBytes = 512
)

// smarterEntry makes a resource of each file below /dev that it matches, named after that file.
type smarterEntry struct {
	details.Position
	Match string `yaml:"devicematch"`
	Count int    `yaml:"nummaxdevices"`
}

func (in *Input) noteResources(amounts *yaml.Node) {
	for _, pair := range manifest.Pairs(amounts) {
		name, ours := strings.CutPrefix(pair.Key.Value, smarterDomain+"/")
		if in.smarterNames == nil {
			in.smarterNames = map[string]bool{}
		}
		if ours && len(in.smarterNames) <= maxDevices {
			in.smarterNames[name] = true
		}
	}
}

func (in *Input) readSmarter(source *tree) plugin {
	p := plugin{program: smarter, domain: smarterDomain}
	entries, _ := decode[[]smarterEntry](&in.report, source, asSmarter)
	if len(entries) > maxDevices {
		in.fail(source.at(), "the list has %d entries; the limit is %d", len(entries), maxDevices)
		return p
	}
	for _, entry := range entries {
		files := in.filesOf(entry, source.from.at(entry.Position))
		for _, name := range slices.Sorted(maps.Keys(files)) {
			d := device{Position: entry.Position, Name: details.Text{Value: name}, from: source.from}
			for _, file := range files[name] {
				d.Groups = append(d.Groups, group{Position: entry.Position, Count: entry.Count, Paths: []hostPath{{Path: "/dev/" + file, Permissions: "rw"}}})
			}
			// Of two entries that match a file, the later one registers last, and so replaces the other.
			p.devices = append(slices.DeleteFunc(p.devices, func(other device) bool { return other.Name.Value == name }), d)
		}
		if len(p.devices) > maxDevices {
			break
		}
	}
	return p
}

// filesOf returns the entry's resources, each with the files that its name may stand for. A Configuration
// has one resource, so an open pattern needs the names from Nodes, or a guess.
func (in *Input) filesOf(entry smarterEntry, at origin) map[string][]string {
	if entry.Match == "" || len(entry.Match) > maxPatternBytes {
		in.fail(at, "an entry needs a devicematch, of at most %d bytes", maxPatternBytes)
		return nil
	}
	pattern, err := regexp.Compile(entry.Match)
	switch {
	case err != nil:
		in.fail(at, "devicematch: %v", err)
		return nil
	case entry.Match == "nvidia-gpu":
		in.warn(at, "nvidia-gpu is left out: it sets a variable for NVIDIA's runtime, and names no device file; use NVIDIA's device plugin")
		return nil
	case entry.Count == 0:
		in.warn(at, "%s is left out, since without nummaxdevices no pod could have it", entry.Match)
		return nil
	}
	parsed, _ := syntax.Parse(entry.Match, syntax.Perl) // It has compiled.
	examples, complete := examplesOf(parsed)
	examples = slices.DeleteFunc(examples, func(file string) bool { return file == "" || !pattern.MatchString(file) })

	files := map[string][]string{}
	for name := range in.smarterNames {
		if found := slices.DeleteFunc(spellings(name), func(file string) bool { return !pattern.MatchString(file) }); len(found) > 0 {
			files[name] = found
		}
	}
	if complete || !in.hasNodes {
		for _, file := range examples {
			files[strings.ReplaceAll(file, "/", "_")] = []string{file}
		}
	}
	const addNodes = "for the names in use, add the output of kubectl get nodes -o yaml with -f"
	switch names := slices.Sorted(maps.Keys(files)); {
	case complete && len(names) > 0:
	case len(names) == 0 && in.hasNodes:
		in.warn(at, "%s is left out, since no Node in the input has such a resource", entry.Match)
	case len(names) == 0:
		in.fail(at, "%s does not tell the names of its resources; %s", entry.Match, addNodes)
	case !in.hasNodes:
		in.warn(at, "%s gives a resource for each file that it matches, and this has only %s; %s", entry.Match, text.Some(names), addNodes)
	}
	return files
}

// spellings returns the files that a resource may be named after, since a / becomes a _. Directories come
// early in a path, so it tries the first three.
func spellings(name string) []string {
	parts := strings.SplitN(name, "_", 4)
	files := parts[:1:1]
	for _, part := range parts[1:] {
		files = product(files, []string{"_" + part, "/" + part})
	}
	return files
}
