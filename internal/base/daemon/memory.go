package daemon

import (
	"context"
	"fmt"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"strconv"
	"time"

	"github.com/petiole/petiole/internal/base/async"
)

const (
	// garbagePercent replaces Go's 100, which counts stacks too, and each resource has four.
	garbagePercent = 40
	// The rest of a container's limit is for the program's own pages, and the kernel's sockets.
	limitPercent = 75

	trimInterval = 5 * time.Second
	// A burst has allocated burstBytes, and is over once an interval allocates less than quietBytes.
	burstBytes, quietBytes = 4 << 20, 256 << 10
	// At rest, the limit is this far above what is held. Go keeps 3%, or 1 MiB, clear of a limit.
	restingShare, restingBytes = 20, 1 << 20
)

// tuneMemory trades a little processor time for memory. GOGC and GOMEMLIMIT override it.
func tuneMemory(getenv func(string) string) error {
	if getenv("GOGC") == "" {
		debug.SetGCPercent(garbagePercent)
	}
	limit := getenv("CONTAINER_MEMORY_LIMIT")
	if limit == "" || getenv("GOMEMLIMIT") != "" {
		return nil
	}
	bytes, err := strconv.ParseInt(limit, 10, 64)
	if err != nil || bytes <= 0 {
		return fmt.Errorf("CONTAINER_MEMORY_LIMIT is %q; it must be a number of bytes", limit)
	}
	debug.SetMemoryLimit(bytes / 100 * limitPercent)
	return nil
}

func tendMemory(ctx context.Context) {
	collected := async.NewSignal()
	raiseAtEachCollection(ctx, collected)
	collector{collected: collected, allocated: allocatedBytes, trim: trimMemory, rest: restCollector}.tend(ctx)
}

// collector is Go's, or a test's.
type collector struct {
	// collected is raised after each collection.
	collected async.Signal
	allocated func() uint64
	trim      func()
	rest      func() (end func())
}

// tend returns memory to the system once a burst of work is over. Left alone, Go keeps what the next
// burst would need, and shrinks the stacks of waiting goroutines over several minutes.
//
// Then it waits for a collection, so an idle process is not woken.
func (c collector) tend(ctx context.Context) {
	var atTrim uint64
	for ctx.Err() == nil {
		now := c.awaitQuiet(ctx)
		if now-atTrim > burstBytes {
			c.trim()
			atTrim = now
			continue // The signals of its own collections are on their way.
		}
		c.restUntilCollected(ctx)
	}
}

// awaitQuiet returns how much has been allocated by then.
func (c collector) awaitQuiet(ctx context.Context) uint64 {
	now := c.allocated()
	for async.Sleep(ctx, trimInterval, nil) {
		before := now
		now = c.allocated()
		if now-before < quietBytes {
			break
		}
	}
	return now
}

func (c collector) restUntilCollected(ctx context.Context) {
	select {
	case <-c.collected: // From before the rest.
	default:
	}
	end := c.rest()
	defer end()
	c.collected.Wait(ctx)
}

// restCollector has the next collection come when memory grows, and no sooner. Otherwise Go collects every
// two minutes, which is a third of an idle agent's work.
func restCollector() (end func()) {
	held := readMetric("/memory/classes/total:bytes") - readMetric("/memory/classes/heap/released:bytes")
	limit := debug.SetMemoryLimit(-1)
	debug.SetMemoryLimit(min(limit, int64(held+held/restingShare+restingBytes))) //nolint:gosec // No process has 2^63 bytes.
	percent := debug.SetGCPercent(-1)
	return func() {
		debug.SetGCPercent(percent)
		debug.SetMemoryLimit(limit)
	}
}

// raiseAtEachCollection goes on until ctx ends.
func raiseAtEachCollection(ctx context.Context, collected async.Signal) {
	// It has a pointer so that it is never packed into one allocation with something that lives on.
	garbage := new(*byte)
	runtime.AddCleanup(garbage, func(collected async.Signal) {
		collected.Raise()
		if ctx.Err() == nil {
			raiseAtEachCollection(ctx, collected)
		}
	}, collected)
}

func allocatedBytes() uint64 { return readMetric("/gc/heap/allocs:bytes") }

func readMetric(name string) uint64 {
	sample := []metrics.Sample{{Name: name}}
	metrics.Read(sample)
	return sample[0].Value.Uint64()
}

// trimMemory collects three times, since a pool empties only at the second, and each halves a stack.
func trimMemory() {
	runtime.GC()
	runtime.GC()
	debug.FreeOSMemory()
}
