package apitest

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strconv"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/watch"
)

// openWatch is a watch being served. The server's lock guards it.
type openWatch struct {
	request  Request
	selected func(*object) bool
	// version is how far it has come. As on a real server, one from the future is accepted.
	version int
	lines   [][]byte
	ended   bool
	wake    chan struct{}
}

func (o *openWatch) add(kind watch.EventType, body any) {
	line, _ := json.Marshal(map[string]any{"type": kind, "object": body}) // It all came from JSON.
	o.lines = append(o.lines, line)
}

func (o *openWatch) catchUp(from *store) {
	if o.ended {
		return
	}
	for _, c := range from.since(o.version) {
		o.version = c.version
		if c.resource != o.request.Resource {
			continue
		}
		switch was, is := o.selected(c.before), o.selected(c.after); {
		case was && is:
			o.add(watch.Modified, shown(o.request, c.after))
		case is:
			o.add(watch.Added, shown(o.request, c.after))
		case was:
			last := c.before.DeepCopy()
			last.SetResourceVersion(strconv.Itoa(c.version))
			o.add(watch.Deleted, shown(o.request, last))
		}
	}
}

func (s *Server) openWatch(request Request) (*openWatch, error) {
	selected, err := selector(request)
	if err != nil {
		return nil, err
	}
	if request.Query.Has("sendInitialEvents") {
		return nil, apierrors.NewBadRequest("sendInitialEvents is forbidden for watch unless the WatchList feature gate is enabled")
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	o := &openWatch{request: request, selected: selected, wake: make(chan struct{}, 1)}
	o.version, _ = strconv.Atoi(request.Query.Get("resourceVersion"))
	switch {
	case o.version == 0:
		o.version = s.store.version
		for _, present := range list(s.store.objects, request.Resource) {
			if selected(present) {
				o.add(watch.Added, shown(request, present))
			}
		}
	case o.version < s.store.compacted:
		o.add(watch.Error, statusOf(apierrors.NewResourceExpired(fmt.Sprintf("too old resource version: %d", o.version))))
		o.ended = true
	}
	s.watches[o] = true
	return o, nil
}

func (s *Server) watch(w http.ResponseWriter, r *http.Request, request Request) {
	o, err := s.openWatch(request)
	if err != nil {
		reply(w, 0, nil, err)
		return
	}
	defer func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.watches, o)
	}()
	var timeout <-chan time.Time
	if seconds, _ := strconv.Atoi(request.Query.Get("timeoutSeconds")); seconds > 0 {
		timeout = time.After(time.Duration(seconds) * time.Second)
	}
	w.Header().Set("Content-Type", "application/json")
	for timedOut := false; ; {
		s.mu.Lock()
		o.catchUp(&s.store)
		if timedOut && request.Query.Get("allowWatchBookmarks") == "true" {
			o.add(watch.Bookmark, map[string]any{"metadata": map[string]string{"resourceVersion": strconv.Itoa(o.version)}})
		}
		lines, ended, changed := o.lines, o.ended || timedOut, s.store.changed
		o.lines = nil
		s.mu.Unlock()
		for _, line := range lines {
			fmt.Fprintf(w, "%s\n", line)
		}
		if http.NewResponseController(w).Flush() != nil || ended {
			return
		}
		select {
		case <-changed:
		case <-o.wake:
		case <-timeout:
			timedOut = true
		case <-r.Context().Done():
			return
		}
	}
}

// eachWatch visits the watches of a resource, or of all if it is empty. It needs the server's lock.
func (s *Server) eachWatch(resource string, visit func(*openWatch)) {
	for o := range s.watches {
		if resource == "" || resource == o.request.Resource {
			o.catchUp(&s.store)
			visit(o)
			select {
			case o.wake <- struct{}{}:
			default:
			}
		}
	}
}

// Watches counts the open watches of a resource, or of all if it is empty.
func (s *Server) Watches(resource string) (count int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.eachWatch(resource, func(*openWatch) { count++ })
	return count
}

// EndWatches cleanly ends the open watches of a resource, or of all if it is empty.
func (s *Server) EndWatches(resource string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.eachWatch(resource, func(o *openWatch) { o.ended = true })
}

// SendLine writes a line, valid or not, to the open watches of a resource.
func (s *Server) SendLine(resource, line string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.eachWatch(resource, func(o *openWatch) { o.lines = append(o.lines, []byte(line)) })
}
