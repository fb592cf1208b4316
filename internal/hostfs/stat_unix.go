//go:build unix

package hostfs

import (
	"io/fs"
	"strconv"
	"syscall"
)

const onlyFolder = syscall.O_DIRECTORY

// Group returns a file's numeric group, or "" if it is unknown.
func Group(info fs.FileInfo) string {
	if stat, ok := info.Sys().(*syscall.Stat_t); ok {
		return strconv.FormatUint(uint64(stat.Gid), 10)
	}
	return ""
}
