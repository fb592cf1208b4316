package kube

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/url"
	"strconv"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/petiole/petiole/pkg/api"
)

const pageSize = 500

// Selector narrows a list or a watch. Labels and Fields are written as for kubectl. The zero value
// selects everything, in all namespaces.
type Selector struct {
	Namespace, Labels, Fields string
}

func (s Selector) query() url.Values {
	query := url.Values{}
	if s.Labels != "" {
		query.Set("labelSelector", s.Labels)
	}
	if s.Fields != "" {
		query.Set("fieldSelector", s.Fields)
	}
	return query
}

// Cached returns a Resource whose lists the API server may answer from its memory, which may be behind.
// A consistent list by label makes an older etcd read every object, once for each node that asks.
// A watch still lists consistently for an hour after any sign that storage was restored.
func (r Resource[T]) Cached() Resource[T] {
	r.cached = true
	return r
}

// List reads the objects page by page, as they are in storage now unless r is Cached. If some cannot be
// decoded, it returns the others together with an error; after any other error it returns none.
func (r Resource[T]) List(ctx context.Context, selector Selector) ([]T, error) {
	var objects []T
	var undecodable error
	_, err := r.list(ctx, selector, func(item Item[T]) {
		if item.Err == nil {
			objects = append(objects, *item.Object)
		} else if undecodable == nil {
			undecodable = item.Err
		}
	})
	if err != nil {
		return nil, err
	}
	return objects, undecodable
}

// list returns the list's resourceVersion. Unless Cached, it asks for none, which makes the read consistent.
func (r Resource[T]) list(ctx context.Context, selector Selector, each func(Item[T])) (string, error) {
	call := request{
		verb: verbList, gvr: r.gvr, key: api.Key{Namespace: selector.Namespace}, query: selector.query(),
		accept: r.accept(acceptMetadataList), endWithin: max(pageTimeout, r.client.timeout),
	}
	call.query.Set("limit", strconv.Itoa(pageSize))
	if r.cached {
		call.query.Set("resourceVersion", "0")
	}
	for {
		if r.client.pinged.Load() {
			call.answerWithin = call.endWithin // Silence is a slow server here, not a dead connection.
		}
		page, err := r.client.listPage(ctx, call, func(raw []byte) { each(decodeItem[T](raw)) })
		if err != nil || page.Continue == "" {
			return page.ResourceVersion, err
		}
		if page.Continue == call.query.Get("continue") {
			return "", fmt.Errorf("the list of %s repeats a page", r.gvr.Resource)
		}
		call.query.Del("resourceVersion")
		call.query.Set("continue", page.Continue)
	}
}

func (c *Client) listPage(ctx context.Context, call request, each func(raw []byte)) (page metav1.ListMeta, err error) {
	err = c.do(ctx, call, func(body io.Reader) (err error) {
		page, err = decodePage(newDecoder(body), each)
		if err != nil {
			return fmt.Errorf("the reply is not a list of %s: %w", call.gvr.Resource, err)
		}
		return discard(body)
	})
	return page, err
}

// decodePage goes item by item, so that a page is never in memory as a whole.
func decodePage(stream decoder, each func(raw []byte)) (page metav1.ListMeta, err error) {
	if err := stream.expect('{'); err != nil {
		return page, err
	}
	hasItems := false
	for stream.More() {
		field, err := stream.Token()
		switch {
		case err != nil:
		case field == "metadata":
			err = stream.decode(&page)
		case field == "items":
			hasItems = true
			err = decodeItems(stream, each)
		default:
			err = stream.decode(new(json.RawMessage))
		}
		if err != nil {
			return page, err
		}
	}
	if err := stream.expect('}'); err != nil {
		return page, err
	}
	// A proxy's "{}" must not pass for an empty cluster.
	if !hasItems || page.ResourceVersion == "" {
		return page, errors.New("it lacks items or a resourceVersion")
	}
	return page, nil
}

func decodeItems(stream decoder, each func(raw []byte)) error {
	opening, err := stream.Token()
	if err != nil || opening == nil {
		return err
	}
	if opening != json.Delim('[') {
		return errors.New("its items are not an array")
	}
	var raw json.RawMessage
	for stream.More() {
		if err := stream.decode(&raw); err != nil {
			return err
		}
		each(raw)
	}
	return stream.expect(']')
}
