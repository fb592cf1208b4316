package deviceplugin

import (
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

func TestListsGoAtTheSpeedOfTheKubeletsSaves(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir := t.TempDir()
		save := func() {
			next := filepath.Join(dir, "next")
			if err := os.WriteFile(next, nil, 0o600); err != nil {
				t.Fatal(err)
			}
			if err := os.Rename(next, filepath.Join(dir, checkpointFile)); err != nil {
				t.Fatal(err)
			}
		}
		save()
		pace := newPacer(dir)
		var sent atomic.Int32
		for range listWindow + 2 {
			go func() {
				pace.wait(t.Context())
				sent.Add(1)
			}()
		}
		wantAfter := func(span time.Duration, want int32) {
			t.Helper()
			time.Sleep(span)
			synctest.Wait()
			if sent.Load() != want {
				t.Fatalf("%d lists are sent, want %d", sent.Load(), want)
			}
		}
		wantAfter(10*savePoll, listWindow)
		save()
		wantAfter(10*savePoll, listWindow+1)
		wantAfter(saveTimeout, listWindow+2) // A kubelet that cannot save still gets its lists.
	})
}

func TestAChangeOvertakesFirstLists(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir := t.TempDir()
		if err := os.WriteFile(filepath.Join(dir, checkpointFile), nil, 0o600); err != nil {
			t.Fatal(err)
		}
		pace := newPacer(dir)
		var firsts atomic.Int32
		for range 100 {
			go func() {
				pace.waitBehindChanges(t.Context())
				firsts.Add(1)
			}()
		}
		synctest.Wait()
		pace.wait(t.Context())
		if ahead := firsts.Load(); ahead > listWindow+1 {
			t.Errorf("%d first lists went ahead of the change", ahead)
		}
	})
}
