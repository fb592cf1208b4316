//go:build unix

package hostfs

import (
	"fmt"
	"io/fs"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"
)

const onlyFolder = syscall.O_DIRECTORY

// Number returns a device node's kind and number, such as c188:0, or "" for any other file.
func Number(info fs.FileInfo) string {
	stat, ok := info.Sys().(*syscall.Stat_t)
	if !ok || info.Mode()&fs.ModeDevice == 0 {
		return ""
	}
	kind, number := 'b', uint64(stat.Rdev) //nolint:unconvert // Its type differs between systems.
	if info.Mode()&fs.ModeCharDevice != 0 {
		kind = 'c'
	}
	return fmt.Sprintf("%c%d:%d", kind, unix.Major(number), unix.Minor(number))
}

// Group returns a file's numeric group, or "" if it is unknown.
func Group(info fs.FileInfo) string {
	if stat, ok := info.Sys().(*syscall.Stat_t); ok {
		return strconv.FormatUint(uint64(stat.Gid), 10)
	}
	return ""
}
