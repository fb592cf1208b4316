package sysfs

import (
	"fmt"
	"maps"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/petiole/petiole/internal/discovery/host/hostfs"
)

var unitName = regexp.MustCompile(`^\d+-[\d.]+$`)

// Scan compares the whole index with the disk. After an error, in Scan or Refresh, the Changes still
// hold, but the index is not to be trusted until a Scan succeeds.
func (x *Index) Scan() (Changes, error) {
	x.version++
	listed := x.list()
	for devpath := range x.paths {
		listed[devpath] = true
	}
	x.putAll(listed, "")
	x.suspects = nil
	return x.finish()
}

// Refresh reads again what is at and around devpaths. Its cost does not depend on the rest of sysfs.
func (x *Index) Refresh(devpaths []string) (Changes, error) {
	x.version++
	done := map[string]bool{}
	for len(devpaths) > 0 {
		slices.Sort(devpaths)
		for _, devpath := range devpaths {
			if top := x.scope(devpath); !done[top] {
				done[top] = true
				x.sync(top)
			}
		}
		devpaths, x.suspects = x.suspects, nil
	}
	return x.finish()
}

func (x *Index) finish() (Changes, error) {
	if len(x.changes.Removed) > 0 {
		x.mounted()
	}
	changes, err := x.changes, x.failure
	x.changes, x.failure = Changes{}, nil
	changes.Touched = slices.DeleteFunc(changes.Touched, (*Entry).Gone)
	if err != nil {
		return changes, fmt.Errorf("cannot read the host's sysfs: %w", err)
	}
	return changes, nil
}

func (x *Index) mounted() {
	if _, err := os.Stat(x.local(devices) + "/."); err != nil {
		x.fail(err)
	}
}

func (x *Index) names(dir string) []string {
	names, err := hostfs.Names(x.local(dir))
	if err != nil && !vanished(err) {
		x.fail(err)
	}
	return names
}

// list finds the devices by the links of their classes and buses, which is far quicker than a walk.
func (x *Index) list() map[string]bool {
	x.mounted()
	var dirs []string
	for _, class := range x.names("/class") {
		dirs = append(dirs, "/class/"+class)
	}
	if _, err := os.Stat(x.local("/class")); err != nil {
		x.fail(err)
	}
	for _, bus := range x.names("/bus") {
		dirs = append(dirs, "/bus/"+bus+"/devices")
	}
	listed := make(map[string]bool, len(x.paths))
	for _, dir := range dirs {
		for _, name := range x.names(dir) {
			if devpath := x.follow(dir + "/" + name); devpath != "" {
				listed[devpath] = true
			}
		}
	}
	return listed
}

// follow returns the devpath that a link in sysfs leads to, or "".
func (x *Index) follow(link string) string {
	target := x.link(x.local(link))
	if target == "" {
		return ""
	}
	devpath := path.Join(parentOf(link), target)
	if path.IsAbs(target) { // Only in a copy of sysfs.
		devpath = path.Clean(strings.TrimPrefix(strings.TrimPrefix(target, x.local("")), "/sys"))
	}
	if !strings.HasPrefix(devpath, devices+"/") {
		return ""
	}
	return devpath
}

// putAll puts devpaths, and the directories between them and above, parents first.
func (x *Index) putAll(devpaths map[string]bool, above string) {
	for _, devpath := range slices.Collect(maps.Keys(devpaths)) {
		for dir := parentOf(devpath); len(dir) > max(len(devices), len(above)) && !devpaths[dir]; dir = parentOf(dir) {
			devpaths[dir] = true
		}
	}
	for _, devpath := range slices.Sorted(maps.Keys(devpaths)) {
		if x.failure != nil {
			return
		}
		if e, changed := x.put(devpath); changed && e != nil {
			x.touch(e)
		}
	}
}

// scope returns the top of what must be read again after a hint about devpath: the highest ancestor that
// has come or gone unnoticed, or else its USB unit, whose parts come and go together.
func (x *Index) scope(devpath string) string {
	top, inUnit := devpath, false
	for dir := devpath; len(dir) > len(devices); dir = parentOf(dir) {
		known := x.paths[dir]
		_, err := os.Lstat(x.local(dir) + "/uevent")
		switch {
		case (known != nil) != (err == nil), known != nil && known.USB != nil && !inUnit:
			top = dir
		case known != nil && (inUnit || known.Unit() == nil):
			return top
		}
		inUnit = inUnit || known != nil && known.USB != nil || known == nil && unitName.MatchString(path.Base(dir))
	}
	return top
}

func (x *Index) sync(top string) {
	known := x.paths[top]
	e, _ := x.put(top)
	if e == nil {
		return
	}
	if e != known || e.USB != nil {
		// Known units below a hub are skipped: each has events of its own.
		own := func(at *Entry) bool { return at == nil || at == e || at.USB == nil }
		below := map[string]bool{}
		e.Walk(func(at *Entry) bool {
			if at != e && own(at) {
				below[at.Path] = true
			}
			return own(at)
		})
		x.walk(top, below, own)
		x.putAll(below, top)
	}
	x.touch(e)
}

func (x *Index) walk(dir string, found map[string]bool, enter func(*Entry) bool) {
	children, err := os.ReadDir(x.local(dir))
	if err != nil && !vanished(err) {
		x.fail(err)
	}
	for _, child := range children {
		switch name := child.Name(); {
		case name == "subsystem" && !child.IsDir():
			if x.paths[dir] == nil {
				found[dir] = true
			}
		case child.IsDir() && name != "power" && enter(x.paths[dir+"/"+name]):
			x.walk(dir+"/"+name, found, enter)
		}
	}
}

// Locate returns the devpaths that a file of the udev database is about, or was until now.
func (x *Index) Locate(record string) []string {
	var links, devpaths []string
	known := x.records[record]
	if known != nil {
		devpaths = append(devpaths, known.Path)
	}
	switch {
	case strings.HasPrefix(record, "c"):
		links = []string{"/dev/char/" + record[1:]}
	case strings.HasPrefix(record, "b"):
		links = []string{"/dev/block/" + record[1:]}
	case strings.HasPrefix(record, "+"):
		subsystem, name, _ := strings.Cut(record[1:], ":")
		links = []string{"/bus/" + subsystem + "/devices/" + name, "/class/" + subsystem + "/" + name}
	}
	for _, link := range links {
		if devpath := x.follow(link); devpath != "" {
			devpaths = append(devpaths, devpath)
		}
	}
	return devpaths
}

// Recorded reports whether the udev database has the file.
func (x *Index) Recorded(record string) bool { return x.exists(DatabasePath + "/" + record) }

func (x *Index) exists(hostPath string) bool {
	_, err := os.Stat(x.root.Local(hostPath))
	return err == nil
}
