//go:build unix

package hostfs

import (
	"io/fs"
	"os"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"
)

const onlyDir = syscall.O_DIRECTORY

// Numbers returns a device file's kind, b or c, and its numbers. The kind of any other file is "".
func Numbers(info fs.FileInfo) (kind string, major, minor uint32) {
	stat, ok := info.Sys().(*syscall.Stat_t)
	if !ok || info.Mode()&fs.ModeDevice == 0 {
		return "", 0, 0
	}
	kind, number := "b", uint64(stat.Rdev) //nolint:unconvert // Its type differs between systems.
	if info.Mode()&fs.ModeCharDevice != 0 {
		kind = "c"
	}
	return kind, unix.Major(number), unix.Minor(number)
}

// IsOurs reports whether a file belongs to this process's user.
func IsOurs(info fs.FileInfo) bool {
	stat, ok := info.Sys().(*syscall.Stat_t)
	return ok && int(stat.Uid) == os.Geteuid()
}

// Group returns a file's numeric group, or "" if it is unknown.
func Group(info fs.FileInfo) string {
	if stat, ok := info.Sys().(*syscall.Stat_t); ok {
		return strconv.FormatUint(uint64(stat.Gid), 10)
	}
	return ""
}

// Inode returns a file's number within its file system.
func Inode(info fs.FileInfo) uint64 {
	if stat, ok := info.Sys().(*syscall.Stat_t); ok {
		return stat.Ino
	}
	return 0
}
