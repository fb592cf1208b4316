package external

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/petiole/petiole/internal/base/durable"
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
	// HadDevices is set once the endpoint has listed a device. After a restart, only such endpoints are waited for.
	HadDevices bool `json:"hadDevices,omitempty"`
}

type savedFile struct {
	Version   int      `json:"version"`
	Endpoints []record `json:"endpoints"`
}

func loadRecords(file *durable.File) ([]record, error) {
	records, err := readRecords(file.Path)
	if err == nil || errors.Is(err, fs.ErrNotExist) {
		return records, nil
	}
	moved, err := file.Reject(err)
	if moved {
		err = fmt.Errorf("%w; restart the external handlers", err)
	}
	return nil, err
}

func readRecords(path string) ([]record, error) {
	if info, err := os.Stat(path); err != nil {
		return nil, err
	} else if !info.Mode().IsRegular() || info.Size() > maxFileBytes {
		return nil, fmt.Errorf("it is not a file of at most %d bytes", maxFileBytes)
	}
	data, err := os.ReadFile(path)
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

// saveRecords replaces the file, whole or not at all. A node that never had a handler gets none.
func saveRecords(file *durable.File, records []record) error {
	if len(records) == 0 && !file.Exists() {
		return nil
	}
	data, err := json.MarshalIndent(savedFile{formatVersion, records}, "", "  ")
	if err != nil {
		return err
	}
	return file.Replace(append(data, '\n'), func() {})
}
