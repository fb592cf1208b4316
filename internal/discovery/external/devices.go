package external

import (
	"cmp"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/petiole/petiole/internal/base/text"
	"github.com/petiole/petiole/internal/discovery/details"
	"github.com/petiole/petiole/internal/discovery/external/protocol"
	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/discovery"
)

const (
	maxIDBytes      = 4096
	maxPathBytes    = 4096
	maxPaths        = 256
	maxRefusals     = 5
	maxMessageBytes = 1024
)

// list is one response, checked.
type list struct {
	devices  []discovery.Device
	refusals []string
}

func checkList(devices []*protocol.Device) *list {
	checked, refused := &list{}, 0
	seen := make(map[string]bool, len(devices))
	for _, sent := range devices {
		device, err := checkDevice(sent)
		if err == nil && seen[sent.Id] {
			err = errors.New("an earlier device has the same ID")
		}
		if err == nil {
			seen[sent.Id] = true
			checked.devices = append(checked.devices, device)
			continue
		}
		refused++
		if refused <= maxRefusals {
			checked.refusals = append(checked.refusals, fmt.Sprintf("device %s is not offered: %s",
				details.Quote(sent.Id), text.Cut(err.Error(), maxMessageBytes)))
		}
	}
	if refused > maxRefusals {
		checked.refusals = append(checked.refusals, fmt.Sprintf("%d more devices are not offered", refused-maxRefusals))
	}
	return checked
}

func checkDevice(sent *protocol.Device) (discovery.Device, error) {
	device := discovery.Device{ID: sent.Id, Identity: api.Identity{Port: sent.Id}, Properties: sent.Properties}
	if !isText(sent.Id, maxIDBytes) {
		return device, fmt.Errorf("its ID must be 1 to %d bytes of UTF-8, with no NUL", maxIDBytes)
	}
	if err := api.ValidateProperties(sent.Properties); err != nil {
		return device, fmt.Errorf("its properties: %w", err)
	}
	for name, value := range sent.Properties {
		if !utf8.ValidString(name) || !utf8.ValidString(value) {
			return device, errors.New("its properties are not all UTF-8")
		}
	}
	if count := len(sent.Mounts) + len(sent.DeviceSpecs); count > maxPaths {
		return device, fmt.Errorf("it has %d mounts and device specs; the limit is %d", count, maxPaths)
	}
	for _, spec := range sent.DeviceSpecs {
		host, container, err := checkPaths(spec.HostPath, spec.ContainerPath)
		if err != nil {
			return device, err
		}
		var r details.Reader
		permissions := r.Permissions(details.Text{Value: spec.Permissions})
		if r.Err != nil {
			return device, r.Err
		}
		device.Nodes = append(device.Nodes, discovery.Node{
			Role: container, Path: host, ContainerPath: container, Permissions: permissions, Common: true,
		})
	}
	for _, mount := range sent.Mounts {
		host, container, err := checkPaths(mount.HostPath, mount.ContainerPath)
		if err != nil {
			return device, err
		}
		device.Mounts = append(device.Mounts, discovery.Mount{HostPath: host, ContainerPath: container, ReadOnly: mount.ReadOnly})
	}
	return device, nil
}

func checkPaths(host, container string) (cleanHost, cleanContainer string, err error) {
	container = cmp.Or(container, host)
	for _, p := range []string{host, container} {
		if !isText(p, maxPathBytes) || !path.IsAbs(p) || slices.Contains(strings.Split(p, "/"), "..") {
			return "", "", fmt.Errorf("the path %s must be absolute, without .., and at most %d bytes of UTF-8",
				details.Quote(p), maxPathBytes)
		}
	}
	if path.Clean(container) == "/" {
		return "", "", errors.New("nothing can be mounted at a container's /")
	}
	return path.Clean(host), path.Clean(container), nil
}

func isText(s string, limit int) bool {
	return s != "" && len(s) <= limit && utf8.ValidString(s) && !strings.ContainsRune(s, 0)
}
