package sysfstest

import (
	"os"

	"golang.org/x/sys/unix"
)

func mknod(name string, major, minor uint32) error {
	if err := unix.Mknod(name, unix.S_IFCHR, int(unix.Mkdev(major, minor))); err != nil {
		return &os.PathError{Op: "mknod", Path: name, Err: err}
	}
	return os.Chmod(name, 0o666)
}
