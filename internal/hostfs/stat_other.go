//go:build !unix

package hostfs

import "io/fs"

const onlyFolder = 0

// Number returns "": there are no device nodes here.
func Number(fs.FileInfo) string { return "" }

// Group returns "": files have no numeric group here.
func Group(fs.FileInfo) string { return "" }
