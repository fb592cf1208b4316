package mdns

import (
	"cmp"
	"errors"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/petiole/petiole/internal/discovery/details"
	"github.com/petiole/petiole/internal/discovery/network/dnswire"
	"github.com/petiole/petiole/internal/discovery/network/multicast"
	"github.com/petiole/petiole/internal/discovery/presence"
	"github.com/petiole/petiole/pkg/discovery"
)

const (
	maxTypes = 64
	// usualScanTime covers the second query. A responder is silent for a second after it has answered anyone.
	usualScanTime = 2 * time.Second
)

var typePattern = regexp.MustCompile(`^([^.]{1,63}\._sub\.)?_[a-z0-9_-]{1,62}\._(tcp|udp)$`)

type settings struct {
	ServiceTypes []details.Text      `yaml:"serviceTypes"`
	Names        *details.FilterSpec `yaml:"names"`
	TXT          *details.FilterSpec `yaml:"txt"`
	IPAddresses  *details.FilterSpec `yaml:"ipAddresses"`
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
}

func parse(request discovery.Request, mode details.Mode) (*query, []error, error) {
	s, warnings, err := details.Decode[settings](request.Details, mode)
	if err != nil {
		return nil, warnings, err
	}
	if len(s.ServiceTypes) == 0 {
		return nil, warnings, details.Missing("serviceTypes is required: a list of types such as _ipp._tcp")
	}
	q := &query{}
	var faults [6]error
	var notes [4][]error
	q.types, faults[0] = readTypes(s.ServiceTypes)
	q.names, notes[0], faults[1] = s.Names.Compile("names", compareName)
	q.txt, notes[1], faults[2] = s.TXT.Compile("txt", compareTXT)
	q.ips, notes[2], faults[3] = s.IPAddresses.Compile("ipAddresses", details.CompareAddress)
	q.timeout, notes[3], faults[4] = multicast.ScanTime(s.Timeout, usualScanTime)
	q.interfaces, faults[5] = multicast.Select(s.Interfaces)
	q.grace, err = presence.Grace(s.Grace)
	return q, slices.Concat(warnings, slices.Concat(notes[:]...)), cmp.Or(cmp.Or(faults[:]...), err)
}

func readTypes(written []details.Text) ([]dnswire.Name, error) {
	if len(written) > maxTypes {
		return nil, written[maxTypes].Errorf("there are %d serviceTypes; the limit is %d", len(written), maxTypes)
	}
	var types []dnswire.Name
	for i, item := range written {
		word := strings.TrimSuffix(strings.TrimSuffix(strings.ToLower(strings.TrimSpace(item.Value)), "."), ".local")
		labels := strings.Split(word+".local", ".")
		if !typePattern.MatchString(word) || len(labels[0]) > 63 {
			return nil, item.Errorf("serviceTypes[%d] is %s; it must be like _ipp._tcp, or _color._sub._ipp._tcp for a subtype",
				i, details.Quote(item.Value))
		}
		types = append(types, dnswire.NewName(labels...))
	}
	return types, nil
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
