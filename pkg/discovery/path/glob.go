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
	maxDirs  = 1_000
	maxNames = 20_000
)

var errTooBroad = fmt.Errorf("the paths reach more than %d directories or %d names; narrow them", maxDirs, maxNames)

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

// interest is what a look depended on in one directory.
type interest struct {
	names map[string]bool
	globs []string
}

func (i *interest) covers(name string) bool {
	matches := func(glob string) bool { return matchesPart(glob, name) }
	return i != nil && (name == "" || i.names[name] || slices.ContainsFunc(i.globs, matches))
}

// match is a name that a pattern found. info is nil if the name leads nowhere; target is then where it ends.
type match struct {
	name, target string
	info         fs.FileInfo
	mount        bool
	// inside is the first device file in a directory that a glob found.
	inside *match
}

// walker expands patterns, and notes which changes could alter the outcome.
type walker struct {
	root      hostfs.Root
	interests map[string]*interest
	names     int
}

func (w *walker) interest(dir string) *interest {
	if w.interests[dir] == nil {
		w.interests[dir] = &interest{names: map[string]bool{}}
	}
	return w.interests[dir]
}

func (w *walker) resolve(name string) (match, error) {
	w.names++
	if w.names > maxNames || len(w.interests) > maxDirs {
		return match{}, errTooBroad
	}
	target, info, err := w.root.Resolve(name, func(dir, name string) { w.interest(dir).names[name] = true })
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
	dir, err := w.resolve(name)
	if err != nil || len(parts) == 0 || dir.info == nil {
		return []match{dir}, err
	}
	if !dir.info.IsDir() {
		return nil, nil
	}
	if i := w.interest(dir.target); !slices.Contains(i.globs, parts[0]) {
		i.globs = append(i.globs, parts[0])
	}
	children, err := hostfs.Names(w.root.Local(dir.target))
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
