package path

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/petiole/petiole/internal/discovery/details"
	"github.com/petiole/petiole/pkg/discovery"
)

const (
	maxPaths      = 1_000
	maxGroupPaths = 256
	maxPathBytes  = 1024
)

// The keys follow generic-device-plugin's, so that its groups can be pasted.
type settings struct {
	Paths       []pathSettings  `yaml:"paths"`
	Groups      []groupSettings `yaml:"groups"`
	Permissions details.Text    `yaml:"permissions"`
}

type groupSettings struct {
	details.Position
	Paths []pathSettings      `yaml:"paths"`
	Count *int                `yaml:"count"`
	USB   []map[string]string `yaml:"usb"`
}

type pathSettings struct {
	details.Position
	Path          details.Text `yaml:"path,short"`
	ContainerPath details.Text `yaml:"containerPath"`
	MountPath     details.Text `yaml:"mountPath"`
	Permissions   details.Text `yaml:"permissions"`
	Type          details.Text `yaml:"type"`
	ReadOnly      bool         `yaml:"readOnly"`
	Optional      bool         `yaml:"optional"`
	Limit         *int         `yaml:"limit"`
}

// query is what one Configuration asks for.
type query struct {
	groups   []group
	describe bool
}

// group is the paths that go into one device.
type group []pathSpec

// pathSpec is one path of a group.
type pathSpec struct {
	pattern string
	// containerPath is a directory if it ends in a slash.
	containerPath, permissions string
	mount, readOnly, optional  bool
	// limit is how many devices may share one match.
	limit int
}

func parse(r *details.Reader, request discovery.Request) query {
	s := details.Read[settings](r, request.Details)
	if s.Paths == nil && s.Groups == nil {
		r.Failf(details.Position{}, "paths or groups is required")
	}
	permissions := r.Permissions(s.Permissions)
	var groups []group
	for i, written := range s.Paths {
		groups = append(groups, group{written.read(r, fmt.Sprintf("paths[%d]", i), permissions)})
	}
	total := len(groups)
	for i, written := range s.Groups {
		groups = append(groups, written.read(r, fmt.Sprintf("groups[%d]", i), permissions))
		total += len(written.Paths)
	}
	if i := slices.IndexFunc(s.Groups, func(g groupSettings) bool { return g.Count != nil }); i >= 0 {
		r.Warnf(s.Groups[i].Position, "count is ignored; set spec.capacity to %d instead", *s.Groups[i].Count)
	}
	if total > maxPaths {
		r.Failf(details.Position{}, "there are %d paths; the limit is %d", total, maxPaths)
	}
	if total == 0 {
		r.Warnf(details.Position{}, "there are no paths, so no device will be found")
	}
	return query{groups: groups, describe: request.Describe}
}

func (s groupSettings) read(r *details.Reader, name, permissions string) group {
	if len(s.USB) > 0 {
		r.Failf(s.Position, `%s has usb; for USB ids use the handler "udev"`, name)
	}
	if len(s.Paths) == 0 || len(s.Paths) > maxGroupPaths {
		r.Failf(s.Position, "%s needs paths, from 1 to %d of them", name, maxGroupPaths)
		return nil
	}
	var g group
	for i, written := range s.Paths {
		w := written.read(r, fmt.Sprintf("%s.paths[%d]", name, i), permissions)
		place := w.inContainer(w.pattern)
		if slices.ContainsFunc(g, func(other pathSpec) bool { return other.inContainer(other.pattern) == place }) {
			r.Failf(written.Position, "%s has two paths that would be %s in the container", name, details.Quote(place))
		}
		g = append(g, w)
	}
	return g
}

func (s pathSettings) read(r *details.Reader, name, permissions string) pathSpec {
	kind := strings.ToLower(s.Type.Word())
	w := pathSpec{mount: kind == "mount", readOnly: s.ReadOnly, optional: s.Optional, limit: *cmp.Or(s.Limit, new(1))}
	switch {
	case s.Path.Word() == "":
		r.Failf(s.Position, "%s needs a path", name)
	case kind != "" && kind != "device" && kind != "mount":
		r.Failf(s.Type.Position, "%s.type is %s; it must be Device or Mount", name, details.Quote(s.Type.Value))
	case w.mount && s.Permissions.Value != "":
		r.Failf(s.Permissions.Position, "%s is a mount, and has no permissions; use readOnly", name)
	case !w.mount && w.readOnly:
		r.Failf(s.Position, "%s is a device, and has no readOnly; use permissions: r, or type: Mount", name)
	case s.ContainerPath.Value != "" && s.MountPath.Value != "":
		r.Failf(s.MountPath.Position, "%s has both containerPath and mountPath, which mean the same; keep one", name)
	case w.limit < 1:
		r.Failf(s.Position, "%s.limit is %d; it must be at least 1", name, w.limit)
	}
	w.permissions = permissions
	if s.Permissions.Value != "" {
		w.permissions = r.Permissions(s.Permissions)
	}
	w.pattern = absolute(r, s.Path, name)
	for part := range strings.SplitSeq(w.pattern, "/") {
		if _, err := path.Match(goGlob(part), ""); isGlob(part) && err != nil || strings.Contains(part, "**") {
			r.Failf(s.Path.Position, "%s: %s is not a valid glob; close each [ and use a single * for each directory",
				name, details.Quote(part))
		}
	}
	target := s.ContainerPath
	if target.Value == "" {
		target = s.MountPath
	}
	if target.Word() != "" {
		w.containerPath = absolute(r, target, name+".containerPath")
	}
	if strings.HasSuffix(target.Word(), "/") {
		w.containerPath += "/"
	}
	return w
}

func absolute(r *details.Reader, written details.Text, name string) string {
	value := written.Word()
	switch {
	case len(value) > maxPathBytes:
		r.Failf(written.Position, "%s has %d bytes; the limit is %d", name, len(value), maxPathBytes)
	case !path.IsAbs(value) || path.Clean(value) == "/" || strings.ContainsRune(value, 0) ||
		slices.Contains(strings.Split(value, "/"), ".."):
		r.Failf(written.Position, "%s is %s; it must be an absolute path without .., such as /dev/ttyUSB0", name, details.Quote(value))
	}
	return path.Clean(value)
}

func (w pathSpec) inContainer(name string) string {
	if strings.HasSuffix(w.containerPath, "/") {
		return w.containerPath + path.Base(name)
	}
	return cmp.Or(w.containerPath, name)
}
