package kube

import (
	"context"
	"errors"
	"maps"
	"net/http"
	"strconv"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/petiole/petiole/internal/base/async"
	"github.com/petiole/petiole/pkg/api"
)

// pauses holds back the kinds of request that the server has asked us to send later. No pause is
// longer than retryMax, on which the recovery times rest.
type pauses struct {
	mu    sync.Mutex
	until map[pauseKey]time.Time
}

// pauseKey is the requests that one Retry-After covers.
type pauseKey struct {
	operation
	subresource string
	object      api.Key
}

func pauseKeyOf(r request) pauseKey {
	key := pauseKey{operation: operation{r.verb, r.gvr}, subresource: r.subresource}
	if r.verb == verbWatch {
		key.verb = verbList // A watch that breaks is retried by listing.
	}
	if r.subresource == "eviction" {
		key.object = r.key // There a 429 is about one pod's disruption budget.
	}
	return key
}

// note starts a pause if err is a 429 or 503 that asks for one. The header is empty for an error
// within a watch, which has the delay in its status.
func (p *pauses) note(r request, err error, retryAfter string) {
	status, ok := errors.AsType[*apierrors.StatusError](err)
	if !ok || status.ErrStatus.Code != http.StatusTooManyRequests && status.ErrStatus.Code != http.StatusServiceUnavailable {
		return
	}
	delay := parseRetryAfter(retryAfter)
	if details := status.ErrStatus.Details; details != nil {
		delay = max(delay, min(time.Duration(details.RetryAfterSeconds)*time.Second, retryMax))
	}
	now, key := time.Now(), pauseKeyOf(r)
	p.mu.Lock()
	defer p.mu.Unlock()
	maps.DeleteFunc(p.until, func(_ pauseKey, until time.Time) bool { return !until.After(now) })
	if until := now.Add(delay); until.After(p.until[key]) {
		p.until[key] = until
	}
}

// wait sits out a pause, but for at most half of the time until ctx's deadline: some calls, such as one
// during a pod's admission, cannot be tried again.
func (p *pauses) wait(ctx context.Context, r request) {
	p.mu.Lock()
	delay := time.Until(p.until[pauseKeyOf(r)])
	p.mu.Unlock()
	if deadline, ok := ctx.Deadline(); ok {
		delay = min(delay, time.Until(deadline)/2)
	}
	if delay > 0 {
		async.Sleep(ctx, delay, nil)
	}
}

// parseRetryAfter reads seconds or a date. Anything else is no delay.
func parseRetryAfter(header string) time.Duration {
	if date, err := http.ParseTime(header); err == nil {
		return min(max(time.Until(date), 0), retryMax)
	}
	seconds, _ := strconv.ParseUint(header, 10, 16) // It gives 0 for nonsense, and its largest value for too much.
	return min(time.Duration(seconds)*time.Second, retryMax)
}
