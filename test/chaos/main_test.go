//go:build e2e

// Package chaos injects seeded faults, many at once, into a cluster where pods compete for every kind of device.
// It judges by what the containers recorded. docs/outages.md describes the run.
package chaos

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/petiole/petiole/test/lab"
)

// cluster is set once, before any test runs.
var cluster *lab.Lab

func TestMain(m *testing.M) { os.Exit(lab.MainBare(m, &cluster)) }

func setting(t *testing.T, name string, fallback, limit uint64) uint64 {
	value, err := strconv.ParseUint(cmp.Or(os.Getenv(name), fmt.Sprint(fallback)), 10, 64)
	if err != nil || value < 1 || value > limit {
		t.Fatalf("%s is %q; it must be a number from 1 to %d", name, os.Getenv(name), limit)
	}
	return value
}

// within polls until check succeeds, and otherwise returns its last error.
func within(limit time.Duration, check func() error) error {
	for deadline := time.Now().Add(limit); ; time.Sleep(250 * time.Millisecond) {
		if err := check(); err == nil || time.Now().After(deadline) {
			return err
		}
	}
}

// repeat calls step until stop is called or the test ends.
func repeat(s *lab.Scenario, pause time.Duration, step func(context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(s.Context())
	var running sync.WaitGroup
	running.Go(func() {
		for ; ctx.Err() == nil; time.Sleep(pause) {
			step(ctx)
		}
	})
	return s.Undo(func() error { cancel(); running.Wait(); return nil })
}

func clock(at time.Time) string { return at.Format("15:04:05.00") }
