package kube

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"

	"github.com/petiole/petiole/internal/base/text"
	"github.com/petiole/petiole/pkg/api"
)

const (
	acceptJSON         = "application/json"
	acceptMetadata     = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json"
	acceptMetadataList = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json"
)

// verb is what RBAC calls a kind of request.
type verb string

const (
	verbGet    verb = "get"
	verbList   verb = "list"
	verbWatch  verb = "watch"
	verbCreate verb = "create"
	verbUpdate verb = "update"
	verbPatch  verb = "patch"
	verbDelete verb = "delete"
)

var methods = map[verb]string{
	verbGet: http.MethodGet, verbList: http.MethodGet, verbWatch: http.MethodGet,
	verbCreate: http.MethodPost, verbUpdate: http.MethodPut, verbPatch: http.MethodPatch, verbDelete: http.MethodDelete,
}

// request describes one call. It stands in for rest.Request, which retries and throttles out of sight.
type request struct {
	verb        verb
	gvr         schema.GroupVersionResource
	key         api.Key
	subresource string
	query       url.Values
	accept      string
	body        []byte
	// path is set, in place of gvr and key, for what is not a resource.
	path string
	// answerWithin bounds the wait for the reply's header, and endWithin the whole exchange. Zero
	// means the client's timeout.
	answerWithin, endWithin time.Duration
}

func (r request) onCollection() bool {
	return r.verb == verbList || r.verb == verbWatch || r.verb == verbCreate && r.subresource == ""
}

func (r request) url(server *url.URL) (string, error) {
	if r.path != "" {
		return server.JoinPath(r.path).String(), nil
	}
	// Without a name, a delete would take the whole collection.
	if r.key.Name == "" && !r.onCollection() {
		return "", fmt.Errorf("cannot %s %s without a name", r.verb, r.gvr.Resource)
	}
	for _, part := range []string{r.key.Namespace, r.key.Name, r.subresource} {
		if faults := rest.IsValidPathSegmentName(part); len(faults) > 0 {
			return "", fmt.Errorf("cannot %s %s: the name %q %s", r.verb, r.gvr.Resource, part, faults[0])
		}
	}
	parts := []string{"apis", r.gvr.Group, r.gvr.Version}
	if r.gvr.Group == "" {
		parts = []string{"api", r.gvr.Version}
	}
	if r.key.Namespace != "" {
		parts = append(parts, "namespaces", r.key.Namespace)
	}
	parts = append(parts, r.gvr.Resource)
	if !r.onCollection() {
		parts = append(parts, r.key.Name, r.subresource)
	}
	address := server.JoinPath(parts...)
	address.RawQuery = r.query.Encode()
	return address.String(), nil
}

const maxErrorBytes = 256 << 10

// do sends a request, and hands the body of a successful reply to read.
func (c *Client) do(ctx context.Context, r request, read func(io.Reader) error) error {
	address, err := r.url(c.server)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(c.closed, func() { cancel(errClosed) })()
	c.pauses.wait(ctx, r)
	if c.closed.Err() != nil {
		return errClosed
	}
	if ctx.Err() != nil {
		return ctx.Err()
	}
	endWithin, answerWithin := cmp.Or(r.endWithin, c.timeout), cmp.Or(r.answerWithin, c.timeout)
	defer time.AfterFunc(endWithin, func() { cancel(timeoutError(endWithin)) }).Stop()
	unanswered := time.AfterFunc(answerWithin, func() { cancel(timeoutError(answerWithin)) })
	defer unanswered.Stop()

	outgoing, err := http.NewRequestWithContext(ctx, methods[r.verb], address, bytes.NewReader(r.body))
	if err != nil {
		return err
	}
	outgoing.Header.Set("Accept", cmp.Or(r.accept, acceptJSON))
	if r.verb == verbPatch {
		outgoing.Header.Set("Content-Type", "application/merge-patch+json")
	} else if r.body != nil {
		outgoing.Header.Set("Content-Type", acceptJSON)
	}
	response, err := c.transport.send(outgoing)
	if err != nil {
		return c.noAnswer(ctx, err)
	}
	defer response.Body.Close()
	unanswered.Stop()
	c.pinged.Store(response.ProtoMajor >= 2)
	c.warnings.log(c.log, response.Header)

	if response.StatusCode/100 != 2 {
		err = statusError(r, response)
		c.pauses.note(r, err, response.Header.Get("Retry-After"))
	}
	c.health.observe(r, err)
	if err != nil {
		return err
	}
	body := &trackedReader{Reader: response.Body}
	err = read(body)
	if err != nil && body.broken != nil {
		return c.noAnswer(ctx, body.broken)
	}
	c.pauses.note(r, err, "")
	return err
}

// noAnswer returns the error for an exchange that ended without a whole reply, and notes the failure.
func (c *Client) noAnswer(ctx context.Context, err error) error {
	if c.closed.Err() != nil {
		return errClosed
	}
	if ctx.Err() != nil {
		err = context.Cause(ctx)
		if !errors.Is(err, context.DeadlineExceeded) {
			return ctx.Err() // The caller gave up, which says nothing of the server.
		}
	}
	c.transport.dropIdle()
	err = &unreachableError{host: c.server.Host, cause: err}
	c.health.observe(request{}, err)
	return err
}

// trackedReader tells a broken connection from a reply that makes no sense.
type trackedReader struct {
	io.Reader
	broken error
}

func (t *trackedReader) Read(p []byte) (int, error) {
	n, err := t.Reader.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		t.broken = err
	}
	return n, err
}

// discard reads a reply to its end, so that the connection can be used again.
func discard(body io.Reader) error {
	_, err := io.Copy(io.Discard, body)
	return err
}

func statusError(r request, response *http.Response) error {
	// The code alone will do if the body breaks off.
	body, _ := io.ReadAll(io.LimitReader(response.Body, maxErrorBytes))
	var status metav1.Status
	if json.Unmarshal(body, &status) == nil && status.Kind == "Status" && status.Status == metav1.StatusFailure {
		status.Code = int32(response.StatusCode)
		return &apierrors.StatusError{ErrStatus: status}
	}
	message := text.Cut(strings.TrimSpace(string(body)), 256)
	return apierrors.NewGenericServerResponse(response.StatusCode, methods[r.verb], r.gvr.GroupResource(), r.key.Name, message, 0, true)
}
