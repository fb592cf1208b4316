package suggest

import (
	"fmt"
	"slices"
	"strings"

	"github.com/petiole/petiole/internal/discovery/host/sysfs"
	"github.com/petiole/petiole/internal/discovery/scan/unit"
)

const (
	maxSerialBytes = 256

	noteNoSerial = "it has no serial number, so any other of its model will match too"
	noteSocket   = "another unit looks the same, so the rule names this one's socket: keep it plugged in there"
)

// IsIDs reports whether word is like 10c4:ea60.
func IsIDs(word string) bool {
	return len(word) == 9 && word[4] == ':' && strings.Trim(word[:4]+word[5:], "0123456789abcdefABCDEF") == ""
}

// ForAbsent is for a USB unit of which only the ids are known.
func ForAbsent(ids string) Suggestion {
	ids = strings.ToLower(ids)
	suggestion := forModel(ids, "")
	suggestion.Device = "USB units with the ids " + ids
	if suggestion.Name == "" {
		suggestion.Name = "usb-" + ids
	}
	suggestion.Notes = append(suggestion.Notes,
		"none is plugged into this machine, so the rule matches every unit of the model; with --node, it can be exact")
	return suggestion
}

// forModel matches whole units. narrower is further keys, each after a comma.
func forModel(ids, narrower string) Suggestion {
	suggestion := Suggestion{Handler: "udev", Details: "usb:\n", Variable: "UDEV_DEVNODE", HasFile: true}
	all := []string{ids}
	if shifter, ok := unit.ShifterOf(ids); ok {
		all, suggestion.Name = shifter.IDs, shifter.Short
		suggestion.Notes = []string{"its ids change when a program loads its firmware, so both are listed"}
	}
	for _, each := range all {
		vendor, product, _ := strings.Cut(each, ":")
		suggestion.Details += fmt.Sprintf("- {vendor: %q, product: %q%s}\n", vendor, product, narrower)
	}
	return suggestion
}

func idsOf(e *sysfs.Entry) string { return e.USB.Vendor + ":" + e.USB.Product }

func forWholeUSB(host *unit.Host, top *sysfs.Entry) Suggestion {
	models, serial, narrower := []string{idsOf(top)}, "", ""
	if shifter, ok := unit.ShifterOf(idsOf(top)); ok {
		models = shifter.IDs // Its serial number is the firmware's too.
	} else if top.USB.Serial != "" && len(host.Value(top, "serial")) <= maxSerialBytes {
		serial = host.Value(top, "serial")
		narrower = fmt.Sprintf(", serial: %q", string([]rune(serial)))
	}
	twinned := slices.ContainsFunc(host.All, func(other *sysfs.Entry) bool {
		return other != top && other.USB != nil && slices.Contains(models, idsOf(other)) && (serial == "" || other.USB.Serial == top.USB.Serial)
	})
	if twinned {
		narrower += fmt.Sprintf(", port: %q", host.Place(top).Port)
	}
	suggestion := forModel(idsOf(top), narrower)
	suggestion.judge(serial, twinned)
	return suggestion
}

// judge says how far the rule for a USB unit can be trusted.
func (s *Suggestion) judge(serial string, twinned bool) {
	s.Anonymous = twinned || serial == "" || isFactorySerial(serial)
	switch {
	case twinned:
		s.Notes = append(s.Notes, noteSocket)
	case serial == "":
		s.Notes = append(s.Notes, noteNoSerial)
	case s.Anonymous:
		s.Notes = append(s.Notes, fmt.Sprintf("the serial number %q looks like a factory default, so others of its model may match too", serial))
	}
}

// isFactorySerial knows 0001, 00000000 and 0123456789ABCDEF.
func isFactorySerial(serial string) bool {
	counted := strings.TrimLeft(strings.ToUpper(serial), "0")
	return slices.ContainsFunc([]string{"123456789ABCDEF", "1234567890ABCDEF"}, func(run string) bool { return strings.HasPrefix(run, counted) })
}
