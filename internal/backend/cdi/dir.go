package cdi

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/petiole/petiole/internal/discovery/host/hostfs"
)

const (
	filePrefix = "petiole-"
	fileSuffix = ".json"
)

// Dir writes specs where the runtime reads them. It is not safe for concurrent use.
//
// Only containers that hold a device have a spec, and each has a small file of its own: at any change
// in the directory, a runtime parses all files in it again, and starts no CDI container meanwhile.
type Dir struct {
	path    string
	root    hostfs.Root
	markers markers
	written map[string]written
}

type written struct {
	content []byte
	dirs    []string
}

// Open returns the Dir at path. It never creates that, since in a container the runtime would not see it.
// The host must see markerDir and emptyDir, which stays empty, at the same paths.
func Open(path, markerDir, emptyDir string, root hostfs.Root) (*Dir, error) {
	probe := filepath.Join(path, "."+filePrefix+"probe")
	err := os.WriteFile(probe, nil, 0o600)
	if err == nil {
		err = os.Remove(probe)
	}
	if err != nil {
		return nil, fmt.Errorf("the agent cannot write to the CDI directory %s: %w", path, errors.Unwrap(err))
	}
	return &Dir{path: path, root: root, markers: markers{dir: markerDir, target: emptyDir}, written: map[string]written{}}, nil
}

func (d *Dir) file(name string) string { return filepath.Join(d.path, filePrefix+name+fileSuffix) }

// Set makes a spec's file true. If it cannot, it removes the file: no spec is better than a stale one.
func (d *Dir) Set(spec Spec) error {
	if spec.Name == "" || spec.Name == "." || strings.ContainsRune(spec.Name, '/') || !filepath.IsLocal(spec.Name) {
		return fmt.Errorf("%q is no CDI device's name", spec.Name)
	}
	switch spec.State {
	case Unused, Withdrawn:
		// Without the marker, a container that the runtime has already created from the spec cannot start.
		return errors.Join(d.remove(spec.Name), d.markers.remove(spec.Name))
	case Present:
		if err := d.write(spec); err != nil {
			return errors.Join(fmt.Errorf("writing the CDI spec %s: %w", spec.Name, err), d.remove(spec.Name))
		}
	case Undecided:
	}
	return nil
}

func (d *Dir) remove(name string) error {
	delete(d.written, name)
	if err := os.Remove(d.file(name)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

func (d *Dir) write(spec Spec) error {
	marker, err := d.markers.set(spec.Name, spec.Version)
	if err != nil {
		return err
	}
	rendered, dirs := render(d.root, spec, marker)
	content, err := encode(rendered)
	if err != nil {
		return err
	}
	file, before := d.file(spec.Name), d.written[spec.Name]
	d.written[spec.Name] = written{content, dirs}
	if _, err := os.Lstat(file); err == nil && bytes.Equal(before.content, content) {
		return nil
	}
	// Runtimes notice a rename within the directory, and not a new file. They skip other suffixes.
	if err := os.WriteFile(file+".new", content, 0o600); err != nil {
		_ = os.Remove(file + ".new")
		return err
	}
	return os.Rename(file+".new", file)
}

// Applied returns the version of a spec with which a container has started, or "" if none has.
func (d *Dir) Applied(name string) string { return d.markers.followed(name) }

// ShowsApplied is false where the file system keeps Applied from ever telling.
func (d *Dir) ShowsApplied() bool { return keepsAccessTimes(d.markers.target) }

// Names lists the specs of which this or an earlier process has left something.
func (d *Dir) Names() []string {
	names, _ := hostfs.Names(d.markers.dir) // Set reports a directory that cannot be used.
	files, _ := hostfs.Names(d.path)
	for _, file := range files {
		if strings.HasPrefix(file, filePrefix) && strings.HasSuffix(file, fileSuffix) {
			names = append(names, strings.TrimSuffix(strings.TrimPrefix(file, filePrefix), fileSuffix))
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// Sources returns the local directories in which a change calls for the specs to be set again. They may repeat.
func (d *Dir) Sources() (dirs []string) {
	for _, w := range d.written {
		for _, dir := range w.dirs {
			dirs = append(dirs, d.root.Local(dir))
		}
	}
	return dirs
}
