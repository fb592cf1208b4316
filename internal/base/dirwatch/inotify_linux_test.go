package dirwatch

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"
)

type change struct{ path, name string }

// recorder is a Watcher that never polls, and whose changes a test can wait for.
type recorder struct {
	*Watcher
	t       *testing.T
	changes chan change
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newRecorder(t *testing.T, busy, writes bool, paths ...string) *recorder {
	r := &recorder{t: t, changes: make(chan change)}
	r.Watcher = New(Options{Busy: busy, Writes: writes, Poll: time.Hour, Changed: func(path, name string) {
		select {
		case r.changes <- change{path, name}:
		case <-t.Context().Done():
		}
	}})
	r.Set(paths...)
	return r
}

func (r *recorder) run() *recorder {
	ctx, cancel := context.WithCancel(r.t.Context())
	ended := make(chan error)
	go func() { ended <- r.Run(ctx) }()
	r.t.Cleanup(func() {
		cancel()
		must(r.t, <-ended)
	})
	return r
}

// await returns the changes that came before the wanted one.
func (r *recorder) await(want change) (earlier []change) {
	r.t.Helper()
	timeout := time.After(10 * time.Second)
	for {
		select {
		case got := <-r.changes:
			if got == want {
				return earlier
			}
			earlier = append(earlier, got)
		case <-timeout:
			r.t.Fatalf("no %+v among %d changes", want, len(earlier))
		}
	}
}

func TestBothSources(t *testing.T) {
	for name, busy := range map[string]bool{"fsnotify": false, "inotify": true} {
		t.Run(name+" overflow", func(t *testing.T) { overflowIsAChangeToEveryPath(t, busy) })
		t.Run(name+" moved parent", func(t *testing.T) { movedParentIsFollowed(t, busy) })
		t.Run(name+" moved ancestor", func(t *testing.T) { setRepairsTheWatchBelowAMovedAncestor(t, busy) })
		t.Run(name+" writes", func(t *testing.T) { writesAreReportedOnlyOnRequest(t, busy) })
	}
}

func writesAreReportedOnlyOnRequest(t *testing.T, busy bool) {
	for _, writes := range []bool{false, true} {
		dir := t.TempDir()
		must(t, os.WriteFile(filepath.Join(dir, "file"), nil, 0o600))
		r := newRecorder(t, busy, writes, dir).run()
		must(t, os.WriteFile(filepath.Join(dir, "file"), []byte("data"), 0o600))
		must(t, os.Mkdir(filepath.Join(dir, "written"), 0o700))
		if got := r.await(change{dir, "written"}); slices.Contains(got, change{dir, "file"}) != writes {
			t.Errorf("Writes %v gave %v", writes, got)
		}
	}
}

func overflowIsAChangeToEveryPath(t *testing.T, busy bool) {
	limit, err := os.ReadFile("/proc/sys/fs/inotify/max_queued_events")
	must(t, err)
	queued, err := strconv.Atoi(strings.TrimSpace(string(limit)))
	must(t, err)
	crowded, quiet := t.TempDir(), t.TempDir()
	files := []string{filepath.Join(crowded, "a"), filepath.Join(crowded, "b")} // The kernel merges equal events in a row.
	for _, file := range files {
		must(t, os.WriteFile(file, nil, 0o600))
	}
	r := newRecorder(t, busy, false, crowded, quiet)
	for i := range 2 * queued { // fsnotify reads some ahead.
		must(t, os.Chmod(files[i%2], 0o600))
	}
	r.run().await(change{quiet, ""})
}

func TestWritesInABusyDirectoryAreReportedOnlyOnRequestAndOnClose(t *testing.T) {
	for _, writes := range []bool{false, true} {
		dir := t.TempDir()
		file, err := os.Create(filepath.Join(dir, "file"))
		must(t, err)
		r := newRecorder(t, true, writes, dir).run()

		_, err = file.WriteString("data")
		must(t, err)
		must(t, os.Mkdir(filepath.Join(dir, "written"), 0o700))
		if got := r.await(change{dir, "written"}); len(got) > 0 {
			t.Errorf("Writes %v: a write to an open file gave %v", writes, got)
		}

		must(t, file.Close())
		must(t, os.Mkdir(filepath.Join(dir, "closed"), 0o700))
		if got := r.await(change{dir, "closed"}); slices.Contains(got, change{dir, "file"}) != writes {
			t.Errorf("Writes %v: closing the file gave %v", writes, got)
		}
	}
}

func movedParentIsFollowed(t *testing.T, busy bool) {
	parent := filepath.Join(t.TempDir(), "parent")
	dir := filepath.Join(parent, "dir")
	must(t, os.MkdirAll(dir, 0o700))
	r := newRecorder(t, busy, false, dir).run()
	must(t, os.Rename(parent, parent+".old"))
	r.await(change{dir, ""})

	must(t, os.Rename(parent+".old", parent))
	r.await(change{dir, ""})
	must(t, os.Mkdir(filepath.Join(dir, "new"), 0o700))
	r.await(change{dir, "new"})
}

func setRepairsTheWatchBelowAMovedAncestor(t *testing.T, busy bool) {
	top := filepath.Join(t.TempDir(), "top")
	dir := filepath.Join(top, "parent", "dir")
	must(t, os.MkdirAll(dir, 0o700))
	r := newRecorder(t, busy, false, dir)
	must(t, os.Rename(top, top+".old"))
	must(t, os.MkdirAll(dir, 0o700))
	r.Set(dir)
	r.run()

	must(t, os.Mkdir(filepath.Join(top+".old", "parent", "dir", "stale"), 0o700))
	must(t, os.Mkdir(filepath.Join(dir, "new"), 0o700))
	if got := r.await(change{dir, "new"}); len(got) > 0 {
		t.Errorf("the old directory is still watched: %v", got)
	}
}
