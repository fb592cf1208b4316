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

// Filter reads the filter that is written under key. s may be nil.
func (r *Reader) Filter(key string, s *FilterSpec, compare Comparison) Filter {
	if s == nil {
		return Filter{}
	}
	action := strings.ToLower(s.Action.Word())
	filter := Filter{include: action == "" || action == "include"}
	switch {
	case !filter.include && action != "exclude":
		r.Failf(s.Action.Position, "%s.action is %s; it must be Include or Exclude", key, Quote(s.Action.Value))
	case filter.include && s.Items == nil:
		r.Failf(s.At, "%s.items is required: the list of values to include", key)
	case filter.include && len(s.Items) == 0:
		r.Warnf(s.At, "%s includes no items, so no device passes; to pass all, remove it or use action: Exclude", key)
	}
	for i, item := range s.Items {
		matches, err := compare(item.Value)
		if err != nil {
			r.Failf(item.Position, "%s.items[%d] is %s; %v", key, i, Quote(item.Value), err)
		}
		filter.items = append(filter.items, matches)
	}
	return filter
}

// Active is false if the filter passes everything.
func (f Filter) Active() bool { return f.include || len(f.items) > 0 }

// Passes judges a device by its values. One match is enough to include it, or to exclude it.
func (f Filter) Passes(values ...string) bool {
	return f.include == slices.ContainsFunc(f.items, func(matches func(string) bool) bool {
		return slices.ContainsFunc(values, matches)
	})
}
