package kube

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/petiole/petiole/pkg/api"
)

// Resource reads and writes one kind of object as JSON. Every call has a deadline. Errors from the
// server work with IsNotFound, IsConflict and the like in k8s.io/apimachinery/pkg/api/errors.
//
// Objects come without managedFields. The server keeps its own when an update has none.
type Resource[T any] struct {
	client *Client
	gvr    schema.GroupVersionResource
	// trimmed is set where T lacks most fields, so that writing it would erase them.
	trimmed      bool
	metadataOnly bool
	cached       bool
}

// NewResource gives access to any resource. T is a struct with the object's JSON form.
func NewResource[T any](c *Client, gvr schema.GroupVersionResource) Resource[T] {
	return Resource[T]{client: c, gvr: gvr}
}

// Get reads one object from storage. A cluster-scoped object's key has no namespace.
func (r Resource[T]) Get(ctx context.Context, key api.Key) (*T, error) {
	return r.fetch(ctx, request{verb: verbGet, gvr: r.gvr, key: key, accept: r.accept(acceptMetadata)})
}

// Create stores a new object, whose TypeMeta must be set, and returns it as stored.
func (r Resource[T]) Create(ctx context.Context, object *T) (*T, error) {
	return r.write(ctx, verbCreate, object)
}

// Update replaces an object, whose TypeMeta must be set, if its resourceVersion is still the latest.
func (r Resource[T]) Update(ctx context.Context, object *T) (*T, error) {
	return r.write(ctx, verbUpdate, object)
}

// MergePatch applies a JSON merge patch to an object, or to its subresource if one is named. A
// resourceVersion in the patch makes it conditional.
func (r Resource[T]) MergePatch(ctx context.Context, key api.Key, patch []byte, subresource string) error {
	return r.client.do(ctx, request{
		verb: verbPatch, gvr: r.gvr, key: key, subresource: subresource, accept: acceptMetadata, body: patch,
	}, discard)
}

// Post sends a JSON body to an object's subresource, such as a pod's eviction.
func (r Resource[T]) Post(ctx context.Context, key api.Key, subresource string, body []byte) error {
	return r.client.do(ctx, request{verb: verbCreate, gvr: r.gvr, key: key, subresource: subresource, body: body}, discard)
}

// Delete removes an object if it meets the preconditions. What it owns follows in the background.
func (r Resource[T]) Delete(ctx context.Context, key api.Key, preconditions metav1.Preconditions) error {
	body := Object{
		"apiVersion": "v1", "kind": "DeleteOptions", "preconditions": preconditions,
		"propagationPolicy": metav1.DeletePropagationBackground, // Left to its default, a Job would orphan its pods.
	}.JSON()
	return r.client.do(ctx, request{verb: verbDelete, gvr: r.gvr, key: key, body: body}, discard)
}

func (r Resource[T]) write(ctx context.Context, how verb, object *T) (*T, error) {
	if r.trimmed {
		return nil, fmt.Errorf("cannot %s %s from a %T, which lacks most of their fields", how, r.gvr.Resource, object)
	}
	if object == nil {
		return nil, errors.New("there is no object to " + string(how))
	}
	body, err := json.Marshal(object)
	if err != nil {
		return nil, fmt.Errorf("encoding for %s: %w", r.gvr.Resource, err)
	}
	meta := metaOf(object, body)
	return r.fetch(ctx, request{verb: how, gvr: r.gvr, key: api.Key{Namespace: meta.Namespace, Name: meta.Name}, body: body})
}

func (r Resource[T]) fetch(ctx context.Context, call request) (*T, error) {
	var item Item[T]
	err := r.client.do(ctx, call, func(body io.Reader) error {
		var raw json.RawMessage
		if err := newDecoder(body).decode(&raw); err != nil {
			return fmt.Errorf("reading the reply to %s %s: %w", call.verb, r.gvr.Resource, err)
		}
		item = decodeItem[T](raw)
		return discard(body)
	})
	if err != nil {
		return nil, err
	}
	return item.Object, item.Err
}

func (r Resource[T]) accept(metadata string) string {
	if r.metadataOnly {
		return metadata
	}
	return acceptJSON
}

// Object is the JSON body of a merge patch, or of a request whose Go type is not linked. Each value is a
// further Object or anything else that encodes as JSON. In a patch, nil removes the field.
type Object map[string]any

// Set puts value at a path of fields, and makes the Objects on the way.
func (o Object) Set(value any, path ...string) {
	for _, name := range path[:len(path)-1] {
		if o[name] == nil {
			o[name] = Object{}
		}
		o = o[name].(Object)
	}
	o[path[len(path)-1]] = value
}

// JSON panics on a value that cannot be encoded, which is a bug in the caller.
func (o Object) JSON() []byte {
	body, err := json.Marshal(o)
	if err != nil {
		panic(err)
	}
	return body
}
