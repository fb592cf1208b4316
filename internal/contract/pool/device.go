package pool

import (
	"cmp"
	"maps"
	"regexp"
	"slices"
	"strconv"

	"github.com/petiole/petiole/internal/base/text"
	"github.com/petiole/petiole/pkg/api"
)

// The API's limits on a device's attributes.
const (
	maxAttributes = 32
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
	localAttributes  = []string{"vendor", "product", "serial", "port", "subsystem", "model"}
	sharedAttributes = []string{"name", "location", "hardware", "address"}
	// numberAttributes are integers, and -1 where the device has none.
	numberAttributes = []string{"interface", "servicePort"}

	attributeName = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]{0,31}$`)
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
	for slot, free := 0, d.Free; free > 0; slot++ {
		if !slices.Contains(d.Taken, slot) {
			slots = append(slots, slot)
			free--
		}
	}
	return slots
}

// describe returns d's attributes, within the API's limits.
func (w Wanted) describe(d Device) map[string]Attribute {
	attributes := map[string]Attribute{}
	add := func(name, value string) {
		if _, taken := attributes[name]; !taken && len(attributes) < maxAttributes && attributeName.MatchString(name) {
			attributes[name] = attributeOf(name, value)
		}
	}
	add(NamespaceAttribute, w.Configuration.Namespace)
	add(ConfigurationAttribute, api.ShortName(w.Configuration.Name))
	add(InstanceAttribute, d.Instance)
	always := localAttributes
	if w.Node == "" {
		always = sharedAttributes
	}
	for _, name := range slices.Concat(always, slices.Sorted(maps.Keys(d.Attributes))) {
		add(name, d.Attributes[name])
	}
	return attributes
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
	type numbered struct {
		Slot
		number int
	}
	var all []numbered
	for _, d := range devices {
		attributes := w.describe(d)
		for _, number := range d.slots() {
			all = append(all, numbered{Slot{SlotName(d.Digest, number), attributes}, number})
		}
	}
	slices.SortFunc(all, func(a, b numbered) int { return cmp.Or(cmp.Compare(a.number, b.number), cmp.Compare(a.Name, b.Name)) })
	slots := make([]Slot, len(all))
	for i := range all {
		slots[i] = all[i].Slot
	}
	return slots
}
