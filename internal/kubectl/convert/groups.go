package convert

import (
	"cmp"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/petiole/petiole/internal/discovery/details"
)

var plainPath = regexp.MustCompile(`^/[\w./*?-]*$`)

// scalar writes text so that YAML reads it back as it is, and no terminal obeys it.
func scalar(text string) string {
	if plainPath.MatchString(text) {
		return text
	}
	return strconv.QuoteToASCII(text)
}

// translation builds the lines of discoveryDetails for one device.
type translation struct {
	*report
	device
	lines []string
}

func (t *translation) failAt(p details.Position, format string, args ...any) {
	t.fail(t.from.at(p), "%s: %s", t.Name.Value, fmt.Sprintf(format, args...))
}

func (t *translation) warnAt(p details.Position, format string, args ...any) {
	t.warn(t.from.at(p), "%s: %s", t.Name.Value, fmt.Sprintf(format, args...))
}

func (t *translation) add(indent int, key, value string) {
	t.lines = append(t.lines, strings.Repeat(" ", indent)+key+": "+value)
}

// addIfSet leaves out an empty text.
func (t *translation) addIfSet(indent int, key, text string) {
	if text != "" {
		t.add(indent, key, scalar(text))
	}
}

// capacity is the smallest count, so that no device gets more users than it had.
func (t *translation) capacity() int {
	var counts []int
	for _, g := range t.Groups {
		counts = append(counts, cmp.Or(g.Count, 1))
		if g.Count < 0 {
			t.failAt(g.Position, "count is %d; it must be at least 1", g.Count)
		}
	}
	if t.Count.Value != "" {
		t.warnAt(t.Count.Position, "a count outside a group is left out; move it into the group, or set spec.capacity")
	}
	if slices.Min(counts) != slices.Max(counts) {
		t.warnAt(t.Position, "the groups' counts run from %d to %d, but a Configuration has one capacity, so all get %[1]d",
			slices.Min(counts), slices.Max(counts))
	}
	return max(1, slices.Min(counts))
}

// handler writes the details, and returns the handler's name. It is empty after an error.
func (t *translation) handler() string {
	byPath := slices.ContainsFunc(t.Groups, func(g group) bool { return len(g.Paths) > 0 })
	byUSB := slices.ContainsFunc(t.Groups, func(g group) bool { return len(g.USB) > 0 })
	switch empty := slices.IndexFunc(t.Groups, func(g group) bool { return len(g.Paths)+len(g.USB) == 0 }); {
	case empty >= 0:
		t.failAt(t.Groups[empty].Position, "a group needs paths or usb")
	case byPath && byUSB:
		t.failAt(t.Position,
			"it has both paths and usb, and one resource has one handler; name the USB units by a path, such as /dev/serial/by-id/..., or make two devices")
	case byUSB:
		t.usb()
		return "udev"
	default:
		t.lines = append(t.lines, "groups:")
		for _, g := range t.Groups {
			t.paths(g)
		}
		return "path"
	}
	return ""
}

func (t *translation) usb() {
	t.lines = append(t.lines, "permissions: rw", "usb:")
	for _, g := range t.Groups {
		if len(g.USB) > 1 {
			t.warnAt(g.Position,
				"the group's %d USB entries no longer come together; a pod that needs several units must request that many, or give each a name of its own", len(g.USB))
		}
		for _, unit := range g.USB {
			if strings.TrimSpace(unit.Vendor) == "" || strings.TrimSpace(unit.Product) == "" {
				t.failAt(unit.Position, "a usb entry needs a vendor and a product")
			}
			t.add(0, "- vendor", scalar(unit.Vendor))
			t.add(2, "product", scalar(unit.Product))
			t.addIfSet(2, "serial", unit.Serial)
		}
	}
	t.warnAt(t.Position,
		"each matching USB unit is a device of its own, and a pod gets all its device files, such as a serial port, beside the one in /dev/bus/usb")
}

func isGlob(pattern string) bool { return strings.ContainsAny(pattern, "*?[") }

var (
	// globPart matches what the plugin's globs and the path handler's may read differently.
	globPart = regexp.MustCompile(`(?s)\\.|\*\*+|\[(?:\\.|[^\]\\])*\]`)
	// intricateClass has an escape, which the handler lacks, or a ! that cannot move to its end.
	intricateClass = regexp.MustCompile(`(?s)\\|^\[![-^!]|.\[!|^\[!.*\[\]$`)
)

// ownGlob rewrites one of Go's globs, in which a backslash escapes, ** is *, and [! negates nothing.
func ownGlob(pattern string) (own string, same bool) {
	same = true
	own = globPart.ReplaceAllStringFunc(pattern, func(part string) string {
		switch {
		case part[0] == '*':
			return "*"
		case part[0] == '\\' && isGlob(part):
			return "[" + part[1:] + "]"
		case part[0] == '\\':
			return part[1:]
		case intricateClass.MatchString(part):
			same = false
		case part == "[!]":
			return "!"
		case part[1] == '!':
			return "[" + part[2:len(part)-1] + "!]"
		}
		return part
	})
	return own, same
}

func (t *translation) paths(g group) {
	globs, optional := 0, false
	t.lines = append(t.lines, "- paths:")
	for _, p := range g.Paths {
		optional = optional || p.Optional
		if isGlob(p.Path) {
			globs++
		}
		t.path(p)
	}
	if globs > 1 {
		t.warnAt(g.Position, "the matches of the group's globs are paired in natural order, 2 before 10, which may give other pairs")
	}
	if optional && globs > 0 && len(g.Paths) > 1 {
		t.warnAt(g.Position, "an optional path that has fewer matches than the others does not lower the number of devices; the later ones go without it")
	}
}

func (t *translation) path(p hostPath) {
	mount := strings.EqualFold(strings.TrimSpace(p.Type), "Mount")
	glob, same := ownGlob(p.Path)
	if !same {
		t.failAt(p.Position, "the path handler would read the [ ] in %s differently; write it without \\ and !", p.Path)
	}
	t.add(2, "- path", scalar(glob))
	t.addIfSet(4, "containerPath", p.MountPath)
	t.addIfSet(4, "type", p.Type)
	if p.Permissions != "" && mount {
		t.warnAt(p.Position, "permissions is left out of %s, as it has no effect on a mount; use readOnly", p.Path)
	} else {
		t.addIfSet(4, "permissions", p.Permissions)
	}
	if p.ReadOnly && !mount {
		t.warnAt(p.Position, "readOnly is left out of %s, as it has no effect on a device; use permissions: r", p.Path)
	} else if p.ReadOnly {
		t.add(4, "readOnly", "true")
	}
	if p.Optional {
		t.add(4, "optional", "true")
	}
	if p.Limit != 0 {
		t.add(4, "limit", strconv.Itoa(p.Limit))
	}
	if strings.Contains(p.Path, "[!") {
		t.warnAt(p.Position, "in %s the plugin takes the ! for one of the characters, and so does this; for none of them, write [^", p.Path)
	}
	seen := slices.ContainsFunc([]string{"/dev/", "/sys/", "/run/udev/"}, func(top string) bool {
		return strings.HasPrefix(path.Clean(strings.TrimSpace(p.Path))+"/", top)
	})
	switch {
	case seen || !path.IsAbs(p.Path):
	case mount && !p.Optional && !isGlob(p.Path):
		t.warnAt(p.Position, "the agent cannot see %s, and takes it to exist on every node", p.Path)
	default:
		t.warnAt(p.Position, "the agent cannot see %s, which matches nothing until you mount it into the agent below --host-root", p.Path)
	}
}
