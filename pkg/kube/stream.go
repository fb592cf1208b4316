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

// stream makes one watch request. It returns nil if the server ended it cleanly.
func (r Resource[T]) stream(ctx context.Context, selector Selector, options metav1.ListOptions, opened func(), events chan<- watch.Event) error {
	lifetime := shortWatch + rand.N(shortWatch/3).Truncate(time.Second) //nolint:gosec // Jitter needs no secrecy.
	if r.client.pinged.Load() && options.TimeoutSeconds != nil {
		lifetime = time.Duration(*options.TimeoutSeconds) * time.Second
	}
	query := selector.query()
	query.Set("watch", "true")
	query.Set("allowWatchBookmarks", "true")
	query.Set("resourceVersion", options.ResourceVersion)
	query.Set("timeoutSeconds", strconv.Itoa(int(lifetime.Seconds())))
	call := request{
		verb: verbWatch, gvr: r.gvr, key: api.Key{Namespace: selector.Namespace}, query: query,
		accept: r.accept(acceptMetadata), endWithin: lifetime + watchOverrun,
	}
	return r.client.do(ctx, call, func(body io.Reader) error {
		opened()
		stream := newDecoder(body)
		for {
			event, err := decodeEvent[T](stream)
			if errors.Is(err, io.EOF) {
				return nil
			}
			if err != nil {
				return fmt.Errorf("watching %s: %w", r.gvr.Resource, err)
			}
			select {
			case events <- event:
			case <-ctx.Done():
				return ctx.Err()
			}
		}
	})
}

// decodeEvent fails on an event that cannot be tied to an object, since it may hide any change.
func decodeEvent[T any](stream decoder) (watch.Event, error) {
	var frame struct {
		Type   watch.EventType `json:"type"`
		Object json.RawMessage `json:"object"`
	}
	if err := stream.decode(&frame); err != nil {
		return watch.Event{}, err
	}
	next := &carrier[T]{}
	switch frame.Type {
	case watch.Added, watch.Modified, watch.Deleted:
		next.item = decodeItem[T](frame.Object)
		if next.item.Meta.Name == "" {
			return watch.Event{}, errNameless
		}
		next.ResourceVersion = next.item.Meta.ResourceVersion
	case watch.Bookmark:
		next.ResourceVersion = decodeMeta(frame.Object).ResourceVersion
	case watch.Error:
		var status metav1.Status
		if json.Unmarshal(frame.Object, &status) != nil || status.Code == 0 {
			return watch.Event{}, errors.New("the API server sent an error without a status")
		}
		return watch.Event{}, &apierrors.StatusError{ErrStatus: status}
	default:
		return watch.Event{}, fmt.Errorf("the API server sent an event of the unknown type %.32q", frame.Type)
	}
	if next.ResourceVersion == "" {
		return watch.Event{}, errors.New("the API server sent an event without a resourceVersion")
	}
	return watch.Event{Type: frame.Type, Object: next}, nil
}
