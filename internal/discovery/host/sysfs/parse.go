package sysfs

import (
	"path"
	"slices"
	"strings"

	"github.com/petiole/petiole/internal/base/text"
)

const maxTextBytes = 256

// Record is what udevd has learnt about a device.
type Record struct {
	// Links are clean paths below /dev.
	Links      []string
	Tags       []string
	Properties map[string]string
}

// ParseRecord reads a file of the udev database, and skips what it does not know.
func ParseRecord(content string) *Record {
	record := &Record{Properties: map[string]string{}}
	for line := range strings.Lines(content) {
		kind, value, _ := strings.Cut(strings.TrimRight(line, "\r\n"), ":")
		switch kind {
		case "S":
			if link := devPath(value); link != "" {
				record.Links = append(record.Links, link)
			}
		case "G", "Q":
			record.Tags = append(record.Tags, value)
		case "E":
			if key, value, ok := strings.Cut(value, "="); ok {
				record.Properties[key] = value
			}
		}
	}
	slices.Sort(record.Links)
	slices.Sort(record.Tags)
	record.Tags = slices.Compact(record.Tags)
	return record
}

// field returns the value of key in a uevent file. The first wins: later lines may come from a
// name that the device chose.
func field(uevent, key string) (string, bool) {
	for line := range strings.Lines(uevent) {
		if len(line) > len(key) && line[len(key)] == '=' && strings.HasPrefix(line, key) {
			return strings.TrimRight(line[len(key)+1:], "\r\n"), true
		}
	}
	return "", false
}

// devPath returns a name as a path below /dev, or "" if it would lead elsewhere.
func devPath(name string) string {
	full := path.Join("/dev", strings.TrimPrefix(name, "/dev/"))
	if !strings.HasPrefix(full, "/dev/") || strings.ContainsRune(full, 0) {
		return ""
	}
	return full
}

// tidy makes a string from a device fit for a variable and a terminal.
func tidy(value string) string { return text.Cut(text.Printable(trim(value)), maxTextBytes) }

func trim(value string) string { return strings.Trim(value, " \t\r\n\x00") }
