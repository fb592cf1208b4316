package work

import (
	"context"
	"sync"

	"github.com/petiole/petiole/internal/base/async"
)

// Spawn runs task until it returns, and starts it again whenever it panics.
func Spawn(ctx context.Context, group *sync.WaitGroup, task func(context.Context), onPanic func(error)) {
	group.Go(func() {
		retry := async.Backoff{Min: FirstRetry, Max: LastRetry}
		for {
			err := async.GuardFunc(func() { task(ctx) })
			if err == nil {
				return
			}
			onPanic(err)
			if !async.Sleep(ctx, retry.Next(), nil) {
				return
			}
		}
	})
}
