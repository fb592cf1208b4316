package kube

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"strconv"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/petiole/petiole/pkg/api"
)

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
