package pool

import (
	"cmp"
	"maps"
	"slices"
	"strconv"

	"github.com/petiole/petiole/internal/base/text"
	"github.com/petiole/petiole/pkg/api"
)

// The API's limits on a device's attributes.
const (
	maxAttributes = 32
	maxNameBytes  = 32
	maxValueBytes = 64
)

// The attributes by which a DeviceClass selects a Configuration's devices, and a broker its own.
const (
	NamespaceAttribute     = "namespace"
	ConfigurationAttribute = "configuration"
	InstanceAttribute      = "instance"
)

var (
	// A selector that reads a missing attribute fails for every device, so these are there even when they are empty.
	localAttributes  = []string{"vendor", "product", "serial", "port", "subsystem", "model", "interface"}
	sharedAttributes = []string{"name", "location", "hardware", "address", "servicePort"}
	// numberAttributes are integers, and -1 where the device has none.
	numberAttributes = []string{"interface", "servicePort"}
)

// Device is a present device, with the slots that the scheduler is to know of.
type Device struct {
	Instance, Digest string
	// Attributes are the handler's.
	Attributes map[string]string
	// Taken are the slots that ResourceClaims are known to have. Free counts those to offer beside them.
	Taken []int
	Free  int
}

func (d Device) slots() []int {
	slots := slices.Compact(slices.Sorted(slices.Values(d.Taken)))
	taken := len(slots)
	for slot := 0; len(slots) < taken+d.Free; slot++ {
		if _, isTaken := slices.BinarySearch(slots[:taken], slot); !isTaken {
			slots = append(slots, slot)
		}
	}
	return slots
}

// describe returns d's attributes, within the API's limits.
func (w Wanted) describe(d Device) map[string]Attribute {
	always := localAttributes
	if w.Node == "" {
		always = sharedAttributes
	}
	attributes := make(map[string]Attribute, len(always)+3)
	attributes[NamespaceAttribute] = attributeOf(NamespaceAttribute, w.Configuration.Namespace)
	attributes[ConfigurationAttribute] = attributeOf(ConfigurationAttribute, api.ShortName(w.Configuration.Name))
	attributes[InstanceAttribute] = attributeOf(InstanceAttribute, d.Instance)
	for _, name := range always {
		attributes[name] = attributeOf(name, d.Attributes[name])
	}
	var others []string
	for name := range d.Attributes {
		if _, taken := attributes[name]; !taken && isAttributeName(name) {
			others = append(others, name)
		}
	}
	slices.Sort(others)
	for _, name := range others[:min(len(others), maxAttributes-len(attributes))] {
		attributes[name] = attributeOf(name, d.Attributes[name])
	}
	return attributes
}

// isAttributeName is true of a C identifier that is short enough. A regular expression would be most of a Plan's cost.
func isAttributeName(name string) bool {
	for i, r := range name {
		isLetter := r == '_' || 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z'
		isDigit := '0' <= r && r <= '9'
		if !isLetter && (!isDigit || i == 0) {
			return false
		}
	}
	return name != "" && len(name) <= maxNameBytes
}

func attributeOf(name, value string) Attribute {
	if !slices.Contains(numberAttributes, name) {
		return Attribute{String: new(text.Cut(value, maxValueBytes))}
	}
	number, err := strconv.ParseInt(value, 10, 64)
	if err != nil {
		number = -1
	}
	return Attribute{Int: &number}
}

// slotsOf lists each device's first slot ahead of any second one. The scheduler takes the first that fits, so pods spread.
func (w Wanted) slotsOf(devices []Device) []Slot {
	byNumber, count := map[int][]Slot{}, 0
	for _, d := range slices.SortedFunc(slices.Values(devices), func(a, b Device) int { return cmp.Compare(a.Digest, b.Digest) }) {
		attributes := w.describe(d)
		for _, number := range d.slots() {
			byNumber[number] = append(byNumber[number], Slot{SlotName(d.Digest, number), attributes})
			count++
		}
	}
	slots := make([]Slot, 0, count)
	for _, number := range slices.Sorted(maps.Keys(byNumber)) {
		slots = append(slots, byNumber[number]...)
	}
	return slots
}
