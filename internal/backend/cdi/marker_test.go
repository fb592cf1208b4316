package cdi

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"github.com/petiole/petiole/internal/discovery/host/hostfs"
)

// A runtime reads the spec when it creates a container, and follows the marker only when it starts that.
func TestAContainerThatWasCreatedBeforeAnUnplugCannotStart(t *testing.T) {
	markers := t.TempDir()
	dir, err := Open(t.TempDir(), markers, t.TempDir(), hostfs.Root{})
	if err != nil {
		t.Fatal(err)
	}
	for _, state := range []State{Present, Withdrawn, Present} {
		if err := dir.Set(Spec{Name: "stick", State: state, Version: "1"}); err != nil {
			t.Fatal(err)
		}
		_, err := os.Stat(filepath.Join(markers, "stick", "1"))
		if errors.Is(err, fs.ErrNotExist) != (state == Withdrawn) {
			t.Errorf("in state %d, following the marker gives %v", state, err)
		}
	}
}
