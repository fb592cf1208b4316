//go:build !linux

package uevent

import (
	"context"
	"errors"
)

// Socket exists only on Linux.
type Socket struct{}

// Open fails.
func Open() (*Socket, error) { return nil, errors.ErrUnsupported }

// Run fails.
func (*Socket) Run(context.Context, func(Event), func()) error { return errors.ErrUnsupported }

// Describes is false.
func Describes(string) bool { return false }
