package cdi

import (
	"io/fs"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"

	specs "tags.cncf.io/container-device-interface/specs-go"

	"github.com/petiole/petiole/internal/discovery/host/hostfs"
	"github.com/petiole/petiole/internal/discovery/host/sysfs"
)

const (
	// formatVersion is the lowest with all that is used here. A runtime ignores a file of a later one than it knows.
	formatVersion = "0.5.0"
	// containerDir holds the mounts that are only there to be checked. No volume can be in their way there.
	containerDir = "/.petiole"
	// maxDepth bounds the search of a directory of device files. /dev/bus/usb takes 2.
	maxDepth = 8
	// mknodOnly grants nothing, since runtimes allow that anyway. An empty value would mean everything.
	mknodOnly = "m"
	// unbuffered is the OCI's other name for a character device, and one for which CDI adds no cgroup rule.
	unbuffered = "u"
)

// rendering is a spec with the numbers that its device files have now.
type rendering struct {
	root  hostfs.Root
	edits specs.ContainerEdits
	// dirs are the host's directories whose changes could alter it.
	dirs        []string
	attachments []string
}

// render takes the host path of the link that shows whether this version was applied.
func render(root hostfs.Root, spec Spec, marker string) (*specs.Spec, []string) {
	r := rendering{root: root, edits: specs.ContainerEdits{Env: spec.Env}, attachments: slices.Clone(spec.Attachments)}
	for _, file := range spec.Files {
		r.addFile(file)
	}
	for _, mount := range spec.Mounts {
		access := "rw"
		if mount.ReadOnly {
			access = "ro"
		}
		r.addMount(mount.HostPath, mount.ContainerPath, "rbind", access)
	}
	for i, attachment := range r.attachments {
		r.addCheck(attachment, spec.Name+"-"+strconv.Itoa(i))
	}
	r.addCheck(marker, spec.Name)
	return &specs.Spec{Version: formatVersion, Kind: Kind, Devices: []specs.Device{{Name: spec.Name, ContainerEdits: r.edits}}}, r.dirs
}

// Expand returns the device files that a runtime makes of file, each with the host's path that has no link in it.
// dirs are the host's directories whose changes could alter that.
func Expand(root hostfs.Root, file File) (files []File, dirs []string) {
	r := rendering{root: root}
	r.addFile(file)
	for _, node := range r.edits.DeviceNodes {
		files = append(files, File{HostPath: node.HostPath, ContainerPath: node.Path, Permissions: node.Permissions})
	}
	return files, r.dirs
}

func (r *rendering) addMount(hostPath, containerPath string, options ...string) {
	r.edits.Mounts = append(r.edits.Mounts, &specs.Mount{
		HostPath: hostPath, ContainerPath: containerPath, Type: "bind", Options: append(options, "rprivate"),
	})
}

// addCheck has the runtime look a path up, and gives the container no use of it.
func (r *rendering) addCheck(hostPath, name string) {
	r.addMount(hostPath, path.Join(containerDir, name), "bind", "ro", "nodev", "nosuid", "noexec")
}

func (r *rendering) addFile(file File) {
	hostPath, info, err := r.root.Resolve(file.HostPath, func(dir, _ string) {
		if dir != "/" {
			r.dirs = append(r.dirs, dir)
		}
	})
	switch {
	case err == nil && info.IsDir():
		file.HostPath = hostPath
		r.addDirectory(file, 1)
	case err == nil && r.addDevice(file, hostPath, info):
		if hostPath != file.HostPath {
			r.addAttachmentOf(info)
		}
	case file.Linked && !strings.HasPrefix(file.HostPath, "/dev/"):
		// The agent does not see it, and the answer has it.
	default: // Without numbers the runtime looks for the file itself, and fails if it is not there.
		r.edits.DeviceNodes = append(r.edits.DeviceNodes, deviceNode(file, hostPath))
	}
}

// addAttachmentOf is for a device file that an external handler names by a link, and of which it tells no more.
func (r *rendering) addAttachmentOf(info fs.FileInfo) {
	index := sysfs.NewIndex(r.root)
	entry, _ := index.Lookup(hostfs.Number(info)) // Without sysfs the link's cgroup rule is the only guard.
	if entry == nil {
		return
	}
	if attachment := index.Reader().Attachment(entry); attachment != "" && !slices.Contains(r.attachments, attachment) {
		r.attachments = append(r.attachments, attachment)
	}
}

// addDirectory takes what containerd takes of a directory: all device files below it, and no links.
func (r *rendering) addDirectory(dir File, depth int) {
	r.dirs = append(r.dirs, dir.HostPath)
	names, _ := hostfs.Names(r.root.Local(dir.HostPath)) // If it has gone, that change is on its way.
	slices.Sort(names)
	for _, name := range names {
		child := dir
		child.HostPath, child.ContainerPath = path.Join(dir.HostPath, name), path.Join(dir.ContainerPath, name)
		info, err := os.Lstat(r.root.Local(child.HostPath))
		switch {
		case err != nil || slices.Contains([]string{"console", "pts", "shm", "fd", "mqueue"}, name):
		case !info.IsDir():
			r.addDevice(child, child.HostPath, info)
		case depth < maxDepth:
			r.addDirectory(child, depth+1)
		}
	}
}

// addDevice reports whether the file is a device node. It gives the numbers, which containerd would
// otherwise look up once and then keep.
func (r *rendering) addDevice(file File, hostPath string, info fs.FileInfo) bool {
	kind, major, minor := hostfs.Numbers(info)
	if kind == "" {
		return false
	}
	device := deviceNode(file, hostPath)
	device.Type, device.Major, device.Minor = kind, int64(major), int64(minor)
	switch {
	case file.Linked && kind == "c":
		device.Type, device.Permissions = unbuffered, mknodOnly
	case file.LinkIsOnlyGuard: // A last resort: under crun with systemd, this rule can replace the link's.
		device.Permissions = mknodOnly
	}
	r.edits.DeviceNodes = append(r.edits.DeviceNodes, device)
	return true
}

// deviceNode is open to all of the container's users, since an image may start as root and then drop to
// another. The device file lies in the container's own /dev, and the cgroup enforces the permissions.
func deviceNode(file File, hostPath string) *specs.DeviceNode {
	return &specs.DeviceNode{Path: file.ContainerPath, HostPath: hostPath, FileMode: new(fs.FileMode(0o666)), Permissions: file.Permissions}
}
