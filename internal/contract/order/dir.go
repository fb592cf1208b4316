package order

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/petiole/petiole/internal/discovery/host/hostfs"
)

const (
	suffix = ".json"
	// maxBytes has room for a former file for each address on 32 USB buses.
	maxBytes = 1 << 20
	// startedFile is in the directory of the Results once petiole-replug has run since the boot.
	startedFile = "started"
)

// Dir is a directory of Orders or of Results, each in a file of its name.
type Dir[T interface{ Check() error }] string

// Orders returns the agent's directory, given that of its links. No namespace has a dot.
func Orders(linkDir string) Dir[Order] {
	return Dir[Order](filepath.Join(linkDir, ".replug", "orders"))
}

// Results returns the directory of petiole-replug. The names in it are containers' IDs.
func Results(linkDir string) Dir[Result] {
	return Dir[Result](filepath.Join(linkDir, ".replug", "results"))
}

func (d Dir[T]) file(name string) string { return filepath.Join(string(d), name+suffix) }

// Names lists what the directory has.
func (d Dir[T]) Names() (names []string, err error) {
	files, err := hostfs.Names(string(d))
	for _, file := range files {
		if name, found := strings.CutSuffix(file, suffix); found {
			names = append(names, name)
		}
	}
	if hostfs.Absent(err) {
		return nil, nil
	}
	return names, err
}

// Read refuses a file that another user could have written.
func (d Dir[T]) Read(name string) (value T, err error) {
	defer func() {
		if err != nil {
			value, err = *new(T), fmt.Errorf("reading %s: %w", d.file(name), err)
		}
	}()
	for _, path := range []string{string(d), d.file(name)} {
		info, err := os.Lstat(path)
		if err != nil {
			return value, err
		}
		if !hostfs.IsOurs(info) || info.Mode().Perm()&0o022 != 0 {
			return value, fmt.Errorf("another user can write to %s", path)
		}
	}
	file, err := os.OpenFile(d.file(name), os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return value, err
	}
	defer file.Close()
	if err := json.NewDecoder(io.LimitReader(file, maxBytes)).Decode(&value); err != nil {
		return value, fmt.Errorf("it must be JSON of at most %d bytes: %w", maxBytes, err)
	}
	return value, value.Check()
}

// Write replaces a file in one step.
func (d Dir[T]) Write(name string, value T) error {
	content, err := json.Marshal(value)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(string(d), 0o700); err != nil {
		return err
	}
	draft := d.file(name) + ".new"
	if err := os.WriteFile(draft, content, 0o600); err != nil {
		_ = os.Remove(draft)
		return err
	}
	return os.Rename(draft, d.file(name))
}

// Remove succeeds if there is no such file.
func (d Dir[T]) Remove(name string) error {
	if err := os.Remove(d.file(name)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// MarkStarted tells the agent that Results are worth waiting for.
func MarkStarted(results Dir[Result]) error {
	if err := os.MkdirAll(string(results), 0o700); err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(string(results), startedFile), nil, 0o600)
}

// HasStarted reports whether MarkStarted was called since the boot.
func HasStarted(results Dir[Result]) bool {
	_, err := os.Lstat(filepath.Join(string(results), startedFile))
	return err == nil
}

// OnHost returns the number and the inode of a device file. The number is unknown for anything else.
func OnHost(root hostfs.Root, hostPath string) (number Number, inode uint64) {
	info, err := os.Lstat(root.Local(hostPath))
	if err != nil {
		return Number{}, 0
	}
	number.Kind, number.Major, number.Minor = hostfs.Numbers(info)
	return number, hostfs.Inode(info)
}

// StillPlugged reports whether the host has this very file.
func (f File) StillPlugged(root hostfs.Root) bool {
	number, inode := OnHost(root, f.HostPath)
	return number.Known() && number == f.Number && inode == f.Inode
}
