package deviceplugin

import (
	"context"
	"fmt"
	"maps"
	"slices"
)

// reportStatus logs failures and calls OnStatus, once per change. It has its own goroutine so that
// neither can hold up Set or a registration.
func (s *Server) reportStatus(ctx context.Context) {
	var last *Status
	var logged map[string]error
	for {
		select {
		case <-ctx.Done():
			return
		case <-s.statusChanged:
		}
		now, failures, known := s.status()
		if !known || ctx.Err() != nil {
			continue
		}
		for name, err := range failures {
			if !sameError(err, logged[name]) {
				s.log.Warn("The kubelet lacks a resource; retrying", "resource", name, "error", err)
			}
		}
		logged = failures
		if last != nil && last.pending == now.pending && sameError(last.Err, now.Err) {
			continue
		}
		last = &now
		if s.options.OnStatus != nil {
			s.safely("", func() { s.options.OnStatus(now) })
		}
	}
}

// status is not known until the kubelet has been tried once.
func (s *Server) status() (now Status, failures map[string]error, known bool) {
	s.mu.Lock()
	now = Status{pending: s.pending, Err: s.kubeletErr}
	failures, known = maps.Clone(s.failures), s.kubelet != nil || s.kubeletErr != nil
	s.mu.Unlock()

	if now.Err == nil && len(failures) > 0 {
		now.Err = failures[slices.Min(slices.Collect(maps.Keys(failures)))]
		if len(failures) > 1 {
			now.Err = fmt.Errorf("%w (and %d more)", now.Err, len(failures)-1)
		}
	}
	return now, failures, known
}

func sameError(a, b error) bool {
	if a == nil || b == nil {
		return a == nil && b == nil
	}
	return a.Error() == b.Error()
}
