//go:build !unix

package external

import "io/fs"

func isOurs(fs.FileInfo) bool { return false }
