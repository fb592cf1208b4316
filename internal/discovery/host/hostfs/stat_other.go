//go:build !unix

package hostfs

import "io/fs"

const onlyDir = 0

// Numbers returns no kind: there are no device files here.
func Numbers(fs.FileInfo) (kind string, major, minor uint32) { return "", 0, 0 }

// IsOurs is false: files have no numeric owner here.
func IsOurs(fs.FileInfo) bool { return false }

// Group returns "": files have no numeric group here.
func Group(fs.FileInfo) string { return "" }

// Inode returns 0: files have no such number here.
func Inode(fs.FileInfo) uint64 { return 0 }
