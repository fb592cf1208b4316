package sysfs

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"strings"
	"syscall"

	"github.com/petiole/petiole/internal/discovery/host/hostfs"
)

// Reader reads what the index leaves out. It remembers all that it reads, so it is for one short pass.
type Reader struct {
	index   *Index
	files   map[fileKey]fileValue
	records map[*Entry]*Record
	present map[string]bool
	err     error

	devFiles []string
	listed   map[string]bool
}

type fileKey struct {
	entry *Entry
	name  string
}

type fileValue struct {
	text    string
	present bool
}

// Reader starts a pass.
func (x *Index) Reader() *Reader {
	return &Reader{index: x, files: map[fileKey]fileValue{}, records: map[*Entry]*Record{}, present: map[string]bool{}}
}

// Err is set if a value seemed absent only because this process could not read it.
func (r *Reader) Err() error { return r.err }

// Attr returns an attribute without its padding. As in udev, a link reads as its target's name.
func (r *Reader) Attr(e *Entry, name string) (string, bool) {
	key := fileKey{e, name}
	value, known := r.files[key]
	if known {
		return value.text, value.present
	}
	local := r.index.local(e.Path) + "/" + name
	content, err := hostfs.Read(local, r.index.buffer[:maxAttributeBytes])
	switch {
	case err == nil:
		value = fileValue{trim(string(content)), true}
	case exhausted(err):
		r.err = fmt.Errorf("cannot read the host's sysfs: %w", err)
	case errors.Is(err, syscall.EISDIR):
		value.text = r.Link(e, name)
		value.present = value.text != ""
	}
	r.files[key] = value
	return value.text, value.present
}

func (r *Reader) attr(e *Entry, name string) string {
	value, _ := r.Attr(e, name)
	return value
}

// Link returns the last part of the target of one of the entry's links, or "".
func (r *Reader) Link(e *Entry, name string) string {
	target, err := os.Readlink(r.index.local(e.Path) + "/" + name)
	if err != nil {
		return ""
	}
	return path.Base(target)
}

// Record returns the entry's record in the udev database, or nil.
func (r *Reader) Record(e *Entry) *Record {
	record, known := r.records[e]
	if known || e.record == "" || !r.HasDatabase() {
		return record
	}
	content, err := hostfs.Read(r.index.root.Local(DatabasePath+"/"+e.record), r.index.buffer)
	if err == nil {
		record = ParseRecord(string(content))
	} else if exhausted(err) {
		r.err = fmt.Errorf("cannot read the udev database: %w", err)
	}
	r.records[e] = record
	return record
}

// Property returns what udev calls ENV{key}.
func (r *Reader) Property(e *Entry, key string) (string, bool) {
	known := func(value string) (string, bool) { return value, value != "" }
	switch key {
	case "DEVPATH":
		return known(e.Path)
	case "SUBSYSTEM":
		return known(e.Subsystem)
	case "DRIVER":
		return known(e.Driver)
	case "DEVTYPE":
		return known(e.Type)
	case "DEVNAME":
		return known(e.DeviceFile)
	}
	if record := r.Record(e); record != nil {
		if key == "DEVLINKS" {
			return known(strings.Join(record.Links, " "))
		}
		if (key == "TAGS" || key == "CURRENT_TAGS") && len(record.Tags) > 0 {
			return known(":" + strings.Join(record.Tags, ":") + ":")
		}
		if value, ok := record.Properties[key]; ok {
			return trim(value), true
		}
	}
	value, ok := field(r.attr(e, "uevent"), key)
	return trim(value), ok
}

// HasDatabase reports whether the udev database is there and open to this process.
func (r *Reader) HasDatabase() bool { return r.exists(DatabasePath+"/.", os.Stat) }

// UdevRuns reports whether a udevd will write records for new devices. Its socket may be a
// link to a directory that the agent does not mount, so the link is not followed.
func (r *Reader) UdevRuns() bool { return r.exists("/run/udev/control", os.Lstat) }

// UdevBusy reports whether udevd has events left, which may yet load a driver.
func (r *Reader) UdevBusy() bool { return r.exists("/run/udev/queue", os.Stat) }

func (r *Reader) exists(hostPath string, stat func(string) (fs.FileInfo, error)) bool {
	if _, known := r.present[hostPath]; !known {
		_, err := stat(r.index.root.Local(hostPath))
		r.present[hostPath] = err == nil
	}
	return r.present[hostPath]
}

// Access returns the numeric group and the mode of the entry's device file. missing is true if /dev lacks the
// device file of a device that is still there.
func (r *Reader) Access(e *Entry) (group, mode string, missing bool) {
	info, err := os.Lstat(r.index.root.Local(e.DeviceFile))
	if err != nil {
		return "", "", hostfs.Absent(err) && r.index.exists("/sys"+e.Path+"/dev")
	}
	return hostfs.Group(info), hostfs.Mode(info), false
}

// Attachment returns the raw device file of the USB unit that e is part of, or "" if the host has none.
// The kernel gives that device file the next number at each plug.
func (r *Reader) Attachment(e *Entry) string {
	if unit := e.Unit(); unit != nil && unit.DeviceFile != "" && r.index.exists(unit.DeviceFile) {
		return unit.DeviceFile
	}
	return ""
}
