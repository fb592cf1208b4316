// Package state keeps what an agent leaves on its node: the state file, the locks and the stable links.
package state

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/petiole/petiole/internal/base/durable"
	"github.com/petiole/petiole/internal/inventory/stored"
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
	// ForeignNames are the resources outside akri.sh that this agent has served, and that may still be on the Node.
	ForeignNames []string `json:"borrowedNames,omitempty"`
	stored.Inventory
}

type versioned struct {
	Version int `json:"version"`
	File
}

// Store reads and writes the state file. It is not safe for concurrent use.
type Store struct {
	file durable.File
}

// NewStore returns the Store for a directory.
func NewStore(dir string) (*Store, error) {
	if dir == "" {
		return nil, errors.New("the state store needs a directory")
	}
	return &Store{file: durable.File{Path: filepath.Join(dir, fileName)}}, nil
}

func (s *Store) path() string { return s.file.Path }

// Load returns the saved state, or nil if there is none. A file that cannot be used is set aside,
// and the error says why and where.
func (s *Store) Load() (*File, error) {
	file, err := s.read()
	if err == nil || errors.Is(err, fs.ErrNotExist) {
		return file, nil
	}
	_, err = s.file.Reject(err)
	return nil, err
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

// Save replaces the file, whole or not at all. It calls replaced as soon as the next process would
// read the new content, which is one sync before a power cut could no longer undo it.
func (s *Store) Save(file File, replaced func()) error {
	data, err := json.Marshal(versioned{formatVersion, file})
	if err != nil {
		return err
	}
	return s.file.Replace(data, replaced)
}
