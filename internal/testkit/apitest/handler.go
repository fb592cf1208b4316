package apitest

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	kubejson "k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

func (s *Server) serve(w http.ResponseWriter, r *http.Request) {
	request, ok := parse(r)
	if !ok || !request.isServed() {
		http.NotFound(w, r)
		return
	}
	s.mu.Lock()
	s.requests = append(s.requests, request)
	intercepts, token := slices.Clone(s.intercepts), s.token
	s.mu.Unlock()
	if token != "" && r.Header.Get("Authorization") != "Bearer "+token {
		reply(w, 0, nil, apierrors.NewUnauthorized("Unauthorized"))
		return
	}
	var next http.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		answered := request
		answered.Body, _ = io.ReadAll(r.Body) // It is in memory. An intercept may have changed it, as a webhook does.
		s.answer(w, r, answered)
	})
	r.Body = io.NopCloser(bytes.NewReader(request.Body))
	for _, i := range intercepts {
		if inner := next; i.match.matches(request) {
			next = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { i.handle(w, r, inner) })
		}
	}
	next.ServeHTTP(w, r)
}

func (s *Server) answer(w http.ResponseWriter, r *http.Request, request Request) {
	if request.Verb == "watch" {
		s.watch(w, r, request)
		return
	}
	s.mu.Lock()
	var body map[string]any
	var err error
	if request.Verb == "list" {
		body, err = s.page(request)
	} else {
		var o *object
		o, err = s.perform(request)
		if err == nil {
			body = shown(request, o)
		}
	}
	s.mu.Unlock()
	code := http.StatusOK
	if request.Verb == "create" {
		code = http.StatusCreated
	}
	reply(w, code, body, err)
}

func reply(w http.ResponseWriter, code int, body any, err error) {
	if err != nil {
		status := statusOf(err)
		code, body = int(status.Code), status
	}
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(code)
	_ = json.NewEncoder(w).Encode(body) // The client may have left.
}

func statusOf(err error) metav1.Status {
	known, ok := errors.AsType[*apierrors.StatusError](err)
	if !ok {
		known = apierrors.NewBadRequest(err.Error())
	}
	status := known.ErrStatus
	status.Kind, status.APIVersion = "Status", "v1"
	return status
}

func shown(request Request, o *object) map[string]any {
	if request.wantsMetadata() {
		return map[string]any{"apiVersion": "meta.k8s.io/v1", "kind": "PartialObjectMetadata", "metadata": o.Object["metadata"]}
	}
	return o.Object
}

func (s *Server) perform(request Request) (*object, error) {
	at := request.address()
	if request.isEviction() {
		var eviction struct{ DeleteOptions json.RawMessage }
		if err := json.Unmarshal(request.Body, &eviction); err != nil {
			return nil, err
		}
		request.Verb, request.Body = "delete", eviction.DeleteOptions
	}
	switch request.Verb {
	case "get":
		return s.store.get(at)
	case "create", "update":
		o := &object{}
		if err := o.UnmarshalJSON(request.Body); err != nil {
			return nil, err
		}
		o.SetNamespace(cmp.Or(o.GetNamespace(), at.Namespace))
		if o.GetNamespace() != at.Namespace {
			return nil, errors.New("the namespace of the object does not match the namespace on the URL")
		}
		if request.Verb == "create" {
			return s.store.create(at.resource, o)
		}
		if s.store.objects[at] != nil && o.GetResourceVersion() == "" {
			required := field.Required(field.NewPath("metadata", "resourceVersion"), "must be specified for an update")
			return nil, apierrors.NewInvalid(o.GroupVersionKind().GroupKind(), at.Name, field.ErrorList{required})
		}
		return s.store.update(at, request.Subresource, o)
	case "patch":
		return s.patch(request)
	case "delete":
		return s.delete(request)
	default:
		return nil, apierrors.NewMethodNotSupported(at.groupResource(), request.Verb)
	}
}

func (s *Server) patch(request Request) (*object, error) {
	if kind := request.Header.Get("Content-Type"); kind != "application/merge-patch+json" {
		return nil, fmt.Errorf("only merge patches are served, not %q", kind)
	}
	before, err := s.store.get(request.address())
	if err != nil {
		return nil, err
	}
	var patch map[string]any
	if err := kubejson.Unmarshal(request.Body, &patch); err != nil {
		return nil, err
	}
	return s.store.update(request.address(), request.Subresource, &object{Object: merge(before.DeepCopy().Object, patch)})
}

func (s *Server) delete(request Request) (*object, error) {
	before, err := s.store.get(request.address())
	if err != nil {
		return nil, err
	}
	var options struct{ Preconditions metav1.ObjectMeta }
	if len(request.Body) > 0 {
		if err := json.Unmarshal(request.Body, &options); err != nil {
			return nil, err
		}
	}
	if err := check(request.address(), before, options.Preconditions.UID, options.Preconditions.ResourceVersion); err != nil {
		return nil, err
	}
	s.store.remove(request.address())
	return before, nil
}

// page serves every page of a list from the version of its first.
func (s *Server) page(request Request) (map[string]any, error) {
	selected, err := selector(request)
	if err != nil {
		return nil, err
	}
	version, skip := s.store.version, 0
	if token := request.Query.Get("continue"); token != "" {
		if _, err := fmt.Sscanf(token, "%d-%d", &version, &skip); err != nil {
			return nil, fmt.Errorf("continue key is not valid: %w", err)
		}
		if version < s.store.compacted {
			return nil, apierrors.NewResourceExpired("the continue parameter is too old")
		}
	}
	found := slices.DeleteFunc(list(s.store.at(version), request.Resource), func(o *object) bool { return !selected(o) })
	found = found[min(skip, len(found)):]
	meta := metav1.ListMeta{ResourceVersion: strconv.Itoa(version)}
	if limit, _ := strconv.Atoi(request.Query.Get("limit")); limit > 0 && limit < len(found) {
		found, meta.Continue = found[:limit], fmt.Sprintf("%d-%d", version, skip+limit)
	}
	items := []map[string]any{}
	for _, o := range found {
		items = append(items, shown(request, o))
	}
	return map[string]any{"apiVersion": "v1", "kind": "List", "metadata": meta, "items": items}, nil
}

// selector returns the request's filter, which nil never passes.
func selector(request Request) (func(*object) bool, error) {
	byLabel, err := labels.Parse(request.Query.Get("labelSelector"))
	if err != nil {
		return nil, err
	}
	byField, err := fields.ParseSelector(request.Query.Get("fieldSelector"))
	if err != nil {
		return nil, err
	}
	supported := []string{"metadata.name", "metadata.namespace"}
	switch request.Resource {
	case Pods:
		supported = append(supported, "spec.nodeName", "status.phase")
	case ResourceSlices:
		supported = append(supported, "spec.nodeName", "spec.driver")
	case Events:
		supported = append(supported, "reason", "type",
			"involvedObject.kind", "involvedObject.namespace", "involvedObject.name", "involvedObject.uid")
	}
	for _, term := range byField.Requirements() {
		if !slices.Contains(supported, term.Field) {
			return nil, fmt.Errorf("field label not supported: %s", term.Field)
		}
	}
	return func(o *object) bool {
		if o == nil || (request.Key.Namespace != "" && request.Key.Namespace != o.GetNamespace()) {
			return false
		}
		values := fields.Set{}
		for _, term := range byField.Requirements() {
			values[term.Field], _, _ = unstructured.NestedString(o.Object, strings.Split(term.Field, ".")...)
		}
		return byLabel.Matches(labels.Set(o.GetLabels())) && byField.Matches(values)
	}, nil
}
