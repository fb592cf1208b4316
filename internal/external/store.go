package external

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
)

const (
	// formatVersion rises with each change that an older agent would misread. testdata has a sample of each.
	formatVersion = 1
	fileName      = "handlers.json"
	maxFileBytes  = 32 << 20
)

// record is one registration.
type record struct {
	Name     string `json:"name"`
	Endpoint string `json:"endpoint"`
	Network  bool   `json:"network,omitempty"`
	Shared   bool   `json:"shared,omitempty"`
	// HadDevices is set once the endpoint has listed a device. Until then no list can be short of its devices.
	HadDevices bool `json:"hadDevices,omitempty"`
}

type savedFile struct {
	Version   int      `json:"version"`
	Endpoints []record `json:"endpoints"`
}

// store reads and writes handlers.json.
type store struct {
	path    string
	written []record
	// unusable is true while a file that could not be loaded is still in place.
	unusable bool
}

func (s *store) load() ([]record, error) {
	var err error
	if s.written, err = s.read(); err == nil || errors.Is(err, fs.ErrNotExist) {
		return s.written, nil
	}
	s.unusable = true
	aside, stuck := s.setAside()
	if stuck != nil {
		return nil, fmt.Errorf("%s cannot be used (%w), and stays in place: %w", s.path, err, stuck)
	}
	return nil, fmt.Errorf("%s cannot be used (%w), and is set aside as %s; restart the external handlers", s.path, err, aside)
}

func (s *store) read() ([]record, error) {
	if info, err := os.Stat(s.path); err != nil {
		return nil, err
	} else if !info.Mode().IsRegular() || info.Size() > maxFileBytes {
		return nil, fmt.Errorf("it is not a file of at most %d bytes", maxFileBytes)
	}
	data, err := os.ReadFile(s.path)
	if err != nil {
		return nil, err
	}
	var file savedFile
	err = json.Unmarshal(bytes.TrimPrefix(data, []byte("\ufeff")), &file)
	if file.Version > formatVersion || err == nil && file.Version < 1 {
		return nil, fmt.Errorf("it has format %d, and this agent knows only %d", file.Version, formatVersion)
	} else if err != nil {
		return nil, fmt.Errorf("it is torn or corrupt: %w", err)
	}
	return file.Endpoints, nil
}

func (s *store) setAside() (aside string, err error) {
	for n := 1; err == nil; n++ {
		aside = fmt.Sprintf("%s.aside-%d", s.path, n)
		_, err = os.Lstat(aside)
	}
	if err := os.Rename(s.path, aside); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return "", err
	}
	s.unusable = false
	return aside, nil
}

// save replaces the file, whole or not at all, if the records have changed or the file is gone.
func (s *store) save(records []record) error {
	if _, err := os.Lstat(s.path); slices.Equal(records, s.written) && (err == nil || len(records) == 0) {
		return nil
	}
	if s.unusable {
		if _, err := s.setAside(); err != nil {
			return err
		}
	}
	data, err := json.MarshalIndent(savedFile{formatVersion, records}, "", "  ")
	if err == nil {
		err = replaceFile(s.path, append(data, '\n'))
	}
	if err == nil {
		s.written = records
	}
	return err
}

func replaceFile(path string, data []byte) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	draft, err := os.OpenFile(path+".new", os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	_, err = draft.Write(data)
	if err = errors.Join(err, draft.Sync(), draft.Close()); err == nil {
		err = os.Rename(draft.Name(), path)
	}
	if err != nil {
		_ = os.Remove(draft.Name()) // On a full disk the space matters.
		return err
	}
	dir, err := os.Open(filepath.Dir(path))
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}
