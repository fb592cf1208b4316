//go:build !unix

package hostfs

import "io/fs"

const onlyFolder = 0

// Group returns "": files have no numeric group here.
func Group(fs.FileInfo) string { return "" }
