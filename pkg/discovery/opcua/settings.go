package opcua

import (
	"slices"
	"strings"
	"time"

	"github.com/petiole/petiole/internal/discovery/details"
	"github.com/petiole/petiole/pkg/discovery"
)

const (
	defaultURL         = "opc.tcp://localhost:4840/"
	defaultInterval    = 10 * time.Second
	maxIntervalSeconds = 3600
	maxURLs            = 1000
)

type written struct {
	Method *struct {
		Standard *struct {
			URLs []details.Text `yaml:"discoveryUrls"`
		} `yaml:"standard"`
	} `yaml:"opcuaDiscoveryMethod"`
	Names           *details.FilterSpec `yaml:"applicationNames"`
	ClientAndServer bool                `yaml:"includeClientAndServer,harmless"`
	Interval        details.Text        `yaml:"scanIntervalSeconds,harmless"`
	Grace           details.Text        `yaml:"graceSeconds,harmless"`
}

type settings struct {
	urls            []location
	names           details.Filter
	clientAndServer bool
	interval, grace time.Duration
	describe        bool
}

func parse(r *details.Reader, request discovery.Request) *settings {
	w := details.Read[written](r, request.Details)
	urls := []details.Text{{Value: defaultURL}}
	if w.Method == nil {
		r.Failf(details.Position{}, "opcuaDiscoveryMethod.standard is required, with the list discoveryUrls")
	} else if w.Method.Standard != nil && w.Method.Standard.URLs != nil {
		urls = w.Method.Standard.URLs
	}
	if len(urls) == 0 {
		r.Warnf(details.Position{}, "discoveryUrls is empty, so no server is asked")
	}
	var locations []location
	for i, url := range r.AtMost("discoveryUrls", urls, maxURLs) {
		at, err := parseLocation(url.Value)
		if err != nil { // The URL may hold a password, so it is not repeated.
			r.Failf(url.Position, "discoveryUrls[%d] %v", i, err)
		}
		locations = append(locations, at)
	}
	// Where two URLs lead to one server the first counts, and reordering the list must not change which.
	slices.SortFunc(locations, func(a, b location) int { return strings.Compare(a.url, b.url) })
	return &settings{
		urls:            slices.Compact(locations),
		interval:        r.Seconds("scanIntervalSeconds", w.Interval, defaultInterval, 1, maxIntervalSeconds),
		grace:           r.Grace(w.Grace),
		names:           r.Filter("applicationNames", w.Names, details.CompareExact),
		clientAndServer: w.ClientAndServer,
		describe:        request.Describe,
	}
}
