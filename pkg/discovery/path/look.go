package path

import (
	"cmp"
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/petiole/petiole/internal/base/text"
	"github.com/petiole/petiole/internal/discovery/host/hostfs"
	"github.com/petiole/petiole/internal/discovery/host/sysfs"
	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/discovery"
)

const (
	maxLines     = 5
	maxLineBytes = 400
)

// look is one reading of the host for one Configuration.
type look struct {
	walker
	query
	result discovery.Result
	// These keep a device from being offered twice.
	takenPorts, takenTargets map[string]bool

	index *sysfs.Index
	// A device file keeps its facts for as long as it is the same file.
	facts, earlierFacts map[string]facts
}

func newLook(root hostfs.Root, q query, earlier map[string]facts) *look {
	return &look{
		walker:     walker{root: root, interests: map[string]*interest{}},
		query:      q,
		takenPorts: map[string]bool{}, takenTargets: map[string]bool{},
		facts: map[string]facts{}, earlierFacts: earlier,
	}
}

func (l *look) run() discovery.Result {
	for _, g := range l.groups {
		if err := l.addGroup(g); err != nil {
			return discovery.Result{Err: err}
		}
	}
	if len(l.result.Devices) > 0 {
		l.result.Misses = nil
	}
	return l.result
}

func (l *look) addGroup(g group) error {
	// A lone glob must match anyway. Its devices are then identified by name, not by position.
	if lone := g[0]; len(g) == 1 && isGlob(lone.pattern) {
		lone.optional = false
		g = group{lone}
	}
	found := make([][]match, len(g))
	// There are as many devices as the longest list has matches, unless a required path runs out first.
	most, mostRequired, supply := 0, 0, api.MaxDevices+1
	for i, w := range g {
		var err error
		found[i], err = l.find(w)
		if err != nil {
			return err
		}
		most = max(most, len(found[i]))
		if !w.optional {
			mostRequired, supply = max(mostRequired, len(found[i])), min(supply, w.supply(found[i]))
		}
	}
	for n := range min(cmp.Or(mostRequired, most), supply) {
		if err := l.addDevice(g, found, n); err != nil {
			return err
		}
		if len(l.result.Devices) > api.MaxDevices {
			return fmt.Errorf("more than %d devices match; narrow the paths", api.MaxDevices)
		}
	}
	return nil
}

func (w pathSpec) supply(matches []match) int { return len(matches) * min(w.limit, api.MaxDevices+1) }

// find returns the usable matches of w, and notes why there is none.
func (l *look) find(w pathSpec) ([]match, error) {
	matches, err := l.expand(w.pattern)
	if err != nil {
		return nil, err
	}
	var usable, directories []match
	why := "nothing on this host matches " + w.pattern
	for _, m := range matches {
		switch {
		case m.info == nil && (m.target == "/dev" || m.target == "/sys"):
			return nil, fmt.Errorf("the host's %s is not at %s", m.target, l.root.Local(m.target))
		case m.info == nil && l.mayBeUnmounted(m.target):
			if w.mount && !w.optional && !isGlob(w.pattern) {
				usable = append(usable, m) // The container runtime sees the whole host, and will find it.
				continue
			}
			why = fmt.Sprintf("%s cannot be checked, as the agent does not see the host's %s; mount it below %s",
				w.pattern, m.target, l.root.Local("/"))
			note(&l.result.Warnings, why)
		case m.info == nil && !strings.HasPrefix(m.name+"/", m.target+"/"):
			why = fmt.Sprintf("%s leads to %s, which does not exist", m.name, m.target)
		case m.info == nil:
			why = fmt.Sprintf("nothing on this host matches %s: there is no %s", w.pattern, m.target)
		case w.mount, l.isDeviceFile(m.info.Mode()), m.info.IsDir() && !isGlob(w.pattern):
			usable = append(usable, m)
		case m.info.IsDir() && strings.HasPrefix(m.target, "/dev/"):
			directories = append(directories, m)
			why = m.name + " is a directory without device files"
		default:
			why = m.name + " is not a device file; for a file or a directory, use type: Mount"
		}
	}
	// Beside device files, a directory is a stray match: /dev/vfio/* must not grant all that is in /dev/vfio/devices.
	if len(usable) == 0 {
		usable, err = l.withDeviceFiles(directories)
		if err != nil {
			return nil, err
		}
	}
	if len(usable) == 0 {
		note(&l.result.Misses, why)
	}
	return usable, nil
}

