package path

import (
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strings"

	"github.com/petiole/petiole/internal/discovery/host/hostfs"
	"github.com/petiole/petiole/internal/discovery/host/sysfs"
)

// These bound one look of one Configuration.
const (
	maxFolders = 1_000
	maxNames   = 20_000
)

var errTooBroad = fmt.Errorf("the paths reach more than %d folders or %d names; narrow them", maxFolders, maxNames)

func isGlob(pattern string) bool { return strings.ContainsAny(pattern, "*?[") }

// goGlob keeps a backslash as it is, as in udev's MY\x20DISK, and takes the shell's [!a].
func goGlob(part string) string {
	return strings.ReplaceAll(strings.ReplaceAll(part, `\`, `\\`), "[!", "[^")
}

func matchesPart(part, name string) bool {
	if part == name {
		return true
	}
	matched, _ := path.Match(goGlob(part), name) // A bad glob was refused with the details.
	return matched && (name[0] != '.' || part[0] == '.')
}

// interest is what a look depended on in one folder.
type interest struct {
	names map[string]bool
	globs []string
}

func (i *interest) covers(name string) bool {
	return i != nil && (name == "" || i.names[name] || slices.ContainsFunc(i.globs, func(glob string) bool { return matchesPart(glob, name) }))
}

// match is a name that a pattern found. info is nil if the name leads nowhere; target is then where it ends.
type match struct {
	name, target string
	info         fs.FileInfo
}

// walker expands patterns, and notes which changes could alter the outcome.
type walker struct {
	root      hostfs.Root
	interests map[string]*interest
	names     int
}

func (w *walker) interest(folder string) *interest {
	if w.interests[folder] == nil {
		w.interests[folder] = &interest{names: map[string]bool{}}
	}
	return w.interests[folder]
}

func (w *walker) resolve(name string) (match, error) {
	w.names++
	if w.names > maxNames || len(w.interests) > maxFolders {
		return match{}, errTooBroad
	}
	target, info, err := w.root.Resolve(name, func(folder, name string) { w.interest(folder).names[name] = true })
	if hostfs.Absent(err) {
		return match{name: name, target: target}, nil
	}
	return match{name: name, target: target, info: info}, err
}

// expand returns the names that fit pattern in a natural order, with those that lead nowhere.
func (w *walker) expand(pattern string) ([]match, error) {
	wild := strings.IndexAny(pattern, "*?[")
	if wild < 0 {
		m, err := w.resolve(pattern)
		return []match{m}, err
	}
	start := strings.LastIndexByte(pattern[:wild], '/')
	return w.below(pattern[:start], strings.Split(pattern[start+1:], "/"))
}

func (w *walker) below(name string, parts []string) ([]match, error) {
	for len(parts) > 0 && !isGlob(parts[0]) {
		name, parts = name+"/"+parts[0], parts[1:]
	}
	folder, err := w.resolve(name)
	if err != nil || len(parts) == 0 || folder.info == nil {
		return []match{folder}, err
	}
	if !folder.info.IsDir() {
		return nil, nil
	}
	if i := w.interest(folder.target); !slices.Contains(i.globs, parts[0]) {
		i.globs = append(i.globs, parts[0])
	}
	children, err := hostfs.Names(w.root.Local(folder.target))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	children = slices.DeleteFunc(children, func(child string) bool { return !matchesPart(parts[0], child) })
	slices.SortFunc(children, sysfs.Compare)
	var matches []match
	for _, child := range children {
		more, err := w.below(name+"/"+child, parts[1:])
		if err != nil {
			return nil, err
		}
		matches = append(matches, more...)
	}
	return matches, nil
}
