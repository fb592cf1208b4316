// Package survey reads as much of a cluster as a user may, for diagnose and checkup, and keeps it up to date.
package survey

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/petiole/petiole/internal/base/async"
	"github.com/petiole/petiole/internal/kubectl/diagnose"
	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/kube"
)

const (
	// beat is the time between checks that the API server still answers, and that the watches still work.
	beat = 2 * time.Second
	// settle gathers a burst of changes into one.
	settle = 50 * time.Millisecond
)

// Attend runs work, and ends it when the API server stops answering. A list or a watch would bear
// with a silent server for far longer than someone at a terminal does.
func Attend(ctx context.Context, client *kube.Client, namespace string, work func(context.Context) error) error {
	inner, cancel := context.WithCancelCause(ctx)
	var heart sync.WaitGroup
	defer heart.Wait()
	defer cancel(nil)
	heart.Go(func() {
		cancel(async.Guard(func() error {
			for async.Sleep(inner, beat, nil) {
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

// together runs tasks at once, and returns the first error.
func together(ctx context.Context, tasks ...func(context.Context) error) error {
	const atOnce = 16
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	var running sync.WaitGroup
	turns := make(chan struct{}, atOnce)
	for _, task := range tasks {
		turns <- struct{}{}
		running.Go(func() {
			defer func() { <-turns }()
			if err := async.Guard(func() error { return task(ctx) }); err != nil {
				cancel(err)
			}
		})
	}
	running.Wait()
	return context.Cause(ctx)
}

// Survey is a choice of lists. It is for one goroutine.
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
	var tasks []func(context.Context) error
	for _, l := range s.lists {
		if wanted(l) {
			tasks = append(tasks, l.load)
		}
	}
	return together(ctx, tasks...)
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

// ErrEnough, from the function that Follow calls, ends it without an error.
var ErrEnough = errors.New("enough")

// Follow calls each with the cluster: at first, after each change, and every few seconds.
func (s *Survey) Follow(ctx context.Context, each func(*diagnose.Cluster) error) error {
	cluster, err := s.Read(ctx)
	if err == nil {
		err = each(cluster)
	}
	if err == nil {
		changed := async.NewSignal()
		tasks := []func(context.Context) error{func(ctx context.Context) error { return s.relay(ctx, changed, each) }}
		for _, l := range s.lists {
			tasks = append(tasks, func(ctx context.Context) error { l.watch(ctx, changed); return nil })
		}
		err = together(ctx, tasks...)
	}
	if errors.Is(err, ErrEnough) {
		return nil
	}
	return err
}

func (s *Survey) relay(ctx context.Context, changed async.Signal, each func(*diagnose.Cluster) error) error {
	ticker := time.NewTicker(beat)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-changed:
			async.Sleep(ctx, settle, nil)
		case <-ticker.C:
			// A watch that fails must not pass for a quiet cluster. Listing either stands in for it, or says why not.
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
