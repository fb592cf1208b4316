package kube

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"

	"github.com/petiole/petiole/internal/base/async"
)

// reopenGap keeps a server that ends every watch at once from making us spin.
const reopenGap = 500 * time.Millisecond

// session is the life of one Reflector: a consistent list, then watches that resume one another for
// as long as each ends cleanly. Any failure ends it, because storage may have been restored in the
// meantime, and a resumed watch would then skip changes without a word.
//
// It is both the Reflector's source and its store. The store only passes events on.
type session[T any] struct {
	*watcher[T]
	ctx context.Context
	end context.CancelCauseFunc

	streams       sync.WaitGroup
	openedAt      time.Time
	watchingSince time.Time
	// redo is set once deliver has panicked, and ends the session so that a snapshot follows.
	redo *time.Timer
}

func newSession[T any](ctx context.Context, w *watcher[T]) *session[T] {
	s := &session[T]{watcher: w}
	// The Reflector would log every try. WatchErrors and our own log tell of each change instead.
	s.ctx, s.end = context.WithCancelCause(klog.NewContext(ctx, klog.Logger{}))
	return s
}

// run returns nil if the session ended without a failure.
func (s *session[T]) run() error {
	defer func() {
		s.end(nil)
		s.streams.Wait()
		if s.redo != nil {
			s.redo.Stop()
		}
	}()
	s.state.begin(func() { s.end(nil) })
	reflector := cache.NewReflectorWithOptions(s, &carrier[T]{}, s, cache.ReflectorOptions{Name: s.resource.gvr.Resource})
	err := reflector.ListAndWatchWithContext(s.ctx)
	if s.ctx.Err() != nil {
		err = context.Cause(s.ctx)
	}
	if errors.Is(err, context.Canceled) {
		return nil
	}
	return err
}

// fail ends the session. What it returns is opaque, or the Reflector would retry on its own terms.
func (s *session[T]) fail(err error) error {
	s.end(err)
	return context.Canceled
}

// IsWatchListSemanticsUnSupported keeps the Reflector to paged lists, which every server has. Its
// streaming list gathers a second copy of the objects, and cannot be cancelled while it backs off.
func (*session[T]) IsWatchListSemanticsUnSupported() bool { return true }

// List ignores the Reflector's options, which ask for a cached answer of any age.
func (s *session[T]) List(metav1.ListOptions) (runtime.Object, error) {
	whole := &carrier[T]{snapshot: []Item[T]{}}
	list := &metav1.List{Items: []runtime.RawExtension{{Object: whole}}}
	resource := s.resource
	resource.cached = resource.cached && time.Now().After(s.distrustCacheUntil)
	err := async.Guard(func() (err error) {
		list.ResourceVersion, err = resource.list(s.ctx, s.selector, func(item Item[T]) {
			if item.Meta.Name != "" {
				whole.snapshot = append(whole.snapshot, item)
			}
		})
		return err
	})
	if err != nil {
		return nil, s.fail(err)
	}
	return list, nil
}

func (s *session[T]) Watch(options metav1.ListOptions) (watch.Interface, error) {
	if !s.openedAt.IsZero() && !async.Sleep(s.ctx, reopenGap-time.Since(s.openedAt), nil) {
		return nil, s.ctx.Err()
	}
	s.openedAt = time.Now()
	events, opened := make(chan watch.Event), make(chan struct{})
	s.streams.Go(func() {
		defer close(events)
		err := async.Guard(func() error {
			return s.resource.stream(s.ctx, s.selector, options, func() { close(opened) }, events)
		})
		if err != nil {
			s.end(err)
		}
	})
	select {
	case <-opened:
	case <-s.ctx.Done():
		return nil, s.ctx.Err()
	}
	if s.watchingSince.IsZero() {
		s.watchingSince = time.Now()
		s.reportInStep()
	}
	// The Reflector leaves a watch open only when it returns, and run then ends the stream.
	return watch.NewProxyWatcher(events), nil
}

// reportInStep waits first if watches keep breaking as soon as they open, or each try would be news.
func (s *session[T]) reportInStep() {
	if s.shortSessions < 2 {
		s.state.report(nil)
		return
	}
	s.streams.Go(func() {
		callBack(s.state.log, func() {
			if async.Sleep(s.ctx, retryMax, nil) {
				s.state.report(nil)
			}
		})
	})
}

func (s *session[T]) Add(object any) error    { return s.Update(object) }
func (s *session[T]) Update(object any) error { return s.pass(Applied, object) }
func (s *session[T]) Delete(object any) error { return s.pass(Deleted, object) }
func (s *session[T]) Resync() error           { return nil }

func (s *session[T]) Replace(list []any, version string) error {
	s.UpdateResourceVersion(version)
	if err := s.pass(Restarted, list[0]); err != nil {
		return err
	}
	if s.redo == nil {
		s.afterPanic.Reset()
	}
	return nil
}

// UpdateResourceVersion hears from the Reflector how far the watch has come.
func (s *session[T]) UpdateResourceVersion(version string) {
	s.state.version.Store(parseVersion(version))
}

func (s *session[T]) pass(kind EventKind, object any) error {
	from, ok := object.(*carrier[T])
	if !ok {
		return s.fail(fmt.Errorf("the Reflector passed on a %T", object))
	}
	event := Event[T]{Kind: kind, Item: from.item, Snapshot: from.snapshot}
	from.item, from.snapshot = Item[T]{}, nil
	// Under a selector, Deleted need not mean gone.
	if s.selector == (Selector{}) {
		s.state.witness.Store(witnessOf(event))
	}
	if err := async.GuardFunc(func() { s.deliver(event) }); err != nil && s.redo == nil {
		s.redo = time.AfterFunc(s.afterPanic.Next(), func() { s.end(nil) })
		s.state.report(fmt.Errorf("handling a change: %w", err))
	}
	return nil
}

// carrier takes an item, or a whole snapshot, through the Reflector, which reads only its version.
type carrier[T any] struct {
	metav1.ObjectMeta
	item     Item[T]
	snapshot []Item[T]
}

func (*carrier[T]) GetObjectKind() schema.ObjectKind { return schema.EmptyObjectKind }

// DeepCopyObject is shallow. The Reflector requires the method, and never calls it.
func (c *carrier[T]) DeepCopyObject() runtime.Object { return new(*c) }
