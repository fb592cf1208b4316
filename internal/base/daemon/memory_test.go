package daemon

import (
	"context"
	"math"
	"runtime"
	"runtime/debug"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"github.com/petiole/petiole/internal/base/async"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestGoRespectsTheContainersLimit(t *testing.T) {
	defer debug.SetGCPercent(debug.SetGCPercent(100))
	defer debug.SetMemoryLimit(debug.SetMemoryLimit(-1))
	for _, test := range []struct {
		limit, override, refusal string
		want                     int64
	}{
		{limit: "", want: math.MaxInt64},
		{limit: "200000000", want: 150000000},
		{limit: "200000000", override: "1GiB", want: math.MaxInt64},
		{limit: "128Mi", refusal: "number of bytes", want: math.MaxInt64},
	} {
		debug.SetMemoryLimit(math.MaxInt64)
		err := tuneMemory(func(name string) string {
			return map[string]string{"CONTAINER_MEMORY_LIMIT": test.limit, "GOMEMLIMIT": test.override}[name]
		})
		if got := debug.SetMemoryLimit(-1); got != test.want || (err != nil) != (test.refusal != "") || err != nil && !strings.Contains(err.Error(), test.refusal) {
			t.Errorf("%+v gave the limit %d, and %v", test, got, err)
		}
	}
}

func TestMemoryIsTrimmedOnceAfterABurst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, stop := context.WithCancel(t.Context())
		defer stop()
		var allocated, trims, looks atomic.Uint64
		collected := async.NewSignal()
		var resting atomic.Bool
		go collector{
			collected: collected,
			allocated: func() uint64 { looks.Add(1); return allocated.Load() },
			trim:      func() { trims.Add(1); collected.Raise() },
			rest:      func() func() { resting.Store(true); return func() { resting.Store(false) } },
		}.tend(ctx)
		synctest.Wait()
		for i, step := range []struct{ allocates, trims uint64 }{{4 * burstBytes, 0}, {burstBytes, 0}, {0, 1}, {0, 1}, {quietBytes, 1}, {0, 1}} {
			allocated.Add(step.allocates / 2)
			collected.Raise()
			synctest.Wait()
			allocated.Add(step.allocates/2 + 1)
			time.Sleep(trimInterval)
			synctest.Wait()
			if trims.Load() != step.trims {
				t.Fatalf("%d trims after step %d, want %d", trims.Load(), i, step.trims)
			}
		}
		time.Sleep(2 * trimInterval)
		synctest.Wait()
		before := looks.Load()
		time.Sleep(time.Hour)
		if looks.Load() != before {
			t.Errorf("it woke %d times while nothing happened", looks.Load()-before)
		}
		if !resting.Load() {
			t.Error("the collector does not rest while nothing happens")
		}
		collected.Raise()
		synctest.Wait()
		if resting.Load() {
			t.Error("the collector rests on after a collection")
		}
	})
}

func TestGrowthEndsARest(t *testing.T) {
	const percent, limit = 55, 1 << 30
	defer debug.SetGCPercent(debug.SetGCPercent(percent))
	defer debug.SetMemoryLimit(debug.SetMemoryLimit(limit))
	const cycles = "/gc/cycles/total:gc-cycles"
	trimMemory()
	before := readMetric(cycles)
	end := restCollector()
	var kept [][]byte
	for readMetric(cycles) == before && len(kept) < 1000 {
		kept = append(kept, make([]byte, 64<<10))
		runtime.Gosched()
	}
	end()
	if readMetric(cycles) == before || len(kept) < 2 {
		t.Errorf("there were %d collections for %d blocks of 64 KiB", readMetric(cycles)-before, len(kept))
	}
	if gotPercent, gotLimit := debug.SetGCPercent(percent), debug.SetMemoryLimit(-1); gotPercent != percent || gotLimit != limit {
		t.Errorf("the rest left GOGC at %d, and the limit at %d", gotPercent, gotLimit)
	}
}

func TestEachCollectionIsSignalled(t *testing.T) {
	ctx, stop := context.WithTimeout(t.Context(), time.Minute)
	defer stop()
	collected := async.NewSignal()
	raiseAtEachCollection(ctx, collected)
	for i := range 3 {
		// The next collection may begin before the signal is set up again, so there can be several.
		for len(collected) == 0 && ctx.Err() == nil {
			runtime.GC()
		}
		if !collected.Wait(ctx) {
			t.Fatalf("no signal after %d", i)
		}
	}
}
