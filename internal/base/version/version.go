// Package version tells which build this is.
package version

// version is set by the linker.
var version = "dev"

// String returns the build's version.
func String() string { return version }
