package opcua

import (
	"slices"
	"strings"
	"time"

	"github.com/petiole/petiole/internal/discovery/details"
	"github.com/petiole/petiole/internal/discovery/presence"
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
}

func parseSettings(source string, mode details.Mode) (*settings, []error, error) {
	w, warnings, err := details.Decode[written](source, mode)
	if err != nil {
		return nil, warnings, err
	}
	if w.Method == nil {
		return nil, warnings, details.Missing("opcuaDiscoveryMethod.standard is required, with the list discoveryUrls")
	}
	urls := []details.Text{{Value: defaultURL}}
	if w.Method.Standard != nil && w.Method.Standard.URLs != nil {
		urls = w.Method.Standard.URLs
	}
	if len(urls) > maxURLs {
		return nil, warnings, urls[maxURLs].Errorf("there are %d discoveryUrls; the limit is %d", len(urls), maxURLs)
	}
	if len(urls) == 0 {
		warnings = append(warnings, details.Missing("discoveryUrls is empty, so no server is asked"))
	}
	s := &settings{clientAndServer: w.ClientAndServer}
	for i, url := range urls {
		at, err := parseLocation(url.Value)
		if err != nil { // The URL may hold a password, so it is not repeated.
			return nil, warnings, url.Errorf("discoveryUrls[%d] %v", i, err)
		}
		s.urls = append(s.urls, at)
	}
	// Where two URLs lead to one server the first counts, and reordering the list must not change which.
	slices.SortFunc(s.urls, func(a, b location) int { return strings.Compare(a.url, b.url) })
	s.urls = slices.Compact(s.urls)

	s.interval, err = details.Seconds("scanIntervalSeconds", w.Interval, defaultInterval, 1, maxIntervalSeconds)
	if err != nil {
		return nil, warnings, err
	}
	s.grace, err = presence.Grace(w.Grace)
	if err != nil {
		return nil, warnings, err
	}
	names, more, err := w.Names.Compile("applicationNames", details.CompareExact)
	s.names = names
	return s, append(warnings, more...), err
}
