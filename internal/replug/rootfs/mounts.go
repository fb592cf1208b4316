//go:build linux

package rootfs

import (
	"errors"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// ownMounts returns the IDs of the mounts that a runtime makes for a container alone: an overlay as its root, and
// a tmpfs at its /dev. hostDev is the device number of the host's /dev, which a pod may have mounted there.
//
// It does not read mountinfo, whose lines a container can make long enough to exhaust the reader's memory.
func ownMounts(root int, hostDev uint64) (ids []string) {
	rootID, err := mountOf(root)
	if err != nil {
		return nil
	}
	if kindOf(root) == unix.OVERLAYFS_SUPER_MAGIC {
		ids = append(ids, rootID)
	}
	dev, err := unix.Openat(root, "dev", unix.O_PATH|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return ids
	}
	defer unix.Close(dev) //nolint:errcheck // Nothing was written through it.
	var stat unix.Stat_t
	devID, err := mountOf(dev)
	if err != nil || unix.Fstat(dev, &stat) != nil {
		return ids
	}
	if devID != rootID && kindOf(dev) == unix.TMPFS_MAGIC && stat.Dev != hostDev {
		ids = append(ids, devID)
	}
	return ids
}

// kindOf is 0 if the file system does not say.
func kindOf(fd int) int64 {
	var system unix.Statfs_t
	_ = unix.Fstatfs(fd, &system)
	return int64(system.Type) //nolint:unconvert // Its type differs between architectures.
}

// mountOf returns the ID of the mount that a descriptor is in. Unlike a stat, that asks nothing of the file
// system, which might never answer.
func mountOf(fd int) (string, error) {
	info, err := os.ReadFile("/proc/self/fdinfo/" + strconv.Itoa(fd))
	if err != nil {
		return "", err
	}
	for line := range strings.Lines(string(info)) {
		if id, found := strings.CutPrefix(line, "mnt_id:"); found {
			return strings.TrimSpace(id), nil
		}
	}
	return "", errors.New("the kernel does not say which mount a file is in")
}
