package details

import (
	"errors"
	"net/netip"
	"slices"
	"strings"
)

// FilterSpec is Akri's Include or Exclude list, as written. Use it by pointer, so that an absent one is nil.
type FilterSpec struct {
	At     Position
	Action Text   `yaml:"action"`
	Items  []Text `yaml:"items"`
}

// Comparison turns one item into a test of a value. Its error completes "the item is X; ...".
type Comparison func(item string) (matches func(value string) bool, err error)

// CompareExact compares letter for letter.
func CompareExact(item string) (func(string) bool, error) {
	return func(value string) bool { return value == item }, nil
}

// CompareAddress takes an IP address or a CIDR, and compares by number, not by spelling.
func CompareAddress(item string) (func(string) bool, error) {
	item = strings.TrimSpace(item)
	prefix, err := netip.ParsePrefix(item)
	if err != nil {
		address, err := netip.ParseAddr(item)
		if err != nil {
			return nil, errors.New("it must be an IP address, or a range such as 192.0.2.0/24")
		}
		prefix = netip.PrefixFrom(address.Unmap(), address.Unmap().BitLen())
	}
	return func(value string) bool {
		address, err := netip.ParseAddr(value)
		return err == nil && prefix.Contains(address.Unmap().WithZone(""))
	}, nil
}

// Filter decides which devices are wanted. The zero value passes all.
type Filter struct {
	include bool
	items   []func(string) bool
}

// Compile checks the filter that is written under the key name. s may be nil.
func (s *FilterSpec) Compile(name string, compare Comparison) (filter Filter, warnings []error, err error) {
	if s == nil {
		return Filter{}, nil, nil
	}
	switch strings.ToLower(strings.TrimSpace(s.Action.Value)) {
	case "", "include":
		filter.include = true
	case "exclude":
	default:
		return Filter{}, nil, s.Action.Errorf("%s.action is %s; it must be Include or Exclude", name, Quote(s.Action.Value))
	}
	if filter.include && s.Items == nil {
		return Filter{}, nil, s.At.Errorf("%s.items is required: the list of values to include", name)
	}
	for i, item := range s.Items {
		matches, err := compare(item.Value)
		if err != nil {
			return Filter{}, nil, item.Errorf("%s.items[%d] is %s; %v", name, i, Quote(item.Value), err)
		}
		filter.items = append(filter.items, matches)
	}
	if filter.include && len(filter.items) == 0 {
		warnings = append(warnings, s.At.Errorf("%s includes no items, so no device passes; to pass all, remove it or use action: Exclude", name))
	}
	return filter, warnings, nil
}

// Active is false if the filter passes everything.
func (f Filter) Active() bool { return f.include || len(f.items) > 0 }

// Passes judges a device by its values. One match is enough to include it, or to exclude it.
func (f Filter) Passes(values ...string) bool {
	return f.include == slices.ContainsFunc(f.items, func(matches func(string) bool) bool {
		return slices.ContainsFunc(values, matches)
	})
}
