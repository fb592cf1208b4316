package opcua

import (
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/petiole/petiole/internal/base/async"
	"github.com/petiole/petiole/internal/base/text"
	"github.com/petiole/petiole/internal/discovery/presence"
	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/discovery"
)

const maxLines = 10

// outcome is the end of one URL's scan.
type outcome struct {
	err              error
	misses, warnings []string
}

// view is what one Configuration's scanners have seen.
type view struct {
	log      *slog.Logger
	changed  async.Signal
	describe bool

	mu      sync.Mutex
	sources []*source
	// firstWaitOver is set once the slowest URLs are no longer waited for.
	firstWaitOver bool
	departures    presence.Departures
}

// source is one configured URL. Its view's lock guards it.
type source struct {
	view    *view
	url     string
	servers *presence.Set[string, server]
	// graces has those that have not run out.
	graces *presence.Set[grace, struct{}]
	last   *outcome
}

type grace int

const (
	// failureGrace lasts until the URL has failed for the grace time. Until then its failure is an error, not
	// an empty list. That applies from the start, since the agent may know its servers from before a restart.
	failureGrace grace = iota
	// startGrace keeps lists partial until the URL and all that it lists have answered, or the grace time is over.
	startGrace
)

func newView(wanted *settings, log *slog.Logger) *view {
	v := &view{log: log, changed: async.NewSignal(), describe: wanted.describe}
	for _, at := range wanted.urls {
		graces := presence.New[grace, struct{}](wanted.grace)
		graces.Saw(failureGrace, struct{}{})
		graces.Saw(startGrace, struct{}{})
		graces.Scanned(time.Now()) // Starts their clock.
		v.sources = append(v.sources, &source{view: v, url: at.url, servers: presence.New[string, server](wanted.grace), graces: graces})
	}
	return v
}

func (v *view) stopWaiting() {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.firstWaitOver = true
	v.changed.Raise()
}

func (s *source) saw(found server) {
	s.view.mu.Lock()
	defer s.view.mu.Unlock()
	before, known := s.servers.Get(found.identity)
	if !known && s.servers.Len() >= api.MaxDevices {
		return
	}
	s.servers.Saw(found.identity, found)
	if before != found {
		s.view.changed.Raise()
	}
}

func (s *source) scanned(result outcome) {
	s.view.mu.Lock()
	defer s.view.mu.Unlock()
	if s.last == nil || (s.last.err == nil) != (result.err == nil) {
		s.view.log.Debug("Asked an OPC UA URL", "url", s.url, "error", result.err)
	}
	s.last = &result
	if result.err == nil {
		s.graces.Saw(failureGrace, struct{}{})
		if len(result.warnings) == 0 {
			s.graces.Forget(startGrace)
		}
	}
	if isLocalError(result.err) {
		s.servers.Failed()
		s.graces.Failed()
	} else {
		now := time.Now()
		s.servers.Scanned(now)
		s.graces.Scanned(now)
	}
	s.view.changed.Raise()
}

// result is unknown until each URL has been tried, or until firstWait is over and some server has answered.
func (v *view) result() (result discovery.Result, known bool) {
	v.mu.Lock()
	defer v.mu.Unlock()
	var servers []server
	var failures, misses, warnings []string
	var undecided, partial, pending bool
	for _, s := range v.sources {
		partial = partial || s.graces.Has(startGrace)
		switch {
		case s.last == nil:
			pending = true
		case s.last.err != nil:
			failures = append(failures, fmt.Sprintf("%s: %v", s.url, s.last.err))
			undecided = undecided || s.graces.Has(failureGrace) || isLocalError(s.last.err)
		default:
			misses, warnings = append(misses, s.last.misses...), append(warnings, s.last.warnings...)
		}
		found := s.servers.Values()
		slices.SortFunc(found, func(a, b server) int { return strings.Compare(a.identity, b.identity) })
		servers = append(servers, found...)
	}
	if pending && (!v.firstWaitOver || len(servers) == 0) {
		return result, false
	}
	if undecided && len(failures) == len(v.sources) {
		return discovery.Result{Err: errors.New("no OPC UA server answers: " + strings.Join(text.First(failures, maxLines), "; "))}, true
	}
	devices, notes := v.toDevices(servers)
	result = discovery.Result{Devices: devices, Partial: partial, Pending: pending}
	result.Warnings = text.First(slices.Concat(failures, warnings, notes), maxLines)
	v.departures.Mark(&result)
	if len(devices) == 0 {
		result.Misses = text.First(slices.Concat(failures, warnings, misses), maxLines)
	}
	return result, true
}

// toDevices makes one device of a server that several URLs lead to. What the details name directly counts first.
func (v *view) toDevices(servers []server) (devices []discovery.Device, warnings []string) {
	type process struct {
		address netip.AddrPort
		uri     string
	}
	processes, identities, urls := map[process]bool{}, map[string]server{}, map[string]bool{}
	for _, direct := range []bool{true, false} {
		for _, s := range servers {
			if s.direct != direct || processes[process{s.address, s.uri}] || urls[s.url] {
				continue
			}
			if first, taken := identities[s.identity]; taken {
				if first.address != s.address {
					warnings = append(warnings, fmt.Sprintf(
						"%s and %s both call themselves %s, so only the first is offered; list each in discoveryUrls",
						first.url, s.url, s.identity))
				}
				continue
			}
			processes[process{s.address, s.uri}], identities[s.identity], urls[s.url] = true, s, true
			if isLoopbackOrUnspecified(s.address.Addr()) {
				warnings = append(warnings, s.url+" is on this node's loopback, so only pods with hostNetwork: true can reach it")
			}
			device := discovery.Device{
				ID:       s.url,
				Identity: api.Identity{Serial: s.identity, Port: s.identity},
				Shared:   !s.local,
				Properties: map[string]string{
					"OPCUA_DISCOVERY_URL":    s.url,
					"OPCUA_APPLICATION_URI":  s.uri,
					"OPCUA_APPLICATION_NAME": s.name,
				},
			}
			if v.describe {
				device.Attributes = s.attributes()
			}
			devices = append(devices, device)
		}
	}
	slices.SortFunc(devices, func(a, b discovery.Device) int { return strings.Compare(a.ID, b.ID) })
	return devices, warnings
}
