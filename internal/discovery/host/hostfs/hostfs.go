// Package hostfs reads the host's files through the directory that they are mounted in.
package hostfs

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"
	"syscall"
)

const maxLinks = 40

// Root is the directory that holds the host's sys, dev and run/udev.
type Root struct{ prefix string }

// NewRoot returns the Root at dir, which need not exist yet.
func NewRoot(dir string) (Root, error) {
	if dir == "" {
		return Root{}, errors.New("the host root is required")
	}
	dir, err := filepath.Abs(dir)
	return Root{prefix: strings.TrimSuffix(dir, string(filepath.Separator))}, err
}

// Local returns where this process finds the host's absolute path.
func (r Root) Local(hostPath string) string {
	if hostPath == "/" && r.prefix != "" {
		return r.prefix
	}
	return r.prefix + filepath.FromSlash(hostPath)
}

// Resolve follows the links in hostPath as the host would, never leaving the root. It calls visit, if
// not nil, with each name before it looks that name up in a directory.
func (r Root) Resolve(hostPath string, visit func(dir, name string)) (string, fs.FileInfo, error) {
	resolved, rest, links := "/", hostPath, 0
	for rest != "" {
		var name string
		name, rest, _ = strings.Cut(rest, "/")
		next := path.Join(resolved, name)
		if name == "" || name == "." || name == ".." {
			resolved = next
			continue
		}
		if visit != nil {
			visit(resolved, name)
		}
		target, err := os.Readlink(r.Local(next))
		// A root may be put together from links such as dev -> /dev, which stand in for mounts.
		if errors.Is(err, syscall.EINVAL) || target == next && resolved == "/" {
			resolved = next
			continue
		}
		if err != nil {
			return next, nil, err
		}
		links++
		if links > maxLinks {
			return next, nil, fmt.Errorf("%s: %w", hostPath, syscall.ELOOP)
		}
		if path.IsAbs(target) {
			resolved = "/"
		}
		rest = target + "/" + rest
	}
	info, err := os.Stat(r.Local(resolved))
	return resolved, info, err
}

// Number returns a device file's kind and number, such as c188:0, or "" for any other file.
func Number(info fs.FileInfo) string {
	kind, major, minor := Numbers(info)
	if kind == "" {
		return ""
	}
	return fmt.Sprintf("%s%d:%d", kind, major, minor)
}

// Mode returns a file's permission bits in octal, such as 0660.
func Mode(info fs.FileInfo) string { return fmt.Sprintf("%04o", uint32(info.Mode().Perm())) }

// Absent reports whether err means that there is no such file, as opposed to not knowing.
func Absent(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) ||
		errors.Is(err, syscall.ENAMETOOLONG) || errors.Is(err, syscall.ELOOP)
}

// Read fills buffer from the start of a file, and never waits on a pipe. It makes fewer system calls
// than package os, which counts in a scan of sysfs.
func Read(local string, buffer []byte) ([]byte, error) {
	fd, err := syscall.Open(local, syscall.O_RDONLY|syscall.O_CLOEXEC|syscall.O_NONBLOCK|syscall.O_NOCTTY, 0)
	for errors.Is(err, syscall.EINTR) {
		fd, err = syscall.Open(local, syscall.O_RDONLY|syscall.O_CLOEXEC|syscall.O_NONBLOCK|syscall.O_NOCTTY, 0)
	}
	if err != nil {
		return nil, &fs.PathError{Op: "open", Path: local, Err: err}
	}
	defer syscall.Close(fd) //nolint:errcheck // Nothing was written.
	n, err := syscall.Read(fd, buffer)
	for errors.Is(err, syscall.EINTR) {
		n, err = syscall.Read(fd, buffer)
	}
	if err != nil {
		return nil, &fs.PathError{Op: "read", Path: local, Err: err}
	}
	return buffer[:n], nil
}

// Names lists a directory, in no order.
func Names(local string) ([]string, error) {
	dir, err := os.OpenFile(local, os.O_RDONLY|onlyDir, 0)
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	return dir.Readdirnames(-1)
}