func (l *look) isDeviceFile(mode fs.FileMode) bool {
	return mode&fs.ModeDevice != 0 || mode.IsRegular() && l.isCopy()
}

func (l *look) withDeviceFiles(directories []match) (usable []match, err error) {
	for _, dir := range directories {
		dir.inside, err = l.firstDeviceFile(dir.target)
		if err != nil {
			return nil, err
		}
		if dir.inside != nil {
			usable = append(usable, dir)
		}
	}
	return usable, nil
}

// firstDeviceFile returns nil if a container would get nothing from dir. Runtimes skip the links in it.
func (l *look) firstDeviceFile(dir string) (*match, error) {
	children, err := l.below(dir, []string{"*"})
	if err != nil {
		return nil, err
	}
	for _, child := range children {
		switch {
		case child.info == nil || child.name != child.target:
		case l.isDeviceFile(child.info.Mode()):
			return &child, nil
		case child.info.IsDir():
			if file, err := l.firstDeviceFile(child.target); file != nil || err != nil {
				return file, err
			}
		}
	}
	return nil, nil
}

func note(lines *[]string, line string) {
	line = text.Printable(text.Cut(line, maxLineBytes))
	if len(*lines) < maxLines && !slices.Contains(*lines, line) {
		*lines = append(*lines, line)
	}
}

// mayBeUnmounted reports whether a missing path may only be missing from the agent's view of the host.
func (l *look) mayBeUnmounted(missing string) bool {
	if dir := path.Dir(missing); dir != "/" && dir != "/run" || missing == "/run/udev" {
		return false
	}
	_, err := os.Stat(l.root.Local("/proc/self")) // It exists only if the host's whole file system is mounted.
	return err != nil
}

// isCopy reports whether the root is a copy of a host, in which plain files stand for device files.
func (l *look) isCopy() bool {
	info, err := os.Stat(l.root.Local("/dev/null"))
	return err != nil || info.Mode().IsRegular()
}

func (l *look) addDevice(g group, found [][]match, n int) error {
	device := discovery.Device{Properties: map[string]string{}}
	var names, targets []string
	var main *match
	var required []match
	inContainer := map[string]bool{}
	for i, w := range g {
		if n >= w.supply(found[i]) {
			continue
		}
		m := found[i][n%len(found[i])]
		m.mount = w.mount
		if !w.optional {
			names, targets = append(names, m.name), append(targets, m.known())
			required = append(required, m)
		}
		place := w.inContainer(m.name)
		if inContainer[place] {
			continue
		}
		inContainer[place] = true
		device.Properties["DEVICE_PATH"] = cmp.Or(device.Properties["DEVICE_PATH"], place)
		if w.mount {
			device.Mounts = append(device.Mounts, discovery.Mount{HostPath: m.name, ContainerPath: place, ReadOnly: w.readOnly})
			continue
		}
		device.Nodes = append(device.Nodes, m.deviceFile("path"+strconv.Itoa(i), place, w.permissions))
		main = cmp.Or(main, &m)
	}
	if names == nil { // An ID must not change when an optional path comes or goes.
		names = []string{g[0].pattern + "#" + strconv.Itoa(n)}
		targets = names
	}
	device.ID = strings.Join(names, ",")
	device.Identity.Port = device.ID
	target := strings.Join(targets, ",")
	taken := l.takenTargets[target] || l.takenPorts[device.ID]
	l.takenTargets[target] = true
	if taken {
		return nil
	}
	l.takenPorts[device.ID] = true
	if main != nil {
		if err := l.addFacts(&device, *main); err != nil {
			return err
		}
	}
	if l.describe && device.Attributes == nil {
		device.Attributes = sysfs.BareAttributes(device.ID)
	}
	if err := l.identify(&device, required); err != nil {
		return err
	}
	l.result.Devices = append(l.result.Devices, device)
	return nil
}

func (m match) known() string {
	if m.info == nil {
		return m.name
	}
	return m.target
}

func (m match) deviceFile(role, containerPath, permissions string) discovery.Node {
	file := discovery.Node{Role: role, Path: m.target, Permissions: permissions, Common: m.info.IsDir()}
	if !file.Common {
		file.Mode = hostfs.Mode(m.info)
	}
	if containerPath != m.target {
		file.ContainerPath = containerPath
	}
	if m.name != m.target && !file.Common {
		file.StablePath = m.name // A configured link stands for the device, wherever it points later.
	}
	return file
}
