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

func parse(request discovery.Request, mode details.Mode) ([]group, []error, error) {
	s, warnings, err := details.Decode[settings](request.Details, mode)
	if err != nil {
		return nil, warnings, err
	}
	if s.Paths == nil && s.Groups == nil {
		return nil, warnings, details.Missing("paths or groups is required")
	}
	if _, err := details.Permissions(s.Permissions); err != nil {
		return nil, warnings, err
	}
	var groups []group
	for i, written := range s.Paths {
		w, err := written.pathSpec(fmt.Sprintf("paths[%d]", i), s.Permissions)
		if err != nil {
			return nil, warnings, err
		}
		groups = append(groups, group{w})
	}
	total := len(groups)
	for i, written := range s.Groups {
		name := fmt.Sprintf("groups[%d]", i)
		g, err := written.group(name, s.Permissions)
		if err != nil {
			return nil, warnings, err
		}
		groups, total = append(groups, g), total+len(g)
	}
	if i := slices.IndexFunc(s.Groups, func(g groupSettings) bool { return g.Count != nil }); i >= 0 {
		warnings = append(warnings, s.Groups[i].Errorf("count is ignored; set spec.capacity to %d instead", *s.Groups[i].Count))
	}
	if total > maxPaths {
		return nil, warnings, details.Position{}.Errorf("there are %d paths; the limit is %d", total, maxPaths)
	}
	if total == 0 {
		warnings = append(warnings, details.Missing("there are no paths, so no device will be found"))
	}
	return groups, warnings, nil
}

func (s groupSettings) group(name string, permissions details.Text) (group, error) {
	if len(s.USB) > 0 {
		return nil, s.Errorf(`%s has usb; for USB ids use the handler "udev"`, name)
	}
	if len(s.Paths) == 0 || len(s.Paths) > maxGroupPaths {
		return nil, s.Errorf("%s needs paths, from 1 to %d of them", name, maxGroupPaths)
	}
	var g group
	for i, written := range s.Paths {
		w, err := written.pathSpec(fmt.Sprintf("%s.paths[%d]", name, i), permissions)
		if err != nil {
			return nil, err
		}
		if slices.ContainsFunc(g, func(other pathSpec) bool { return other.inContainer(other.pattern) == w.inContainer(w.pattern) }) {
			return nil, written.Errorf("%s has two paths that would be %s in the container", name, details.Quote(w.inContainer(w.pattern)))
		}
		g = append(g, w)
	}
	return g, nil
}

func (s pathSettings) pathSpec(name string, permissions details.Text) (pathSpec, error) {
	kind := strings.ToLower(strings.TrimSpace(s.Type.Value))
	w := pathSpec{mount: kind == "mount", readOnly: s.ReadOnly, optional: s.Optional, limit: *cmp.Or(s.Limit, new(1))}
	switch {
	case strings.TrimSpace(s.Path.Value) == "":
		return w, s.Errorf("%s needs a path", name)
	case kind != "" && kind != "device" && kind != "mount":
		return w, s.Type.Errorf("%s.type is %s; it must be Device or Mount", name, details.Quote(s.Type.Value))
	case w.mount && s.Permissions.Value != "":
		return w, s.Permissions.Errorf("%s is a mount, and has no permissions; use readOnly", name)
	case !w.mount && w.readOnly:
		return w, s.Errorf("%s is a device, and has no readOnly; use permissions: r, or type: Mount", name)
	case s.ContainerPath.Value != "" && s.MountPath.Value != "":
		return w, s.MountPath.Errorf("%s has both containerPath and mountPath, which mean the same; keep one", name)
	case w.limit < 1:
		return w, s.Errorf("%s.limit is %d; it must be at least 1", name, w.limit)
	}
	if s.Permissions.Value != "" {
		permissions = s.Permissions
	}
	var err error
	w.permissions, err = details.Permissions(permissions)
	if err != nil {
		return w, err
	}
	w.pattern, err = absolute(s.Path, name)
	if err != nil {
		return w, err
	}
	for part := range strings.SplitSeq(w.pattern, "/") {
		if _, err := path.Match(goGlob(part), ""); isGlob(part) && err != nil || strings.Contains(part, "**") {
			return w, s.Path.Errorf("%s: %s is not a valid glob; close each [ and use a single * for each directory",
				name, details.Quote(part))
		}
	}
	target := s.ContainerPath
	if target.Value == "" {
		target = s.MountPath
	}
	if value := strings.TrimSpace(target.Value); value != "" {
		w.containerPath, err = absolute(target, name+".containerPath")
		if strings.HasSuffix(value, "/") {
			w.containerPath += "/"
		}
	}
	return w, err
}

func absolute(written details.Text, name string) (string, error) {
	value := strings.TrimSpace(written.Value)
	switch {
	case len(value) > maxPathBytes:
		return "", written.Errorf("%s has %d bytes; the limit is %d", name, len(value), maxPathBytes)
	case !path.IsAbs(value) || path.Clean(value) == "/" || strings.ContainsRune(value, 0) ||
		slices.Contains(strings.Split(value, "/"), ".."):
		return "", written.Errorf("%s is %s; it must be an absolute path without .., such as /dev/ttyUSB0", name, details.Quote(value))
	}
	return path.Clean(value), nil
}

func (w pathSpec) inContainer(name string) string {
	if strings.HasSuffix(w.containerPath, "/") {
		return w.containerPath + path.Base(name)
	}
	return cmp.Or(w.containerPath, name)
}
