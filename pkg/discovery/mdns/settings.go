package mdns

import (
	"errors"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/petiole/petiole/internal/discovery/details"
	"github.com/petiole/petiole/internal/discovery/network/dnswire"
	"github.com/petiole/petiole/internal/discovery/network/multicast"
	"github.com/petiole/petiole/pkg/discovery"
)

const (
	maxTypes         = 64
	maxTXTAttributes = 16
	// maxAttributeName is Kubernetes' limit.
	maxAttributeName = 32
	// usualScanTime covers the second query. A responder is silent for a second after it has answered anyone.
	usualScanTime = 2 * time.Second
)

var typePattern = regexp.MustCompile(`^([^.]+\._sub\.)?_[a-z0-9_-]+\._(tcp|udp)$`)

type settings struct {
	ServiceTypes []details.Text      `yaml:"serviceTypes"`
	Names        *details.FilterSpec `yaml:"names"`
	TXT          *details.FilterSpec `yaml:"txt"`
	IPAddresses  *details.FilterSpec `yaml:"ipAddresses"`
	Attributes   []details.Text      `yaml:"attributes"`
	Interfaces   []details.Text      `yaml:"interfaces"`
	Timeout      details.Text        `yaml:"discoveryTimeoutSeconds,harmless"`
	Grace        details.Text        `yaml:"graceSeconds,harmless"`
}

// query is what one Configuration asks for.
type query struct {
	// types are folded, and end in local.
	types           []dnswire.Name
	names, txt, ips details.Filter
	interfaces      multicast.Selection
	timeout, grace  time.Duration
	describe        bool
	// txtAttributes has the chosen TXT keys, by the names of their attributes.
	txtAttributes map[string]string
}

func parse(r *details.Reader, request discovery.Request) *query {
	s := details.Read[settings](r, request.Details)
	return &query{
		types:         readTypes(r, s.ServiceTypes),
		names:         r.Filter("names", s.Names, compareName),
		txt:           r.Filter("txt", s.TXT, compareTXT),
		ips:           r.Filter("ipAddresses", s.IPAddresses, details.CompareAddress),
		timeout:       r.ScanTime(s.Timeout, usualScanTime),
		interfaces:    multicast.Select(r, s.Interfaces),
		grace:         r.Grace(s.Grace),
		describe:      request.Describe,
		txtAttributes: readAttributes(r, s.Attributes),
	}
}

func readTypes(r *details.Reader, written []details.Text) []dnswire.Name {
	if len(written) == 0 {
		r.Failf(details.Position{}, "serviceTypes is required: a list of types such as _ipp._tcp")
	}
	var types []dnswire.Name
	for i, item := range r.AtMost("serviceTypes", written, maxTypes) {
		word := strings.TrimSuffix(strings.TrimSuffix(strings.ToLower(item.Word()), "."), ".local")
		labels := strings.Split(word+".local", ".")
		if !typePattern.MatchString(word) || slices.ContainsFunc(labels, func(label string) bool { return len(label) > 63 }) {
			r.Failf(item.Position, "serviceTypes[%d] is %s; it must be like _ipp._tcp, or _color._sub._ipp._tcp for a subtype",
				i, details.Quote(item.Value))
		}
		types = append(types, dnswire.NewName(labels...))
	}
	return types
}

func readAttributes(r *details.Reader, written []details.Text) map[string]string {
	keys := map[string]string{}
	for i, item := range r.AtMost("attributes", written, maxTXTAttributes) {
		key := item.Word()
		name := "txt_" + strings.ToLower(strings.Map(variableLetter, key))
		switch {
		case key == "" || strings.Contains(key, "="):
			r.Failf(item.Position, "attributes[%d] is %s; it must be a TXT key without a value, such as ty", i, details.Quote(item.Value))
		case len(name) > maxAttributeName:
			r.Failf(item.Position, "attributes[%d] would be the attribute %s, of %d characters; the limit is %d",
				i, details.Quote(name), len(name), maxAttributeName)
		case keys[name] != "":
			r.Failf(item.Position, "attributes[%d] is %s, which would be the attribute %s, as %s is; keep one",
				i, details.Quote(key), name, details.Quote(keys[name]))
		}
		keys[name] = key
	}
	return keys
}

// baseType strips a subtype.
func baseType(browsed dnswire.Name) dnswire.Name {
	_, rest := browsed.Cut()
	if label, base := rest.Cut(); label == "_sub" {
		return base
	}
	return browsed
}

// wildcard matches text in which * stands for anything.
func wildcard(pattern string) func(string) bool {
	parts := strings.Split(pattern, "*")
	return func(value string) bool {
		rest, ok := strings.CutPrefix(value, parts[0])
		if len(parts) == 1 {
			return ok && rest == ""
		}
		for _, part := range parts[1 : len(parts)-1] {
			if ok {
				_, rest, ok = strings.Cut(rest, part)
			}
		}
		return ok && strings.HasSuffix(rest, parts[len(parts)-1])
	}
}

func compareName(item string) (func(string) bool, error) {
	matches := wildcard(strings.ToLower(item))
	return func(name string) bool { return matches(strings.ToLower(name)) }, nil
}

func compareTXT(item string) (func(string) bool, error) {
	key, pattern, hasValue := strings.Cut(item, "=")
	if key == "" {
		return nil, errors.New("it must be a key, or key=value")
	}
	matches := wildcard(pattern)
	return func(entry string) bool {
		name, value, _ := strings.Cut(entry, "=")
		return strings.EqualFold(name, key) && (!hasValue || matches(value))
	}, nil
}
