package work

import (
	"context"
	"sync"

	"github.com/petiole/petiole/internal/backoff"
	"github.com/petiole/petiole/internal/guard"
)

// Spawn runs task until it returns, and starts it again whenever it panics.
func Spawn(ctx context.Context, group *sync.WaitGroup, task func(context.Context), onPanic func(error)) {
	group.Go(func() {
		retry := backoff.Backoff{Min: FirstRetry, Max: LastRetry}
		for {
			err := guard.Run(func() { task(ctx) })
			if err == nil {
				return
			}
			onPanic(err)
			if !backoff.Sleep(ctx, retry.Next(), nil) {
				return
			}
		}
	})
}
