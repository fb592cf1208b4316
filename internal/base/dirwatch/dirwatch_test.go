package dirwatch

import (
	"context"
	"os"
	"path/filepath"
	"testing"
	"time"

	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestDirectoryThatComesAndGoes(t *testing.T) {
	for _, noInotify := range []bool{false, true} {
		top := filepath.Join(t.TempDir(), "a")
		dir := filepath.Join(top, "b", "c")
		file := filepath.Join(dir, "file")
		seen := make(chan bool, 1000)
		watcher := New(Options{NoInotify: noInotify, Poll: time.Millisecond, Changed: func(string, string) {
			_, err := os.Stat(file)
			seen <- err == nil
		}})
		watcher.Set(dir)
		ctx, cancel := context.WithCancel(t.Context())
		ended := make(chan error)
		go func() { ended <- watcher.Run(ctx) }()

		step := func(exists bool, errs ...error) {
			t.Helper()
			for _, err := range errs {
				if err != nil {
					t.Fatal(err)
				}
			}
			for timeout := time.After(10 * time.Second); ; {
				select {
				case got := <-seen:
					if got == exists {
						return
					}
				case <-timeout:
					t.Fatalf("noInotify %v: not told that existence is %v", noInotify, exists)
				}
			}
		}
		for range 20 {
			step(true, os.MkdirAll(dir, 0o700), os.WriteFile(file, nil, 0o600))
			step(false, os.Remove(file))
			step(true, os.WriteFile(file, nil, 0o600))
			step(false, os.RemoveAll(top))
		}
		cancel()
		if err := <-ended; err != nil {
			t.Error(err)
		}
	}
}
