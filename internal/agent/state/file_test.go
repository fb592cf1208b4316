package state

import (
	"os"
	"path/filepath"
	"testing"
)

func TestAFailedSyncOfTheFolderIsTriedAgain(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "state")
	store, err := NewStore(dir)
	must(t, err)
	// The directory is synced right after the callback, and cannot be while it is away.
	for try := range 2 {
		if err := store.Save(File{Informed: true}, func() { must(t, os.Rename(dir, dir+".away")) }); err == nil {
			t.Fatalf("try %d reports success without a sync of the directory", try)
		}
		must(t, os.Rename(dir+".away", dir))
	}
	must(t, store.Save(File{Informed: true}, func() {}))
}
