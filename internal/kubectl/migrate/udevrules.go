package migrate

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// Akri's grammar.
var (
	termPattern  = regexp.MustCompile(`^(KERNELS?|SUBSYSTEMS?|DRIVERS?|TAGS?|DEVPATH|(ATTRS?|ENV)\{([\w $.*?\[\]|\\/-]+)\})(==|!=)"([^"]*)"`)
	valuePattern = regexp.MustCompile(`^[\w $.*:?\[\]|\\/%{}-]*$`)
	// globStar finds a wildcard that means something else in a regular expression.
	globStar = regexp.MustCompile(`(^|[^.\\])[*?]`)
	hexID    = regexp.MustCompile(`^(0x)?[0-9a-fA-F]+$`)
)

type term struct {
	text, key, name, value string
	negated                bool
}

// isRegex reports whether Akri reads the value as a regular expression.
func (t term) isRegex() bool {
	return t.key == "DRIVER" || strings.HasSuffix(t.key, "S") || t.negated && t.key != "SUBSYSTEM" && t.key != "ATTR"
}

// akriRule is a udev rule as Akri reads it.
type akriRule struct {
	terms []term
	// dropped is the text after a missing comma, which Akri ignores.
	dropped string
	// refusal says why Akri cannot use the rule.
	refusal string
}

func readAsAkri(source string) (rule akriRule) {
	for rest := strings.TrimSpace(source); rest != ""; {
		match := termPattern.FindStringSubmatch(rest)
		if match == nil || !valuePattern.MatchString(match[5]) || strings.HasSuffix(match[5], " ") {
			return akriRule{refusal: "its grammar ends at " + rest}
		}
		t := term{text: match[0], key: match[1], name: match[3], negated: match[4] == "!=", value: match[5]}
		if t.name != "" {
			t.key = match[2]
		}
		if _, err := regexp.Compile(t.value); err != nil && t.isRegex() {
			return akriRule{refusal: t.text + " is no regular expression"}
		}
		if t.key == "DEVPATH" && !t.negated && strings.ContainsAny(t.value, "*?[|") {
			return akriRule{refusal: t.text + " is no existing path"}
		}
		rule.terms, rest = append(rule.terms, t), strings.TrimSpace(rest[len(t.text):])
		after, comma := strings.CutPrefix(rest, ",")
		if !comma {
			rule.dropped = rest
			break
		}
		rest = strings.TrimSpace(after)
		if rest == "" {
			return akriRule{refusal: "it ends in a comma"}
		}
	}
	return rule
}

// differences says how the two systems may differ on a rule that both accept. Whether they do depends on the devices.
func (r akriRule) differences() (all []string) {
	if r.dropped != "" {
		all = append(all, fmt.Sprintf("Akri drops %s, since no comma comes before it; Petiole counts it", r.dropped))
	}
	for _, key := range []string{"ENV", "KERNEL", "SUBSYSTEM"} {
		if len(r.equals(key)) > 1 {
			all = append(all, fmt.Sprintf("Akri needs any one of the %s== terms, Petiole all of them; for either, write a rule for each", key))
		}
	}
	for _, t := range r.terms {
		if difference := t.difference(); difference != "" {
			all = append(all, t.text+" "+difference)
		}
	}
	if r.matchesWithoutFile() {
		all = append(all,
			"it can match an entry without a device file: Akri then hands out an ancestor's, often the raw USB file, and Petiole the files below it")
	}
	return all
}

func (r akriRule) equals(key string) (values []string) {
	for _, t := range r.terms {
		if t.key == key && !t.negated {
			values = append(values, t.value)
		}
	}
	return values
}

// matchesWithoutFile reports whether the rule may match a sysfs entry that has no device file. It knows only the usual cases.
func (r akriRule) matchesWithoutFile() bool {
	if subsystems := r.equals("SUBSYSTEM"); len(subsystems) > 0 {
		return slices.ContainsFunc(subsystems, func(name string) bool {
			return slices.Contains([]string{"sound", "gpio", "input", "usb-serial", "hid", "net", "pci"}, name)
		})
	}
	if kernels := r.equals("KERNEL"); len(kernels) > 0 {
		return slices.ContainsFunc(kernels, func(name string) bool {
			return strings.HasPrefix(name, "ttyUSB") || strings.HasPrefix(name, "card") || strings.HasPrefix(name, "gpiochip")
		})
	}
	return len(r.equals("DRIVER"))+len(r.equals("DRIVERS")) > 0
}

// matchesWholeUnits reports whether the rule has only ids and the like, which fit a unit and all of its parts.
func (r akriRule) matchesWholeUnits() bool {
	return len(r.terms) > 0 && !slices.ContainsFunc(r.terms, func(t term) bool { return t.key != "ATTRS" })
}

func (t term) difference() string {
	choices := strings.Split(t.value, "|")
	wild := strings.ContainsAny(t.value, "*?[")
	fitsUnset := slices.Contains(choices, "") || t.key == "ENV" && slices.ContainsFunc(choices, func(glob string) bool { return strings.Trim(glob, "*") == "" })
	switch {
	case t.key == "DEVPATH" && !t.negated:
		return "filters nothing in Akri, and does in Petiole"
	case fitsUnset && t.negated:
		return "holds in Akri for a device without that value, and fails in Petiole"
	case fitsUnset:
		return "fails in Akri for a device without that value, and holds in Petiole"
	case t.isRegex() && globStar.MatchString(t.value):
		return "is a regular expression in Akri; Petiole reads it as a glob too, which fits more values"
	case t.isRegex() && shadows(choices):
		return "misses its longer choice in Akri, which stops at the first that fits"
	case !t.isRegex() && len(choices) > 1:
		return "has a literal | in Akri, and alternatives in Petiole"
	case !t.isRegex() && t.key == "TAG" && wild:
		return "is literal in Akri, and a glob in Petiole"
	case slices.ContainsFunc(choices, t.misspellsID):
		return "is not spelt as the kernel does, so it never fits in Akri; Petiole ignores the case and 0x"
	case strings.HasPrefix(t.value, " "),
		strings.HasPrefix(t.key, "ATTR") && (t.name == "vendor" || t.name == "model") && !hexID.MatchString(t.value) && !strings.HasSuffix(t.value, "*"):
		return "must include a disk's padding in Akri; Petiole ignores padding"
	}
	return ""
}

// shadows reports whether an alternative is the start of a later one.
func shadows(choices []string) bool {
	for i, short := range choices {
		if slices.ContainsFunc(choices[i+1:], func(long string) bool { return long != short && strings.HasPrefix(long, short) }) {
			return true
		}
	}
	return false
}

// misspellsID knows that sysfs has USB ids in lower case, and PCI ids with 0x too.
func (t term) misspellsID(value string) bool {
	upper, prefixed := value != strings.ToLower(value), strings.HasPrefix(value, "0x")
	switch {
	case !hexID.MatchString(value):
		return false
	case slices.Contains([]string{"idVendor", "idProduct", "bDeviceClass", "bInterfaceClass", "ID_VENDOR_ID", "ID_MODEL_ID"}, t.name):
		return upper || prefixed
	case slices.Contains([]string{"vendor", "device", "class", "subsystem_vendor", "subsystem_device"}, t.name):
		return upper || !prefixed
	}
	return false
}
