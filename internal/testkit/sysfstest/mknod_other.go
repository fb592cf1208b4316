//go:build !linux

package sysfstest

import "errors"

func mknod(string, uint32, uint32) error { return errors.ErrUnsupported }
