// Package sysfstest builds a host root (sys, dev and run/udev/data) and plugs devices into it.
package sysfstest

import (
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
)

// Entry is one directory of sysfs, as in testdata/inputs/devices.json.
type Entry struct {
	// Device labels the entries that are plugged together.
	Device     string            `json:"device"`
	Devpath    string            `json:"devpath"`
	Subsystem  string            `json:"subsystem"`
	Driver     string            `json:"driver"`
	Devnode    string            `json:"devnode"`
	Major      int               `json:"major"`
	Minor      int               `json:"minor"`
	Attrs      map[string]string `json:"attrs"`
	Properties map[string]string `json:"properties"`
	Tags       []string          `json:"tags"`
	Symlinks   []string          `json:"symlinks"`
	// Links are further links in the entry's directory, such as iommu_group, to paths below /sys.
	Links map[string]string `json:"links"`
}

// Entries lists parents before their children. Its methods return changed copies.
type Entries []Entry

// Input returns the path of a file in testdata/inputs, from anywhere in the repository.
func Input(tb testing.TB, name string) string {
	tb.Helper()
	directory, err := os.Getwd()
	for ; err == nil && directory != filepath.Dir(directory); directory = filepath.Dir(directory) {
		if _, err := os.Stat(filepath.Join(directory, "go.mod")); err == nil {
			return filepath.Join(directory, "testdata", "inputs", name)
		}
	}
	tb.Fatalf("cannot find the repository's root: %v", err)
	return ""
}

// Sample returns testdata/inputs/devices.json. The label "host" has the controllers and root hubs.
func Sample(tb testing.TB) Entries {
	tb.Helper()
	var entries Entries
	content, err := os.ReadFile(Input(tb, "devices.json"))
	if err == nil {
		err = json.Unmarshal(content, &entries)
	}
	if err != nil {
		tb.Fatal(err)
	}
	return entries
}

// Virtual returns count one-node devices of a subsystem, from /dev/<subsystem><first> on. Each is
// labelled with its name.
func Virtual(subsystem string, major, first, count int) Entries {
	var entries Entries
	for n := first; n < first+count; n++ {
		name := subsystem + strconv.Itoa(n)
		entries = append(entries, Entry{
			Device: name, Devpath: "/devices/virtual/" + subsystem + "/" + name, Subsystem: subsystem,
			Devnode: "/dev/" + name, Major: major, Minor: n,
		})
	}
	return entries
}

// Only keeps the entries with the given labels.
func (es Entries) Only(labels ...string) Entries {
	return slices.DeleteFunc(slices.Clone(es), func(e Entry) bool { return !slices.Contains(labels, e.Device) })
}

// Without drops the entries with the given labels.
func (es Entries) Without(labels ...string) Entries {
	return slices.DeleteFunc(slices.Clone(es), func(e Entry) bool { return slices.Contains(labels, e.Device) })
}

// Edit calls change on a deep copy of each entry.
func (es Entries) Edit(change func(*Entry)) Entries {
	out := slices.Clone(es)
	for i := range out {
		e := &out[i]
		e.Attrs, e.Properties, e.Links = clone(e.Attrs), clone(e.Properties), clone(e.Links)
		e.Tags, e.Symlinks = slices.Clone(e.Tags), slices.Clone(e.Symlinks)
		change(e)
	}
	return out
}

func clone(m map[string]string) map[string]string {
	out := map[string]string{}
	maps.Copy(out, m)
	return out
}

// Labelled gives all entries one label.
func (es Entries) Labelled(label string) Entries { return es.Edit(func(e *Entry) { e.Device = label }) }

// Renumber changes a kernel name, such as ttyUSB0 to ttyUSB7, and the minor number with it.
func (es Entries) Renumber(from, to string) Entries {
	return es.Edit(func(e *Entry) {
		names := strings.Split(e.Devpath, "/")
		for i, name := range names {
			if name == from {
				names[i] = to
			}
		}
		e.Devpath = strings.Join(names, "/")
		if path.Base(e.Devnode) == from {
			e.Devnode = path.Join(path.Dir(e.Devnode), to)
			e.Minor += number(to) - number(from)
		}
	})
}

func number(name string) (sum int) {
	for _, digits := range strings.FieldsFunc(name, func(r rune) bool { return r < '0' || r > '9' }) {
		n, _ := strconv.Atoi(digits)
		sum += n
	}
	return sum
}

// Readdress gives a USB unit the device number that a re-plug would.
func (es Entries) Readdress(devnum int) Entries {
	return es.Edit(func(e *Entry) {
		if bus := number(e.Attrs["busnum"]); bus > 0 {
			e.Attrs["devnum"] = strconv.Itoa(devnum)
			e.Properties["BUSNUM"], e.Properties["DEVNUM"] = fmt.Sprintf("%03d", bus), fmt.Sprintf("%03d", devnum)
			e.Devnode, e.Minor = fmt.Sprintf("/dev/bus/usb/%03d/%03d", bus, devnum), (bus-1)*128+devnum-1
		}
	})
}

// Move puts the one USB unit in es into another port, such as 1-8 or 1-2.4, with a new device number.
func (es Entries) Move(port string, devnum int) Entries {
	unit := es[0].Devpath
	old := path.Base(unit)
	oldBus, oldChain, _ := strings.Cut(old, "-")
	controller, _, _ := strings.Cut(unit, "/usb"+oldBus+"/")
	bus, chain, _ := strings.Cut(port, "-")
	moved := controller + "/usb" + bus
	for i, r := range port + "." {
		if r == '.' {
			moved += "/" + port[:i]
		}
	}
	return es.Edit(func(e *Entry) {
		if e.Devpath == unit {
			e.Attrs["busnum"], e.Attrs["devpath"] = bus, chain
		}
		e.Devpath = moved + strings.ReplaceAll(strings.TrimPrefix(e.Devpath, unit), "/"+old+":", "/"+port+":")
		for i, link := range e.Symlinks {
			e.Symlinks[i] = strings.Replace(link, "-usb-0:"+oldChain+":", "-usb-0:"+chain+":", 1)
		}
	}).Readdress(devnum)
}

// WithSerial replaces the serial number of the one USB unit in es, which must have one.
func (es Entries) WithSerial(serial string) Entries {
	old := es[0].Attrs["serial"]
	return es.Edit(func(e *Entry) {
		if e.Attrs["serial"] == old {
			e.Attrs["serial"] = serial
		}
		for _, key := range []string{"ID_SERIAL", "ID_SERIAL_SHORT"} {
			if value, ok := e.Properties[key]; ok {
				e.Properties[key] = strings.Replace(value, old, serial, 1)
			}
		}
		for i, link := range e.Symlinks {
			e.Symlinks[i] = strings.Replace(link, "_"+old, "_"+serial, 1)
		}
	})
}
