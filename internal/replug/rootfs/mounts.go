//go:build linux

package rootfs

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// ownMounts returns the IDs of the mounts that a runtime makes for this container alone: its root, and its /dev.
// It reads /proc/PID/mountinfo. hostDev is the device number of the host's /dev, which a pod may have mounted.
func ownMounts(mountinfo string, hostDev uint64) (ids []string) {
	host := fmt.Sprintf("%d:%d", unix.Major(hostDev), unix.Minor(hostDev))
	for line := range strings.Lines(mountinfo) {
		fields := strings.Fields(line)
		separator := slices.Index(fields, "-")
		if separator < 6 || separator+1 == len(fields) {
			continue
		}
		id, device, source, point, kind := fields[0], fields[2], fields[3], fields[4], fields[separator+1]
		if source == "/" && (point == "/" && kind == "overlay" || point == "/dev" && kind == "tmpfs" && device != host) {
			ids = append(ids, id)
		}
	}
	return ids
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
