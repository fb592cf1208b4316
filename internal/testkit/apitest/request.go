package apitest

import (
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/petiole/petiole/pkg/api"
)

// Request is one request that reached the server, failed or not.
type Request struct {
	// Verb is get, list, watch, create, update, patch or delete.
	Verb, Resource, Subresource string
	Group                       string
	// Key has no name in a list, a watch or a create.
	Key    api.Key
	Query  url.Values
	Header http.Header
	Body   []byte
}

// Match picks requests. An empty field matches all; the verb "write" matches all that change something.
type Match struct {
	Verb, Resource, Name string
	Group                string
}

func (m Match) matches(r Request) bool {
	writes := !slices.Contains([]string{"get", "list", "watch"}, r.Verb)
	return (m.Verb == "" || m.Verb == r.Verb || (m.Verb == "write" && writes)) && (m.Group == "" || m.Group == r.Group) &&
		(m.Resource == "" || m.Resource == r.Resource) && (m.Name == "" || m.Name == r.Key.Name)
}

// Requests returns the matching requests so far, in order.
func (s *Server) Requests(match Match) []Request {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(s.requests), func(r Request) bool { return !match.matches(r) })
}

// Count says how many matching requests there have been.
func (s *Server) Count(match Match) int { return len(s.Requests(match)) }

func (r Request) address() address { return address{r.Resource, r.Key} }

func (r Request) isEviction() bool {
	return r.Verb == "create" && r.Resource == Pods && r.Subresource == "eviction"
}

func (r Request) isServed() bool {
	return r.Subresource == "" || r.Subresource == "status" && hasStatusSubresource(r.Resource) || r.isEviction()
}

func (r Request) wantsMetadata() bool {
	return strings.Contains(r.Header.Get("Accept"), "as=PartialObjectMetadata")
}

// parse reports false for a path that names no resource.
func parse(r *http.Request) (Request, bool) {
	parts := strings.Split(strings.Trim(r.URL.Path, "/"), "/")
	group := ""
	switch {
	case parts[0] == "api" && len(parts) > 2:
		parts = parts[2:]
	case parts[0] == "apis" && len(parts) > 3:
		group, parts = parts[1], parts[3:]
	default:
		return Request{}, false
	}
	body, err := io.ReadAll(r.Body)
	request := Request{Group: group, Query: r.URL.Query(), Header: r.Header, Body: body}
	if parts[0] == "namespaces" && len(parts) > 2 {
		request.Key.Namespace, parts = parts[1], parts[2:]
	}
	parts = append(parts, "", "")
	request.Resource, request.Key.Name, request.Subresource = parts[0], parts[1], parts[2]
	request.Verb = map[string]string{
		http.MethodGet: "get", http.MethodPost: "create", http.MethodPut: "update",
		http.MethodPatch: "patch", http.MethodDelete: "delete",
	}[r.Method]
	if request.Verb == "get" && request.Key.Name == "" {
		request.Verb = "list"
		if watch := request.Query.Get("watch"); watch == "true" || watch == "1" {
			request.Verb = "watch"
		}
	}
	return request, err == nil
}
