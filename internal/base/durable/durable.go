// Package durable replaces a file whole or not at all, and never overwrites one that could not be read.
package durable

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
)

// File is not safe for concurrent use.
type File struct {
	Path string
	// unusable is true while a file that could not be loaded is still in place.
	unusable bool
	// synced is the hash of the content that is known to outlast a power cut, or zero.
	synced [sha256.Size]byte
}

// Reject sets aside a file that cannot be used, or leaves that to the next Replace if it fails.
// The error is never nil: it has the cause, and says where the file is now.
func (f *File) Reject(cause error) (moved bool, err error) {
	f.unusable = true
	aside, stuck := f.setAside()
	if stuck != nil {
		return false, fmt.Errorf("%s cannot be used (%w), and stays in place: %w", f.Path, cause, stuck)
	}
	return true, fmt.Errorf("%s cannot be used (%w), and is set aside as %s", f.Path, cause, aside)
}

func (f *File) setAside() (aside string, err error) {
	for n := 1; err == nil; n++ {
		aside = fmt.Sprintf("%s.aside-%d", f.Path, n)
		_, err = os.Lstat(aside)
	}
	if err := os.Rename(f.Path, aside); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return "", err
	}
	f.unusable = false
	return aside, nil
}

// Replace calls replaced as soon as the next process would read data, which is one sync before a
// power cut could no longer undo it. It does not write what it has already made safe.
func (f *File) Replace(data []byte, replaced func()) error {
	sum := sha256.Sum256(data)
	if sum == f.synced && f.Exists() {
		replaced()
		return nil
	}
	f.synced = [sha256.Size]byte{}
	if err := f.write(data, replaced); err != nil {
		return err
	}
	f.synced = sum
	return nil
}

// Exists reports whether anything is at the path.
func (f *File) Exists() bool {
	_, err := os.Lstat(f.Path)
	return err == nil
}

func (f *File) write(data []byte, replaced func()) error {
	if f.unusable {
		if _, err := f.setAside(); err != nil {
			return fmt.Errorf("setting the unusable state file aside: %w", err)
		}
	}
	if err := os.MkdirAll(filepath.Dir(f.Path), 0o700); err != nil {
		return err
	}
	draft, err := os.OpenFile(f.Path+".new", os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	_, err = draft.Write(data)
	if err == nil {
		err = draft.Sync()
	}
	err = errors.Join(err, draft.Close())
	if err == nil {
		err = os.Rename(draft.Name(), f.Path)
	}
	if err != nil {
		_ = os.Remove(draft.Name()) // On a full disk the space matters.
		return err
	}
	replaced()
	dir, err := os.Open(filepath.Dir(f.Path))
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}
