package cdi

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/petiole/petiole/internal/discovery/host/hostfs"
)

// markers tell whether a runtime has applied a spec, which no API does. Each spec mounts an empty
// directory through a link of its own, <dir>/<name>/<version>. Following a link sets its access time,
// and nothing else follows these.
type markers struct{ dir, target string }

// set returns the marker of a version. Those of other versions go, so a runtime that still has an old
// spec in its cache cannot start a container with it.
func (m markers) set(name, version string) (string, error) {
	dir := filepath.Join(m.dir, name)
	marker := filepath.Join(dir, version)
	if _, err := os.Lstat(marker); !errors.Is(err, fs.ErrNotExist) {
		return marker, err
	}
	if err := errors.Join(os.RemoveAll(dir), os.MkdirAll(dir, 0o700), os.MkdirAll(m.target, 0o700)); err != nil {
		return "", err
	}
	if err := os.Symlink(m.target, marker); err != nil {
		return "", err
	}
	if err := clearAccessTime(marker); err != nil {
		return "", errors.Join(err, os.Remove(marker))
	}
	return marker, nil
}

func (m markers) followed(name string) (version string) {
	versions, _ := hostfs.Names(filepath.Join(m.dir, name)) // What is not there was not followed.
	for _, version := range versions {
		if wasAccessed(filepath.Join(m.dir, name, version)) {
			return version
		}
	}
	return ""
}

func (m markers) remove(name string) error { return os.RemoveAll(filepath.Join(m.dir, name)) }
