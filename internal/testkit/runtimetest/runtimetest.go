// Package runtimetest makes a container's OCI spec from an answer to Allocate, by the rules of containerd and of
// CRI-O. CDI specs are read and applied by the CDI project's own library, as in both.
package runtimetest

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	oci "github.com/opencontainers/runtime-spec/specs-go"
	"tags.cncf.io/container-device-interface/pkg/cdi"

	"github.com/petiole/petiole/internal/discovery/host/hostfs"
	"github.com/petiole/petiole/pkg/deviceplugin"
)

// Runtime has containerd's rules, without CDI, when zero.
type Runtime struct {
	CRIO bool
	// CDIDir turns CDI on.
	CDIDir     string
	Privileged bool
}

// Container is one that has started, as user 1234.
type Container struct {
	oci.Spec
	privileged bool
}

// Start fails where the runtime would. Like the runtime, it makes a directory for a mount that is missing.
func (r Runtime) Start(grant deviceplugin.Grant, podEnv ...string) (*Container, error) {
	c := &Container{privileged: r.Privileged, Spec: oci.Spec{Process: &oci.Process{User: oci.User{UID: 1234, GID: 1234}}, Linux: &oci.Linux{Resources: &oci.LinuxResources{}}}}
	for name, value := range grant.Env {
		c.Process.Env = append(c.Process.Env, name+"="+value)
	}
	c.Process.Env = append(c.Process.Env, podEnv...)
	for _, device := range grant.Devices {
		if err := r.addDevice(c, device); err != nil {
			return nil, err
		}
	}
	for _, mount := range grant.Mounts {
		if _, err := os.Stat(mount.HostPath); errors.Is(err, fs.ErrNotExist) {
			if err := os.MkdirAll(mount.HostPath, 0o750); err != nil {
				return nil, err
			}
		}
		c.Mounts = append(c.Mounts, oci.Mount{Source: mount.HostPath, Destination: mount.ContainerPath})
	}
	if err := r.inject(c, grant.CDIDevices); err != nil {
		return nil, err
	}
	for _, mount := range c.Mounts {
		if _, err := os.Stat(mount.Source); err != nil {
			return nil, err
		}
	}
	return c, nil
}

func (r Runtime) addDevice(c *Container, device deviceplugin.DeviceSpec) error {
	if _, err := os.Stat(device.ContainerPath); err == nil && r.CRIO && r.Privileged && device.ContainerPath != device.HostPath {
		return fmt.Errorf("a privileged container's device %s exists on the host", device.ContainerPath)
	}
	source, err := filepath.EvalSymlinks(device.HostPath)
	if r.CRIO && errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	return filepath.Walk(source, func(path string, info fs.FileInfo, err error) error {
		if err != nil {
			return err
		}
		if kind, major, minor := hostfs.Numbers(info); kind != "" {
			at := filepath.Join(device.ContainerPath, strings.TrimPrefix(path, source))
			c.Linux.Devices = append(c.Linux.Devices, oci.LinuxDevice{Path: at, Type: kind, Major: int64(major), Minor: int64(minor)})
			c.Linux.Resources.Devices = append(c.Linux.Resources.Devices, oci.LinuxDeviceCgroup{
				Allow: true, Type: kind, Major: new(int64(major)), Minor: new(int64(minor)), Access: device.Permissions,
			})
		}
		return nil
	})
}

func (r Runtime) inject(c *Container, names []string) error {
	if r.CDIDir == "" || len(names) == 0 {
		return nil
	}
	cache, err := cdi.NewCache(cdi.WithSpecDirs(r.CDIDir), cdi.WithAutoRefresh(false))
	if err != nil {
		return err
	}
	if err := cache.Refresh(); err != nil {
		return fmt.Errorf("a spec is not valid: %w", err)
	}
	_, err = cache.InjectDevices(&c.Spec, names...)
	return err
}

// Merge joins a container's answers as the kubelet does: of two devices at one path, the first stays.
func Merge(grants ...deviceplugin.Grant) deviceplugin.Grant {
	merged := deviceplugin.Grant{Env: map[string]string{}}
	for _, grant := range grants {
		for _, device := range grant.Devices {
			if !slices.ContainsFunc(merged.Devices, func(d deviceplugin.DeviceSpec) bool { return d.ContainerPath == device.ContainerPath }) {
				merged.Devices = append(merged.Devices, device)
			}
		}
		maps.Copy(merged.Env, grant.Env)
		merged.Mounts = append(merged.Mounts, grant.Mounts...)
		merged.CDIDevices = append(merged.CDIDevices, grant.CDIDevices...)
	}
	return merged
}

// Node describes the node at a path, such as "c1:3 rw 0666 1234": its numbers, what the cgroup allows, and,
// unless they are the host's, its mode and owner. It is "" if there is none.
func (c *Container) Node(path string) string {
	at := slices.IndexFunc(c.Linux.Devices, func(d oci.LinuxDevice) bool { return d.Path == path })
	if at < 0 {
		return ""
	}
	node, access := c.Linux.Devices[at], ""
	node.Type = strings.Replace(node.Type, "u", "c", 1)
	for _, letter := range []string{"r", "w"} {
		if c.privileged || slices.ContainsFunc(c.Linux.Resources.Devices, func(rule oci.LinuxDeviceCgroup) bool {
			return rule.Type == node.Type && *rule.Major == node.Major && *rule.Minor == node.Minor && strings.Contains(rule.Access, letter)
		}) {
			access += letter
		} else {
			access += "-"
		}
	}
	description := fmt.Sprintf("%s%d:%d %s", node.Type, node.Major, node.Minor, access)
	if node.FileMode != nil && node.UID != nil {
		description += fmt.Sprintf(" %04o %d", uint32(*node.FileMode), *node.UID)
	}
	return description
}

// Getenv returns a variable's last value.
func (c *Container) Getenv(name string) string {
	for _, variable := range slices.Backward(c.Process.Env) {
		if value, found := strings.CutPrefix(variable, name+"="); found {
			return value
		}
	}
	return ""
}
