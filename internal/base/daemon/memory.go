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

// trimAfterBursts returns memory to the system once a burst of work is over. Left alone, Go keeps
// what the next burst would need, and shrinks the stacks of waiting goroutines over several minutes.
//
// It looks only after a collection, so an idle process is not woken. Go collects at least every two minutes.
func trimAfterBursts(ctx context.Context, collected async.Signal, allocated func() uint64, trim func()) {
	var atTrim uint64
	for collected.Wait(ctx) {
		now := allocated()
		for quiet := false; !quiet; {
			if !async.Sleep(ctx, trimInterval, nil) {
				return
			}
			before := now
			now = allocated()
			quiet = now-before < quietBytes
		}
		if now-atTrim > burstBytes {
			trim()
			atTrim = now
		}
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

func allocatedBytes() uint64 {
	sample := []metrics.Sample{{Name: "/gc/heap/allocs:bytes"}}
	metrics.Read(sample)
	return sample[0].Value.Uint64()
}

// trimMemory collects twice, since a pool empties only at the second, and each halves a stack.
func trimMemory() {
	runtime.GC()
	debug.FreeOSMemory()
}
