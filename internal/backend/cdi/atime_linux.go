package cdi

import "golang.org/x/sys/unix"

func clearAccessTime(link string) error {
	return unix.UtimesNanoAt(unix.AT_FDCWD, link, []unix.Timespec{{}, {Nsec: unix.UTIME_OMIT}}, unix.AT_SYMLINK_NOFOLLOW)
}

func wasAccessed(link string) bool {
	var stat unix.Stat_t
	return unix.Lstat(link, &stat) == nil && stat.Atim != unix.Timespec{}
}

func keepsAccessTimes(dir string) bool {
	var stat unix.Statfs_t
	return unix.Statfs(dir, &stat) == nil && stat.Flags&unix.ST_NOATIME == 0
}
