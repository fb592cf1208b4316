//go:build !linux

package netnstest

import (
	"errors"
	"os"
	"testing"
)

// Run needs Linux.
func Run(t *testing.T, _ func(self *Host)) { Unavailable(t, "network namespaces need Linux") }

// Cover needs Linux.
func (h *Host) Cover(string, string) { h.must(errors.ErrUnsupported) }

func unshareNetwork() error { return errors.ErrUnsupported }

func enterNetwork(*os.File) error { return errors.ErrUnsupported }

// NeedMulticast is never reached, since Run is not.
func (h *Host) NeedMulticast() {}
