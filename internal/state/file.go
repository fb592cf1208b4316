// Package state keeps what an agent leaves on its node: the state file, the locks and the stable links.
package state

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/petiole/petiole/internal/inventory"
	"github.com/petiole/petiole/pkg/api"
)

const (
	// formatVersion rises with each change that an older agent would misread. testdata has a sample of each.
	formatVersion = 1
	fileName      = "state.json"
	maxFileBytes  = 256 << 20
)

// File is the content of the state file.
type File struct {
	// Outage is the latest one. It has no duration while it lasts.
	Outage *api.Outage `json:"outage,omitempty"`
	// Informed is false if the agent had never heard which Configurations there are.
	Informed bool `json:"informed"`
	// BorrowedNames are the resources outside akri.sh that this agent has served, and that may still be on the Node.
	BorrowedNames []string `json:"borrowedNames,omitempty"`
	inventory.Saved
}

type versioned struct {
	Version int `json:"version"`
	File
}

// Store reads and writes the state file. It is not safe for concurrent use.
type Store struct {
	dir string
	// unusable is true while a file that could not be loaded is still in place.
	unusable bool
	written  [sha256.Size]byte
}

// NewStore returns the Store for a folder.
func NewStore(dir string) (*Store, error) {
	if dir == "" {
		return nil, errors.New("the state store needs a folder")
	}
	return &Store{dir: dir}, nil
}

func (s *Store) path() string { return filepath.Join(s.dir, fileName) }

// Load returns the saved state, or nil if there is none. A file that cannot be used is set aside,
// and the error says why and where.
func (s *Store) Load() (*File, error) {
	file, err := s.read()
	if err == nil || errors.Is(err, fs.ErrNotExist) {
		return file, nil
	}
	s.unusable = true
	aside, asideErr := s.setAside()
	if asideErr != nil {
		return nil, fmt.Errorf("%s cannot be used (%w), and stays in place: %w", s.path(), err, asideErr)
	}
	return nil, fmt.Errorf("%s cannot be used (%w), and is set aside as %s", s.path(), err, aside)
}

func (s *Store) read() (*File, error) {
	source, err := os.Open(s.path())
	if err != nil {
		return nil, err
	}
	defer func() { _ = source.Close() }()
	data, err := io.ReadAll(io.LimitReader(source, maxFileBytes+1))
	if err != nil {
		return nil, err
	}
	if len(data) > maxFileBytes {
		return nil, fmt.Errorf("it is larger than %d bytes", maxFileBytes)
	}
	return decode(data)
}

func decode(data []byte) (*File, error) {
	var content versioned
	err := json.Unmarshal(data, &content)
	switch {
	case content.Version > formatVersion: // A newer format may well fail to decode, so this comes first.
		return nil, fmt.Errorf("it has format %d, and this agent knows only up to %d", content.Version, formatVersion)
	case err != nil:
		return nil, fmt.Errorf("it is torn or corrupt: %w", err)
	case content.Version < 1:
		return nil, errors.New("it is corrupt: it has no format version")
	}
	if err := content.Check(); err != nil {
		return nil, fmt.Errorf("it is corrupt: %w", err)
	}
	return &content.File, nil
}

func (s *Store) setAside() (string, error) {
	for n := 1; ; n++ {
		aside := fmt.Sprintf("%s.aside-%d", s.path(), n)
		if _, err := os.Lstat(aside); err == nil {
			continue
		}
		if err := os.Rename(s.path(), aside); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return "", err
		}
		s.unusable = false
		return aside, nil
	}
}

// Save replaces the file, whole or not at all. It calls replaced as soon as the next process would
// read the new content, which is one sync before a power cut could no longer undo it.
func (s *Store) Save(file File, replaced func()) error {
	data, err := json.Marshal(versioned{formatVersion, file})
	if err != nil {
		return err
	}
	sum := sha256.Sum256(data)
	if _, err := os.Lstat(s.path()); err == nil && sum == s.written {
		replaced()
		return nil
	}
	if s.unusable {
		if _, err := s.setAside(); err != nil {
			return fmt.Errorf("setting the unusable state file aside: %w", err)
		}
	}
	if err := os.MkdirAll(s.dir, 0o700); err != nil {
		return err
	}
	draft := s.path() + ".new"
	if err := writeSynced(draft, data); err != nil {
		_ = os.Remove(draft) // On a full disk the space matters.
		return err
	}
	if err := os.Rename(draft, s.path()); err != nil {
		return err
	}
	s.written = sum
	replaced()
	dir, err := os.Open(s.dir)
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}

func writeSynced(path string, data []byte) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	if _, err = file.Write(data); err == nil {
		err = file.Sync()
	}
	return errors.Join(err, file.Close())
}
