//go:build !linux

package cdi

// Only the agent writes specs. The kubectl plugin, which runs elsewhere too, uses the types.

func clearAccessTime(string) error { return nil }
func wasAccessed(string) bool      { return false }
func keepsAccessTimes(string) bool { return false }
