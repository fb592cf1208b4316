package kube

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"strconv"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/petiole/petiole/internal/base/async"
	"github.com/petiole/petiole/pkg/api"
)

const (
	// reopenGap keeps a server that ends every watch at once from making us spin.
	reopenGap = 500 * time.Millisecond
	// A watch that ends within emptyWatch without any event is not resumed: the server may be refusing its version.
	emptyWatch = time.Second
)

// session is one list, then watches that each resume from the last version, for as long as they end
// cleanly. Any failure ends the session, because storage may have been restored in the meantime, and a
// resumed watch would then skip changes silently. Only a first watch that an overloaded server turns
// away is tried again for a while, since another list would add to the load.
type session[T any] struct {
	*watcher[T]
	ctx    context.Context
	cancel context.CancelFunc
	timers sync.WaitGroup

	// version is the resourceVersion to resume from.
	version       string
	watchingSince time.Time
	// panicked is set once deliver has panicked, and the session is due to end so that a snapshot follows.
	panicked bool
}

// run returns nil if the session ended without a failure.
func (s *session[T]) run(ctx context.Context) error {
	s.ctx, s.cancel = context.WithCancel(ctx)
	defer s.timers.Wait()
	defer s.cancel()
	s.state.begin(s.cancel)
	err := s.list()
	if err == nil {
		err = s.watch()
	}
	if s.ctx.Err() != nil || errors.Is(err, context.Canceled) {
		return nil
	}
	return err
}

func (s *session[T]) list() error {
	resource, snapshot := s.resource, []Item[T]{}
	resource.cached = resource.cached && time.Now().After(s.distrustCacheUntil)
	version, err := resource.list(s.ctx, s.selector, func(item Item[T]) {
		if item.Meta.Name != "" {
			snapshot = append(snapshot, item)
		}
	})
	if err != nil || s.ctx.Err() != nil {
		return err
	}
	s.advance(version)
	s.send(Event[T]{Kind: Restarted, Snapshot: snapshot})
	if !s.panicked {
		s.afterPanic.Reset()
	}
	return nil
}

func (s *session[T]) watch() error {
	listed, retry := time.Now(), async.Backoff{Min: time.Second, Max: retryMax}
	for {
		began, events := time.Now(), 0
		err := s.resource.stream(s.ctx, s.selector, s.version, s.opened, func(event Event[T]) {
			events++
			if event.Kind != bookmark {
				s.send(event)
			}
			s.advance(event.Item.Meta.ResourceVersion)
		})
		if s.watchingSince.IsZero() && classify(err) == failureThrottled && time.Since(listed) < overloadDoubt {
			s.state.report(explain(s.resource.gvr, err))
			async.Sleep(s.ctx, retry.Next(), nil)
			continue
		}
		lasted := time.Since(began)
		if err != nil || events == 0 && lasted < emptyWatch || !async.Sleep(s.ctx, reopenGap-lasted, nil) {
			return err
		}
	}
}

func (s *session[T]) advance(version string) {
	s.version = version
	s.state.version.Store(parseVersion(version))
}

// opened reports that the watch is in step. If watches keep breaking as soon as they open, it waits
// to see this one last, or each try would be logged as a recovery.
func (s *session[T]) opened() {
	if !s.watchingSince.IsZero() {
		return
	}
	s.watchingSince = time.Now()
	if s.shortSessions < 2 {
		s.state.report(nil)
	} else {
		s.after(retryMax, func() { s.state.report(nil) })
	}
}

func (s *session[T]) send(event Event[T]) {
	// Under a selector, Deleted need not mean gone.
	if s.selector == (Selector{}) {
		s.state.lastChange.Store(lastChangeIn(event))
	}
	err := async.GuardFunc(func() { s.deliver(event) })
	if err != nil && !s.panicked {
		s.panicked = true
		s.after(s.afterPanic.Next(), s.cancel)
		s.state.report(fmt.Errorf("handling a change: %w", err))
	}
}

// after calls do once delay has passed, unless the session ends first.
func (s *session[T]) after(delay time.Duration, do func()) {
	s.timers.Go(func() {
		if async.Sleep(s.ctx, delay, nil) {
			callBack(s.state.log, do)
		}
	})
}

// stream makes one watch request from version on. It calls opened once the server has accepted it, and
// then each with every event. It returns nil if the server ended the watch cleanly.
func (r Resource[T]) stream(ctx context.Context, selector Selector, version string, opened func(), each func(Event[T])) error {
	least, spread := shortWatch, shortWatch/3
	if r.client.pinged.Load() {
		least, spread = longWatch, longWatch
	}
	lifetime := least + rand.N(spread).Truncate(time.Second) //nolint:gosec // Jitter needs no secrecy.
	query := selector.query()
	query.Set("watch", "true")
	query.Set("allowWatchBookmarks", "true")
	query.Set("resourceVersion", version)
	query.Set("timeoutSeconds", strconv.Itoa(int(lifetime.Seconds())))
	call := request{
		verb: verbWatch, gvr: r.gvr, key: api.Key{Namespace: selector.Namespace}, query: query,
		accept: r.accept(acceptMetadata), endWithin: lifetime + watchOverrun,
	}
	return r.client.do(ctx, call, func(body io.Reader) error {
		opened()
		stream := newDecoder(body)
		for ctx.Err() == nil {
			event, err := decodeEvent[T](stream)
			if errors.Is(err, io.EOF) {
				return nil
			}
			if err != nil {
				return fmt.Errorf("watching %s: %w", r.gvr.Resource, err)
			}
			each(event)
		}
		return ctx.Err()
	})
}

// decodeEvent fails on an event that cannot be tied to an object, since it may hide any change.
func decodeEvent[T any](stream decoder) (event Event[T], err error) {
	var frame struct {
		Type   watch.EventType `json:"type"`
		Object json.RawMessage `json:"object"`
	}
	if err := stream.decode(&frame); err != nil {
		return event, err
	}
	switch frame.Type {
	case watch.Added, watch.Modified:
		event = Event[T]{Kind: Applied, Item: decodeItem[T](frame.Object)}
	case watch.Deleted:
		event = Event[T]{Kind: Deleted, Item: decodeItem[T](frame.Object)}
	case watch.Bookmark:
		event = Event[T]{Kind: bookmark, Item: Item[T]{Meta: decodeMeta(frame.Object)}}
	case watch.Error:
		var status metav1.Status
		if json.Unmarshal(frame.Object, &status) != nil || status.Code == 0 {
			return event, errors.New("the API server sent an error without a status")
		}
		return event, &apierrors.StatusError{ErrStatus: status}
	default:
		return event, fmt.Errorf("the API server sent an event of the unknown type %.32q", frame.Type)
	}
	if event.Kind != bookmark && event.Item.Meta.Name == "" {
		return event, errNameless
	}
	if event.Item.Meta.ResourceVersion == "" {
		return event, errors.New("the API server sent an event without a resourceVersion")
	}
	return event, nil
}
