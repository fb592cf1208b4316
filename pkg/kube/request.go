package kube

import (
	"fmt"
	"net/http"
	"net/url"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"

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

func (v verb) method() string {
	switch v {
	case verbCreate:
		return http.MethodPost
	case verbUpdate:
		return http.MethodPut
	case verbPatch:
		return http.MethodPatch
	case verbDelete:
		return http.MethodDelete
	default:
		return http.MethodGet
	}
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
