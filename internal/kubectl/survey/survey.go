// Package survey reads as much of a cluster as the user may, and keeps it up to date, for devices, why, wait and doctor.
package survey

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/petiole/petiole/internal/base/async"
	"github.com/petiole/petiole/internal/kubectl/diagnose"
	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/kube"
)

const (
	// checkInterval is the time between checks that the API server still answers, and that the watches still work.
	checkInterval = 2 * time.Second
	// debounce gathers a burst of changes into one.
	debounce = 50 * time.Millisecond
)

// WithHeartbeat runs work, and ends it when the API server stops answering. A list or a watch would wait
// for a silent server far longer than someone at a terminal wants to.
func WithHeartbeat(ctx context.Context, client *kube.Client, namespace string, work func(context.Context) error) error {
	inner, cancel := context.WithCancelCause(ctx)
	var heartbeat sync.WaitGroup
	defer heartbeat.Wait()
	defer cancel(nil)
	heartbeat.Go(func() {
		cancel(async.Guard(func() error {
			for async.Sleep(inner, checkInterval, nil) {
				// A refusal is an answer too, so this needs no rights.
				_, err := client.Configurations().Get(inner, api.Key{Namespace: namespace, Name: "petiole-probe"})
				if kube.IsUnanswered(err) || apierrors.IsUnauthorized(err) || apierrors.IsInternalError(err) {
					return err
				}
			}
			return nil
		}))
	})
	err := work(inner)
	if err != nil && inner.Err() != nil && ctx.Err() == nil {
		err = context.Cause(inner)
	}
	if apierrors.IsUnauthorized(err) {
		return fmt.Errorf("the API server rejects the credentials; log in again, or check --context: %w", err)
	}
	return err
}

// Survey is the lists that one command needs. It is not safe for concurrent use.
type Survey struct {
	client *kube.Client
	lists  []list

	mu      sync.Mutex
	cluster diagnose.Cluster
}

// Read lists everything once. What the user may not read becomes a gap.
func (s *Survey) Read(ctx context.Context) (*diagnose.Cluster, error) {
	if err := s.load(ctx, func(list) bool { return true }); err != nil {
		return nil, err
	}
	return s.snapshot(), nil
}

func (s *Survey) load(ctx context.Context, wanted func(list) bool) error {
	group, inner := errgroup.WithContext(ctx)
	for _, l := range s.lists {
		if wanted(l) {
			group.Go(async.Guarded(func() error { return l.load(inner) }))
		}
	}
	err := group.Wait()
	return cmp.Or(context.Cause(ctx), err)
}

func (s *Survey) snapshot() *diagnose.Cluster {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.cluster.Now, s.cluster.Gaps = time.Now(), map[diagnose.Source]diagnose.Gap{}
	for _, l := range s.lists {
		l.publish(s.cluster.Gaps)
	}
	return new(s.cluster)
}

// ErrStop, from the function that Follow calls, ends it without an error.
var ErrStop = errors.New("stop following")

// Follow calls each with the cluster: at first, after each change, and every few seconds.
func (s *Survey) Follow(ctx context.Context, each func(*diagnose.Cluster) error) error {
	cluster, err := s.Read(ctx)
	if err == nil {
		err = each(cluster)
	}
	if err == nil {
		changed := async.NewSignal()
		group, ctx := errgroup.WithContext(ctx)
		group.Go(async.Guarded(func() error { return s.relay(ctx, changed, each) }))
		for _, l := range s.lists {
			group.Go(func() error { return async.GuardFunc(func() { l.watch(ctx, changed) }) })
		}
		err = group.Wait()
	}
	if errors.Is(err, ErrStop) {
		return nil
	}
	return err
}

// relay calls each after every change, and at every checkInterval.
func (s *Survey) relay(ctx context.Context, changed async.Signal, each func(*diagnose.Cluster) error) error {
	ticker := time.NewTicker(checkInterval)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-changed:
			async.Sleep(ctx, debounce, nil)
		case <-ticker.C:
			// A failing watch must not look like a quiet cluster. A list either brings its changes, or gives the error.
			failing := s.client.WatchErrors()
			if err := s.load(ctx, func(l list) bool {
				return failing[l.plural()] != nil && !errors.Is(failing[l.plural()], kube.ErrNotSynced)
			}); err != nil {
				return err
			}
		}
		if err := each(s.snapshot()); err != nil {
			return err
		}
	}
}
