package work

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/petiole/petiole/internal/base/async"
	"github.com/petiole/petiole/pkg/kube"
)

const (
	// A single failure is usually a lost race, and not worth a report.
	reportAfterFailures = 2
	// StallTime is how long requests may fail as in an outage before that is reported. By then a
	// probe has found a true outage.
	StallTime = 25 * time.Second
)

// failures knows which keys of a queue fail, and which of those failures have lasted long enough to report.
type failures[K comparable] struct {
	mu    sync.Mutex
	byKey map[K]*failure
	// stalled keys have met an outage since the last successful write. The first met stall, at stalledAt.
	stalled   map[K]bool
	stalledAt time.Time
	stall     error
}

// failure is a run of errors that are about one key.
type failure struct {
	count    int
	retry    async.Backoff
	reported error
}

// record takes the result of work on a key. It returns a delay if the error is about that key.
func (f *failures[K]) record(key K, wrote bool, err error) (retryAfter time.Duration) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if IsOutage(err) {
		if len(f.stalled) == 0 {
			f.stalledAt, f.stall = time.Now(), err
		}
		f.stalled[key] = true
		return 0
	}
	delete(f.stalled, key)
	if err == nil {
		if wrote {
			clear(f.stalled)
		}
		delete(f.byKey, key)
		return 0
	}
	run := cmp.Or(f.byKey[key], &failure{retry: async.Backoff{Min: FirstRetry, Max: LastRetry}})
	f.byKey[key] = run
	run.count++
	if run.count >= reportAfterFailures && !apierrors.IsConflict(err) {
		run.reported = err
	}
	return run.retry.Next()
}

func (f *failures[K]) lasting() map[K]error {
	f.mu.Lock()
	defer f.mu.Unlock()
	errs := map[K]error{}
	for key, run := range f.byKey {
		if run.reported != nil {
			errs[key] = run.reported
		}
	}
	if time.Since(f.stalledAt) > StallTime {
		for key := range f.stalled {
			errs[key] = f.stall
		}
	}
	return errs
}

// shown returns one lasting failure, or nil. It picks by alphabet, so that a report does not change with each retry.
func (f *failures[K]) shown() (first error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, run := range f.byKey {
		if run.reported != nil && (first == nil || run.reported.Error() < first.Error()) {
			first = run.reported
		}
	}
	if first == nil && len(f.stalled) > 0 && time.Since(f.stalledAt) > StallTime {
		return f.stall
	}
	return first
}

// IsOutage tells a failure that any request would meet from one that is about the item.
func IsOutage(err error) bool {
	if status, isStatus := errors.AsType[*apierrors.StatusError](err); isStatus {
		code := status.Status().Code
		return code == http.StatusUnauthorized || code == http.StatusTooManyRequests || code > http.StatusInternalServerError
	}
	return kube.IsUnanswered(err) || errors.Is(err, context.DeadlineExceeded)
}
